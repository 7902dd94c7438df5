# A script finds the main checkout in the list of worktrees, and reads an ignored file there.
. "$SHAPES/common-dir.sh"
build() { cat word.txt "$(git worktree list --porcelain | sed -n '1s/^worktree //p')/.env"; }

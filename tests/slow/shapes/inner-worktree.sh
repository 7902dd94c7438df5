# A worktree lies in an ignored directory of the checkout, and the edit commits in it.
changes=word.txt
setup() { put word.txt hello; ignore .worktrees; save; git worktree add .worktrees/fix; }
build() { cat word.txt; git log --topo-order --format=%s; }
edit() { (cd .worktrees/fix; reword word.txt; save fix); git merge -q fix; }

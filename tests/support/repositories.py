"""Shell commands that tests of git share."""

STATUS = "git status --porcelain=v2 --branch --show-stash"
DIRTY = "echo staged >> a; git add a; echo unstaged >> a; echo more >> dir/b; rm gone; echo new > untracked"

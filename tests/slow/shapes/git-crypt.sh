# git-crypt keeps its key in .git.
changes=secret
setup() { git-crypt init; put .gitattributes 'secret filter=git-crypt diff=git-crypt'; put secret hello; }
build() { git status -s; git show --format= secret | tail -n 2; git cat-file blob HEAD:secret | cksum; }
edit() { reword secret; save; }

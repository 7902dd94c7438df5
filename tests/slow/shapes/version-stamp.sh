# A script makes a version from tags, from .git/HEAD and from the remote's branch.
changes=word.txt
setup() {
    put word.txt hello; save; git tag -a v1.0 -m release
    git init -q --bare ../origin.git; git remote add origin ../origin.git; git push -qu origin main
}
build() { git fetch -q; git describe --dirty | sed 's/-g.*//'; cat .git/HEAD; git rev-list --count '@{u}..'; }
edit() { reword word.txt; save; }

# The edit commits in a submodule that is nested in another.
changes=vendor/lib/inner/word.txt
setup() {
    git init -q ../inner; (cd ../inner; put word.txt hello; save)
    git init -q ../lib; (cd ../lib; git submodule add ../inner; save)
    git submodule add ../lib vendor/lib; git submodule update --init --recursive
}
build() {
    git submodule update --init --recursive; cat vendor/lib/inner/word.txt; git status -s
    git submodule foreach --recursive 'git rev-parse --show-toplevel; git log --format=%s'
}
edit() { reword vendor/lib/inner/word.txt; for top in vendor/lib/inner vendor/lib .; do (cd $top; save edit); done; }

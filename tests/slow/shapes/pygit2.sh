# libgit2 reads the history and the status.
changes="word.txt new.txt"
setup() { put word.txt hello; save first; git gc -q; }
build() {
    "$TOOLS/python/bin/python" -c 'import pygit2; r = pygit2.Repository(".")
print(r.workdir, r.head.shorthand, [c.message for c in r.walk(r.head.target)], r.status())'
}
edit() { reword word.txt; save edit; put new.txt new; }

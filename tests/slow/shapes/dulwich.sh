# Dulwich reads the history and the status.
. "$SHAPES/pygit2.sh"
build() {
    "$TOOLS/python/bin/python" -c 'from dulwich import porcelain, repo; r = repo.Repo.discover()
print([entry.commit.message for entry in r.get_walker()], porcelain.status(r))'
}

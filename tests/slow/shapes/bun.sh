# Bun makes hard links to a cache in the home directory.
changes="package.json bun.lock"
setup() { node_project; bun add is-number@7.0.0 semver@7.6.3; }
build() { bun --no-install test.js; bun run --silent semver 1.2.3; }
edit() { bun add ms@2.1.3; bun remove is-number; bun install; } >&2

# pnpm links node_modules to a store in the home directory.
changes="package.json pnpm-lock.yaml"
setup() { node_project; pnpm add is-number@7.0.0 semver@7.6.3; }
build() { pnpm --silent test; pnpm exec semver 1.2.3; }
edit() { pnpm add ms@2.1.3; pnpm remove is-number; pnpm install; } >&2

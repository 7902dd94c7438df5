# Yarn 1 copies packages from a cache in the home directory.
changes="package.json yarn.lock"
export YARN_REGISTRY=$(npm config get registry) YARN_DISABLE_SELF_UPDATE_CHECK=true
yarn() { "$TOOLS/node/node_modules/yarn/bin/yarn.js" "$@"; }
setup() { node_project; yarn add is-number@7.0.0 semver@7.6.3; }
build() { yarn --silent test; yarn --silent semver 1.2.3; }
edit() { yarn add ms@2.1.3; yarn remove is-number; yarn install; } >&2

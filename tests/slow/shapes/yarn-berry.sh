# Yarn 4 has no node_modules: .pnp.cjs leads to archives in the home directory by relative paths.
changes="package.json yarn.lock"
export YARN_NPM_REGISTRY_SERVER=$(npm config get registry | sed 's,/$,,') YARN_ENABLE_TELEMETRY=0
yarn() { "$TOOLS/node/node_modules/berry/bin/yarn.js" "$@"; }
setup() { node_project; ignore .yarn '.pnp.*'; yarn add is-number@7.0.0 semver@7.6.3; }
build() { yarn test; yarn run semver 1.2.3; }
# The first build uses the inherited .pnp.cjs.
edit() { build; yarn add ms@2.1.3; yarn remove is-number; yarn install; } >&2

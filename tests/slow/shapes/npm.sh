# npm links a package of the same repository into node_modules.
changes="package.json package-lock.json packages/word/index.js"
setup() {
    node_project; echo 'console.log(require("word"))' >> test.js
    put packages/word/package.json '{"name": "word", "version": "1.0.0"}'
    put packages/word/index.js 'module.exports = "hello"'
    npm pkg set 'workspaces[]=packages/*'; npm install is-number@7.0.0 semver@7.6.3
}
build() { npm test --silent; npm exec --no -- semver 1.2.3; }
edit() { reword packages/word/index.js; { npm install ms@2.1.3; npm remove is-number; npm install; } >&2; }

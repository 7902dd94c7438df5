# webpack keeps absolute paths in a binary cache in node_modules.
changes=src/word.js
setup() {
    node_project; ignore dist; npm install webpack@5 webpack-cli@5
    put webpack.config.js 'module.exports = {mode: "development", cache: {type: "filesystem"}}'
    put src/word.js 'export default "hello"'; put src/index.js 'import word from "./word"; console.log(word)'
}
build() { quietly node_modules/.bin/webpack; node dist/main.js; }
edit() { reword src/word.js; }

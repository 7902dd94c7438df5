# TypeScript builds two projects incrementally, and the edit to one breaks the other's types.
changes=lib/word.ts
setup() {
    node_project; ignore dist '*.tsbuildinfo'; npm install typescript@5
    put lib/tsconfig.json '{"compilerOptions": {"composite": true, "outDir": "dist", "skipLibCheck": true}}'
    put app/tsconfig.json '{"extends": "../lib/tsconfig.json", "compilerOptions": {"outDir": "dist"},' \
        '"references": [{"path": "../lib"}]}'
    put lib/word.ts 'export const word = "hello"'
    put app/main.ts 'import { word } from "../lib/word"' 'export const same: "hello" = word'
}
build() { node_modules/.bin/tsc -b app || echo "tsc: $?"; cat lib/dist/word.js; }
edit() { reword lib/word.ts; }

# husky points core.hooksPath at an ignored directory.
changes=word.txt
setup() {
    node_project; npm install husky@9; node_modules/.bin/husky
    put word.txt hello; put .husky/pre-commit 'pwd; ! grep goodbye word.txt'
}
build() { git commit -qa --allow-empty -m next 2>&1 || echo "commit: $?"; }
edit() { reword word.txt; }

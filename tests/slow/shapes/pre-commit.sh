# pre-commit installs a hook in .git/hooks, which sets unstaged changes aside while it runs.
changes="word.txt notes.txt"
setup() {
    put word.txt hello; put notes.txt hello
    put .pre-commit-config.yaml 'repos: [{repo: local, hooks: [' \
        '  {id: word, name: word, language: pygrep, entry: goodbye, files: txt}]}]'
    pre-commit install
}
build() { git commit -q --allow-empty -m next 2>&1 | grep -v INFO || echo "commit: $?"; git status -s; }
edit() { reword word.txt notes.txt; git add word.txt; }

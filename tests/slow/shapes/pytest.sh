# pytest reports a failure from bytecode that it has cached, in a package with an editable install.
changes=src/shop/__init__.py
setup() {
    python_project; ignore .coverage
    put tests/test_word.py 'import shop' 'def test_word(): assert shop.WORD == "hello"'
    uv venv; uv pip install pytest coverage -e .
}
build() {
    .venv/bin/coverage run --source=shop -m pytest -q --tb=line | sed 's/ in [0-9.]*s//' || echo "pytest: $?"
    .venv/bin/coverage report; .venv/bin/shop
}
edit() { reword src/shop/__init__.py; }

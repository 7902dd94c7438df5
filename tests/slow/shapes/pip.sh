# pip manages a virtualenv that is activated.
changes="requirements.txt src/shop/__init__.py"
setup() {
    python_project; put requirements.txt six==1.16.0
    python3 -m venv .venv; .venv/bin/pip install -r requirements.txt -e .
}
build() { . .venv/bin/activate; shop; command -v pip; }
edit() {
    reword src/shop/__init__.py; put requirements.txt idna==3.10
    . .venv/bin/activate; pip uninstall -y six; pip install -r requirements.txt -e .
} >&2

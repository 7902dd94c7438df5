# uv makes hard links to a cache in the home directory.
changes="pyproject.toml uv.lock src/shop/__init__.py"
setup() { python_project; uv add six==1.16.0; }
build() { uv run shop; }
edit() { reword src/shop/__init__.py; uv add idna==3.10; uv remove six; uv sync; } >&2

# Poetry keeps its virtualenv in the project.
changes="pyproject.toml poetry.lock src/shop/__init__.py"
export POETRY_VIRTUALENVS_IN_PROJECT=true POETRY_KEYRING_ENABLED=false
setup() { python_project; poetry add six==1.16.0; poetry install; }
build() { poetry run shop; }
edit() { reword src/shop/__init__.py; poetry add idna==3.10; poetry remove six; poetry install; } >&2

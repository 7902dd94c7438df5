# By default, Poetry keeps a virtualenv for each project's path in the home directory.
. "$SHAPES/poetry.sh"
unset POETRY_VIRTUALENVS_IN_PROJECT

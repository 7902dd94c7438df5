# A hook is a relative symlink from .git/hooks to a tracked script, which the edit changes.
changes=scripts/pre-commit
setup() {
    put scripts/pre-commit '#!/bin/sh' 'echo hello'; chmod +x scripts/pre-commit
    ln -s ../../scripts/pre-commit .git/hooks/pre-commit
}
build() { git commit -qa --allow-empty -m next 2>&1; }
edit() { reword scripts/pre-commit; }

# These definitions are shared by all shapes.

# Java takes the home directory from the password file, and go makes its module cache read-only.
export JAVA_TOOL_OPTIONS="-Duser.home=$HOME -XX:TieredStopAtLevel=1" GOFLAGS=-modcacherw
export npm_config_audit=false npm_config_fund=false npm_config_update_notifier=false
DEPENDENCY_PLUGIN=org.apache.maven.plugins:maven-dependency-plugin:3.6.1

# Write each further argument as a line of the file $1.
put() { mkdir -p "$(dirname "$1")"; printf '%s\n' "${@:2}" > "$1"; }
ignore() { printf '%s\n' "$@" >> .gitignore; }
save() { git add -A; git commit -q --allow-empty -m "${1:-save}"; }
# Most edits change one word. Its length changes too, since some caches go by size and whole seconds.
reword() { sed -i s/hello/goodbye/ "$@"; }
# Run a command whose output is not compared.
quietly() { "$@" >&2; }
# A shape that starts a process redefines this.
stop() { :; }

# Only one of this program's two objects depends on src/word.h, and its check fails once that is reworded.
c_project() {
    put src/word.h '#define WORD "hello"'
    put src/other.c 'int other(void) { return 0; }'
    put src/main.c '#include <stdio.h>' '#include "word.h"' 'int other(void);' \
        'int main(int n, char **v) { puts(WORD); return n > 1 ? WORD[0] != *v[1] : other(); }'
}

cmake_project() {
    c_project
    put CMakeLists.txt 'cmake_minimum_required(VERSION 3.16)' 'project(shop C)' 'enable_testing()' \
        'add_executable(shop src/main.c src/other.c)' 'add_test(NAME word COMMAND shop hello)'
    ignore build
}

cargo_project() {
    put Cargo.toml '[package]' 'name = "shop"' 'version = "0.1.0"' 'edition = "2021"' '[dependencies]' "$@"
    ignore target
}

# This program says which of three packages it can load.
node_project() {
    put package.json '{"name": "shop", "version": "1.0.0", "private": true, "scripts": {"test": "node test.js"}}'
    put test.js 'for (const name of ["is-number", "ms", "semver"])' \
        '  try { console.log(name, require(name + "/package.json").version) } catch { console.log("no", name) }'
    ignore node_modules
}

# This package says where it is, and which of two others it can import.
python_project() {
    put pyproject.toml '[build-system]' 'requires = ["setuptools"]' 'build-backend = "setuptools.build_meta"' \
        '[project]' 'name = "shop"' 'version = "1"' 'requires-python = ">=3.11"' 'scripts = {shop = "shop:main"}'
    put src/shop/__init__.py 'from importlib.util import find_spec' 'WORD = "hello"' \
        'def main(): print(WORD, __file__, [name for name in ("six", "idna") if find_spec(name)])'
    ignore .venv __pycache__ '*.egg-info'
}

# This class says which of two libraries it can load.
java_project() {
    put src/main/java/Shop.java 'public class Shop { public static void main(String[] words) {' \
        '  System.out.println("hello");' \
        '  for (String name : new String[] {"org/hamcrest/Matcher.class", "org/opentest4j/ValueWrapper.class"})' \
        '    System.out.println(name + " " + (Shop.class.getResource(name) != null));' '} }'
}

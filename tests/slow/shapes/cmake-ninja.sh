# CMake generates build.ninja, and a link at the top leads to its compilation database.
changes=src/word.h
setup() {
    cmake_project; cmake -B build -G Ninja -DCMAKE_EXPORT_COMPILE_COMMANDS=ON
    ln -s "$PWD/build/compile_commands.json"; ignore compile_commands.json
}
build() {
    quietly ninja -C build; build/shop; grep '"file"' compile_commands.json
    quietly ctest --test-dir build || echo "ctest: $?"
}
edit() { reword src/word.h; }

# CMake generates Makefiles, and generates them again after the edit.
changes="src/word.h CMakeLists.txt"
setup() { cmake_project; cmake -B build; }
build() { quietly cmake --build build; build/shop; quietly ctest --test-dir build || echo "ctest: $?"; }
edit() { reword src/word.h; echo 'add_test(NAME runs COMMAND shop)' >> CMakeLists.txt; }

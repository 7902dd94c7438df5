# A script writes build.ninja with absolute paths, and the edit cleans.
changes=src/word.h
setup() {
    c_project; ignore build.ninja '.ninja_*' out
    put build.ninja 'rule cc' '  command = cc -MMD -MF $out.d -c -o $out $in' '  depfile = $out.d' '  deps = gcc' \
        'rule link' '  command = cc -o $out $in' \
        "build $PWD/out/main.o: cc $PWD/src/main.c" "build $PWD/out/other.o: cc $PWD/src/other.c" \
        "build $PWD/out/shop: link $PWD/out/main.o $PWD/out/other.o"
}
build() { quietly ninja; out/shop; }
edit() { reword src/word.h; quietly ninja -t clean -r link; }

# Meson keeps the paths of its tests in binary files.
changes=src/word.h
setup() {
    c_project; ignore build
    put meson.build "project('shop', 'c')" \
        "test('word', executable('shop', 'src/main.c', 'src/other.c'), args: 'hello')"
    meson setup build
}
build() {
    [ -d build ] || quietly meson setup build
    quietly meson test -C build || echo "meson test: $?"
    build/shop
}
edit() { reword src/word.h; }

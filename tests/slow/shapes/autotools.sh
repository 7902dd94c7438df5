# The project is configured by its absolute path, and installs into itself.
changes=src/word.h
setup() {
    c_project; ignore build aux configure aclocal.m4 autom4te.cache Makefile.in
    put configure.ac 'AC_INIT([shop], [1])' 'AC_CONFIG_AUX_DIR([aux])' 'AM_INIT_AUTOMAKE([foreign subdir-objects])' \
        AC_PROG_CC 'AC_CONFIG_FILES([Makefile])' AC_OUTPUT
    put Makefile.am 'bin_PROGRAMS = shop' 'shop_SOURCES = src/main.c src/other.c' 'TESTS = shop'
    autoreconf -i; mkdir build; env -C build "$PWD/configure" --prefix="$PWD/build/local"
}
build() { quietly make -C build check install; build/local/bin/shop; }
edit() { reword src/word.h; }

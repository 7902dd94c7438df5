# A compiler cache lives in the project, and the build starts from nothing each time.
changes=src/word.h
export CCACHE_DIR=$PWD/.ccache
setup() { c_project; ignore .ccache '*.o' shop; }
build() { for name in main other; do ccache cc -g -c "$PWD/src/$name.c"; done; cc -o shop ./*.o; ./shop; }
edit() { reword src/word.h; }

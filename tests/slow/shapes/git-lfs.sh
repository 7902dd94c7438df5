# An old version of a large file exists only in .git/lfs.
changes="a.bin b.bin"
setup() { git lfs install --local; git lfs track '*.bin'; put a.bin old; save; put a.bin hello; }
build() { cat ./*.bin; git lfs ls-files; git lfs fsck; git status -s; }
edit() { git checkout -q HEAD~ -- a.bin; put b.bin new; save; }

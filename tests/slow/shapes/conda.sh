# A conda environment in the project has its own path in scripts and in .pc files.
changes=packages.txt
export MAMBA_ROOT_PREFIX=$HOME/mamba
conda() { micromamba "$@" -qy -p "$PWD/.conda"; }
install() { conda "$1" --override-channels -c conda-forge -f packages.txt; }
setup() { ignore .conda; put packages.txt zlib bzip2; install create; }
build() {
    micromamba run -p "$PWD/.conda" pkg-config --variable=libdir .conda/lib/pkgconfig/zlib.pc
    ls .conda/bin
}
edit() { put packages.txt zlib jq; install install; conda remove bzip2; } >&2

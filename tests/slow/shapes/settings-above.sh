# Settings above the checkout make cargo reject warnings, and give git an author by directory.
changes=src/main.rs
setup() {
    put ../.cargo/config.toml '[build]' 'rustflags = ["-Dwarnings"]'
    put ../work.gitconfig '[user]' 'name = Work'
    git config --global "includeIf.gitdir:$PWD/.path" "$SCRATCH/work.gitconfig"
    cargo_project; put src/main.rs 'fn main() {}'; cargo generate-lockfile
}
build() { quietly cargo check || echo "cargo check: $?"; git config user.name; }
edit() { echo 'fn unused() {}' >> src/main.rs; }

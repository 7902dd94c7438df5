# The build directory is a symlink to another disk.
changes=src/main.rs
setup() {
    cargo_project; put src/main.rs 'fn main() { println!("hello") }'; cargo generate-lockfile
    mkdir ../big-disk; ln -s "$SCRATCH/big-disk" target
}
build() { cargo run; }
edit() { reword src/main.rs; }

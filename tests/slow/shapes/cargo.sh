# A build script generates code, and a test reads a file through the manifest's directory.
changes="Cargo.toml Cargo.lock src/main.rs word.txt"
setup() {
    cargo_project 'itoa = "1"' 'cfg-if = "1"'; put word.txt hello
    put build.rs 'fn main() { println!("cargo:rerun-if-changed=word.txt");' \
        '  std::fs::copy("word.txt", std::env::var("OUT_DIR").unwrap() + "/word").unwrap(); }'
    put src/main.rs 'use itoa as _;' 'const WORD: &str = include_str!(concat!(env!("OUT_DIR"), "/word"));' \
        'fn main() { print!("{WORD}") }' '#[test] fn word() {' \
        '  assert_eq!(WORD, std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/word.txt")).unwrap()) }'
    cargo generate-lockfile
}
build() { cargo run; quietly cargo test; cargo tree; }
edit() { reword word.txt; sed -i s/itoa/fnv/ src/main.rs; cargo add fnv@1; cargo remove itoa; cargo fetch; }

# A test finds its data through a path that is compiled in, and only the data is edited.
changes=word.txt
setup() {
    cargo_project; put word.txt hello
    put src/lib.rs '#[test] fn word() {' \
        '  let path = concat!(env!("CARGO_MANIFEST_DIR"), "/word.txt");' \
        '  assert_eq!(std::fs::read_to_string(path).unwrap(), "hello\n") }'
    cargo generate-lockfile
}
build() { quietly cargo test || echo "cargo test: $?"; }
edit() { reword word.txt; }

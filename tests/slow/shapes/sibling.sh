# Both cargo and npm depend on ../lib.
changes=src/main.rs
setup() {
    put ../lib/Cargo.toml '[package]' 'name = "lib"' 'version = "0.1.0"' 'edition = "2021"'
    put ../lib/src/lib.rs 'pub const NAME: &str = "lib";'
    put ../lib/package.json '{"name": "lib", "version": "1.0.0"}'; put ../lib/index.js 'console.log("lib")'
    cargo_project 'lib = { path = "../lib" }'; put src/main.rs 'fn main() { println!("hello {}", lib::NAME) }'
    cargo generate-lockfile; node_project; npm install ../lib
}
build() { cargo run; node -e 'require("lib")'; }
edit() { reword src/main.rs; }

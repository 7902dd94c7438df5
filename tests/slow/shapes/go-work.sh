# A go.work above the checkout lists it by name, along with a library.
changes=main.go
setup() {
    put ../lib/go.mod 'module example.test/lib' 'go 1.18'; put ../lib/lib.go 'package lib' 'const Name = "lib"'
    put go.mod 'module example.test/shop' 'go 1.18'
    put main.go 'package main' 'import "example.test/lib"' 'func main() { println("hello", lib.Name) }'
    env -C .. go work init lib project
}
build() { go run . 2>&1; }
edit() { reword main.go; }

# go stamps the program with the state of the repository.
changes="go.mod go.sum main.go"
setup() {
    ignore /shop; go mod init example.test/shop
    put main.go 'package main' 'import _ "github.com/google/uuid"' 'func main() { println("hello") }'
    put main_test.go 'package main' 'import "testing"' 'func TestMain(*testing.M) { main() }'
    go get github.com/google/uuid@v1.6.0
}
build() { go build -buildvcs=true; ./shop 2>&1; quietly go test; go version -m shop | grep -E 'dep|vcs'; }
edit() {
    reword main.go; sed -i s,google/uuid,mitchellh/go-homedir, main.go
    go get github.com/mitchellh/go-homedir@v1.1.0; go mod tidy
}

# A script finds the main checkout through the common directory, and reads an ignored file there.
changes=word.txt
setup() { put word.txt hello; ignore .env; put .env PORT=1; }
build() {
    cat word.txt "$(git rev-parse --git-common-dir)/../.env"
    cat "$(dirname "$(git rev-parse --path-format=absolute --git-common-dir)")/.env"
}
edit() { reword word.txt; }

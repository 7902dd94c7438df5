# A server is running, and the build restarts it. It logs its end, so a signal from elsewhere shows.
changes=server
setup() {
    ignore tmp; mkdir tmp
    put server 'trap "echo stopped >> tmp/log; exit" TERM' 'echo hello > tmp/answer' \
        'for _ in $(seq 1200); do sleep 0.1; done'
}
halt() {
    [ -f tmp/server.pid ] || return 0
    pid=$(cat tmp/server.pid); rm tmp/server.pid; kill "$pid"
    while [ -e "/proc/$pid/cwd" ]; do sleep 0.05; done
}
build() {
    halt; rm -f tmp/answer
    sh server > /dev/null 2>&1 & echo $! > tmp/server.pid
    until [ -s tmp/answer ]; do sleep 0.05; done; cat tmp/answer
}
# The server that starts after the edit ends with its shell.
edit() { reword server; trap halt EXIT; }
stop() { halt; }

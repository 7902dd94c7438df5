# An ignored .env names the database, which a migration then changes.
changes=migrate.sql
setup() {
    ignore .env data; put .env "DATABASE=$PWD/data/dev.db"; mkdir data
    sqlite3 data/dev.db 'pragma journal_mode = wal; create table orders (id); insert into orders values (1)'
    put migrate.sql 'create table if not exists users (id);'
}
build() { . ./.env; sqlite3 "$DATABASE" < migrate.sql; sqlite3 "$DATABASE" .dump; }
edit() { echo 'alter table orders rename to sales;' >> migrate.sql; }

// Package databases tests the outbox and the inbox with a real broker. Every test runs on SQLite, and
// with the build tag databases also on PostgreSQL and MariaDB servers that it starts.
package databases

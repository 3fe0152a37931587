// Package outbox sends a message if and only if a database transaction commits.
//
// The application [Insert]s a row in its own transaction, and a [Relay] moves the rows to the broker,
// each exactly once and in order for each key. It works on database/sql, and links no driver.
// docs/outbox.md has the table and the rules.
package outbox

import (
	"context"
	"database/sql"
	"embed"
	"fmt"

	"github.com/plaitmq/plaitmq/client/internal/dialect"
)

// Dialect is a kind of database: "postgres", "mysql" or "sqlite".
type Dialect = dialect.Dialect

// MySQL includes MariaDB.
const (
	Postgres = dialect.Postgres
	MySQL    = dialect.MySQL
	SQLite   = dialect.SQLite
)

//go:embed schema
var schemas embed.FS

// Schema is the SQL that creates the tables unless they exist. It is empty for an unknown dialect.
func Schema(d Dialect) string {
	text, _ := schemas.ReadFile("schema/" + string(d) + ".sql")
	return string(text)
}

// Create runs the statements of Schema.
func Create(ctx context.Context, db *sql.DB, d Dialect) error {
	if err := dialect.Create(ctx, db, d, Schema(d)); err != nil {
		return fmt.Errorf("create the outbox: %w", err)
	}
	return nil
}

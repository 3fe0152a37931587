package inbox

import (
	"context"
	"database/sql"
	"embed"
	"fmt"

	"github.com/plaitmq/plaitmq/client/internal/dialect"
)

// Dialect is a kind of database: "postgres", "mysql" or "sqlite". It is the same type as the outbox's.
type Dialect = dialect.Dialect

// MySQL includes MariaDB.
const (
	Postgres = dialect.Postgres
	MySQL    = dialect.MySQL
	SQLite   = dialect.SQLite
)

//go:embed schema
var schemas embed.FS

// Schema is the SQL that creates the table unless it exists. It is empty for an unknown dialect.
func Schema(d Dialect) string {
	text, _ := schemas.ReadFile("schema/" + string(d) + ".sql")
	return string(text)
}

// Create runs the statements of Schema.
func Create(ctx context.Context, db *sql.DB, d Dialect) error {
	if err := dialect.Create(ctx, db, d, Schema(d)); err != nil {
		return fmt.Errorf("create the inbox: %w", err)
	}
	return nil
}

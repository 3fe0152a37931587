package cli

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/plaitmq/plaitmq/client/inbox"
	"github.com/plaitmq/plaitmq/client/outbox"
	"github.com/plaitmq/plaitmq/internal/config"
	"github.com/plaitmq/plaitmq/internal/database"
)

func (p *program) outboxCommand() *cobra.Command {
	return parent("outbox", "Send the rows of a table in your database, exactly once", p.schemaCommand("outbox", outbox.Schema), p.relayCommand(), p.listOutboxCommand(),
		p.changeFailedCommand("retry", "Try failed rows again, and then the rows that they block", "retried", askPreview, outbox.Retry),
		p.changeFailedCommand("drop", "Delete failed rows, so that the rows that they block are sent", "dropped", askConsent, outbox.Drop))
}

func (p *program) inboxCommand() *cobra.Command {
	return parent("inbox", "Record handled messages in your database, so that each takes effect once", p.schemaCommand("inbox", inbox.Schema))
}

func (p *program) schemaCommand(name string, schema func(outbox.Dialect) string) *cobra.Command {
	var dialect string
	command := &cobra.Command{
		Use: "schema", Short: "Print the SQL that creates the " + name, Args: arguments(0, 0),
		Example: "  plaitmq " + name + " schema --dialect postgres | psql shop",
		RunE: func(*cobra.Command, []string) error {
			if dialect == "" {
				return usagef("give --dialect postgres, mysql or sqlite")
			}
			p.printf("%s", schema(outbox.Dialect(dialect)))
			return nil
		},
	}
	command.Flags().Var(config.Choice(&dialect, string(outbox.Postgres), string(outbox.MySQL), string(outbox.SQLite)), "dialect", "the kind of database; mysql is also MariaDB")
	return command
}

// withOutbox adds --db, and runs work until an interrupt on an outbox that it has found to be there.
func withOutbox(command *cobra.Command, work func(ctx context.Context, db *sql.DB, d outbox.Dialect, args []string) error) *cobra.Command {
	address := command.Flags().String("db", "", "`URL` of the database: "+database.Forms+" (default $"+config.DatabaseVariable+")")
	command.RunE = func(command *cobra.Command, args []string) error {
		if err := config.CheckEnvironment(os.Environ()); err != nil {
			return usageError{err}
		}
		origin := "flag --db"
		if variable := os.Getenv(config.DatabaseVariable); !command.Flags().Changed("db") && variable != "" {
			*address, origin = variable, "environment variable "+config.DatabaseVariable
		}
		db, dialect, err := database.Open(*address)
		if err != nil {
			return usagef("%s: %w", origin, err)
		}
		defer func() { _ = db.Close() }()
		ctx, stop := untilInterrupted(command.Context())
		defer stop()
		if err := db.PingContext(ctx); err != nil {
			return fmt.Errorf("connect to the database: %w", err)
		} else if _, err := db.ExecContext(ctx, "SELECT 1 FROM plait_outbox, plait_outbox_state WHERE 1 = 0"); err != nil {
			return fmt.Errorf("%w\nif the tables are missing, `plaitmq outbox schema --dialect %s` prints them", err, dialect)
		}
		return work(ctx, db, dialect, args)
	}
	return command
}

var holdsPassword = regexp.MustCompile(`(?is):.*@|password`)

// withoutPasswords hides a database's URL that was given in the wrong place, and so is quoted as a mistake.
func withoutPasswords(text string, args []string) string {
	if !slices.Contains(args, "outbox") && !slices.Contains(args, "inbox") {
		return text
	}
	for _, arg := range args {
		if !holdsPassword.MatchString(arg) {
			continue
		}
		_, value, _ := strings.Cut(arg, "=")
		for _, secret := range []string{arg, value, strings.TrimLeft(arg, "-")} {
			if quoted := strconv.Quote(secret); holdsPassword.MatchString(secret) {
				text = strings.NewReplacer(secret, "***", quoted[1:len(quoted)-1], "***").Replace(text)
			}
		}
	}
	return text
}

func (p *program) listOutboxCommand() *cobra.Command {
	command := &cobra.Command{Use: "list", Short: "Count the outbox's rows, and show those that failed", Args: arguments(0, 0)}
	limit := countFlag(command, "rows")
	command.Flags().BoolVar(&p.json, "json", false, "print JSON")
	return withOutbox(command, func(ctx context.Context, db *sql.DB, d outbox.Dialect, _ []string) error {
		backlog, err := outbox.Count(ctx, db, d)
		if err != nil {
			return err
		}
		failed, err := outbox.ListFailed(ctx, db, d, int(min(*limit, 1000)))
		if err != nil {
			return err
		} else if p.json {
			return p.printOutboxJSON(backlog, failed)
		}
		p.showFailed(failed)
		p.printf("%d pending, %d failed, %d blocked\n", backlog.Pending, backlog.Failed, backlog.Blocked)
		return nil
	})
}

func (p *program) showFailed(failed []outbox.FailedRow) {
	rows := [][]string{{"ID", "CREATED", "TOPIC", "KEY", "ERROR"}}
	for _, r := range failed {
		rows = append(rows, row(r.ID, timestamppb.New(r.CreatedAt), r.Topic, r.Key, r.Error))
	}
	if len(failed) > 0 {
		p.table(append(rows, nil))
	}
}

func (p *program) printOutboxJSON(backlog outbox.Backlog, failed []outbox.FailedRow) error {
	rows := make([]map[string]any, len(failed))
	for i, r := range failed {
		rows[i] = map[string]any{"id": r.ID, "createdAt": r.CreatedAt.UTC(), "topic": r.Topic, "key": r.Key, "error": r.Error}
	}
	text, err := json.Marshal(map[string]any{
		"pending": backlog.Pending, "failed": backlog.Failed, "blocked": backlog.Blocked, "oldest": backlog.Oldest.Round(time.Millisecond).Seconds(), "failedRows": rows,
	})
	p.printf("%s\n", appendJSON(nil, string(text)))
	return err
}

type changeFailed func(context.Context, *sql.DB, outbox.Dialect, ...int64) (int64, error)

func (p *program) changeFailedCommand(name, short, done string, ask func(*cobra.Command) *consent, change changeFailed) *cobra.Command {
	command := &cobra.Command{Use: name + " ID...", Short: short, Example: "  plaitmq outbox " + name + " 17 18 --preview --db sqlite:shop.db"}
	all, agreed := command.Flags().Bool("all", false, "every failed row, in place of ids"), ask(command)
	wanted := map[int64]bool{}
	command.Args = func(_ *cobra.Command, args []string) error {
		for _, arg := range args {
			id, err := strconv.ParseInt(arg, 10, 64)
			if err != nil {
				return usagef("%q is not a row's id", arg)
			}
			wanted[id] = true
		}
		if *all == (len(args) > 0) {
			return usagef("give either ids or --all")
		}
		return nil
	}
	return withOutbox(command, func(ctx context.Context, db *sql.DB, d outbox.Dialect, _ []string) error {
		failed, err := outbox.ListFailed(ctx, db, d, math.MaxInt32)
		if err != nil {
			return err
		}
		failed = slices.DeleteFunc(failed, func(r outbox.FailedRow) bool { return !*all && !wanted[r.ID] })
		ids := make([]int64, len(failed))
		for i, r := range failed {
			ids[i] = r.ID
			delete(wanted, r.ID)
		}
		for id := range wanted {
			return connect.NewError(connect.CodeNotFound, errors.New("no failed row has the id "+strconv.FormatInt(id, 10)+", so nothing was changed"))
		}
		if !agreed.given() && len(ids) > 0 {
			p.showFailed(failed[:min(len(failed), previewSamples)])
			p.printf("%s would be %s\n", count(len(ids), "row"), done)
			return p.conclude(agreed)
		}
		changed, err := change(ctx, db, d, ids...)
		if err == nil {
			p.printf("%s %s\n", done, count(changed, "row"))
		}
		return err
	})
}

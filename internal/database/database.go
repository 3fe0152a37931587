// Package database opens an application's database by its URL. It links the three drivers, and none
// of its errors has a password.
package database

import (
	"cmp"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite" // registers itself

	"github.com/plaitmq/plaitmq/client/outbox"
)

// Forms says what Open takes.
const Forms = "postgres://USER:PASSWORD@HOST/DATABASE, mysql://USER:PASSWORD@HOST/DATABASE or sqlite:FILE"

const connectTimeout = 10 * time.Second

var errMalformed = errors.New("the URL is malformed; a password needs % escapes for such as / ? # @ & % and spaces")

// Open does not connect yet.
func Open(address string) (db *sql.DB, dialect outbox.Dialect, err error) {
	switch scheme, rest, _ := strings.Cut(strings.TrimSpace(address), ":"); strings.ToLower(scheme) {
	case "postgres", "postgresql":
		db, err = openPostgres("postgres:" + rest)
		return db, outbox.Postgres, err
	case "mysql", "mariadb":
		db, err = openMySQL("mysql:" + rest)
		return db, outbox.MySQL, err
	case "sqlite":
		db, err = openSQLite(strings.TrimPrefix(rest, "//"))
		return db, outbox.SQLite, err
	}
	return nil, "", errors.New("use " + Forms)
}

// parse refuses a URL in which a part of the password may have ended up as a host, a database or
// an option, since errors name those.
func parse(address string) (*url.URL, url.Values, error) {
	u, err := url.Parse(address)
	if err != nil || u.Opaque != "" || strings.Contains(address, "#") || strings.Contains(u.RawQuery, "@") {
		return nil, nil, errMalformed
	}
	_, afterScheme, _ := strings.Cut(address, "://")
	_, path, _ := strings.Cut(afterScheme, "/")
	options, err := url.ParseQuery(u.RawQuery)
	if err != nil || strings.Contains(path, "@") || strings.ContainsAny(u.Path, "=;") || strings.ContainsAny(u.Host, "=;") {
		return nil, nil, errMalformed
	}
	for name, values := range options {
		if values[0] == "" || name != "password" && strings.Contains(values[0], "password=") {
			return nil, nil, errMalformed
		}
	}
	return u, options, nil
}

func openPostgres(address string) (*sql.DB, error) {
	config, err := postgresConfig(address)
	if err != nil {
		return nil, err
	}
	return stdlib.OpenDB(*config), nil
}

func postgresConfig(address string) (*pgx.ConnConfig, error) {
	if _, _, err := parse(address); err != nil {
		return nil, err
	}
	// pgx would end the password at its first @, and take the rest for the host.
	config, err := pgx.ParseConfig(strings.Replace(address, "@", "%40", strings.Count(address, "@")-1))
	if err != nil { // it quotes the URL
		return nil, errors.New("the URL or a PG variable has a port, an option or a certificate's file that is not valid")
	}
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, connectTimeout)
	config.RuntimeParams["client_encoding"] = "UTF8"
	config.RuntimeParams["application_name"] = cmp.Or(config.RuntimeParams["application_name"], "plaitmq")
	return config, nil
}

func openMySQL(address string) (*sql.DB, error) {
	u, options, err := parse(address)
	if err != nil {
		return nil, err
	}
	config := mysql.NewConfig()
	password, _ := u.User.Password()
	config.User, config.Passwd = cmp.Or(u.User.Username(), options.Get("user")), cmp.Or(password, options.Get("password"), os.Getenv("MYSQL_PWD"))
	config.Net, config.Addr = "tcp", net.JoinHostPort(cmp.Or(u.Hostname(), "127.0.0.1"), cmp.Or(u.Port(), "3306"))
	if config.TLSConfig = cmp.Or(options.Get("tls"), "preferred"); options.Has("socket") {
		config.Net, config.Addr = "unix", options.Get("socket")
	}
	for _, known := range []string{"user", "password", "tls", "socket"} {
		options.Del(known)
	}
	if config.DBName = strings.TrimPrefix(u.Path, "/"); config.DBName == "" || len(options) > 0 {
		return nil, errors.New("a mysql URL needs a database, and takes only the options user, password, tls and socket")
	}
	config.Timeout, config.Logger = connectTimeout, &mysql.NopLogger{}
	// The server then frees the locks of a relay that hangs or has lost its machine.
	config.Params = map[string]string{"wait_timeout": "5"}
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return nil, errors.New("the option tls must be true, false, skip-verify or preferred")
	}
	db := sql.OpenDB(connector)
	db.SetConnMaxIdleTime(3 * time.Second)
	return db, nil
}

func openSQLite(path string) (*sql.DB, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	if file, err := os.Stat(path); err != nil {
		return nil, fmt.Errorf("the SQLite file: %w", errors.Unwrap(err))
	} else if file.IsDir() {
		return nil, errors.New("give the SQLite file, as in sqlite:shop.db")
	}
	address := url.URL{Scheme: "file", Path: path, RawQuery: "mode=rw&_pragma=busy_timeout(10000)&_pragma=synchronous(FULL)"}
	return sql.Open("sqlite", address.String())
}

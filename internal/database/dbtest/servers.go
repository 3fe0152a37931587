// Package dbtest starts private PostgreSQL and MariaDB servers, as Debian installs them, for tests and
// the benchmark. They listen on loopback, and want a password.
package dbtest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/plaitmq/plaitmq/internal/database"
)

// Password is that of every server's user, plait.
const Password = "hunter2secret"

// Server is a running database server. Whoever starts one must call Stop.
type Server struct {
	scheme, address, first string
	dir                    string
	as                     *syscall.Credential
	command                *exec.Cmd
	quit                   syscall.Signal
	exited                 chan struct{}
}

// URL is that of a database on the server. The empty name is one that it has from the start.
func (s *Server) URL(name string) string {
	if name == "" {
		name = s.first
	}
	return fmt.Sprintf("%s://plait:%s@%s/%s", s.scheme, Password, s.address, name)
}

// StartPostgres keeps its data in a new directory within parent, which everyone must be able to reach.
// settings are NAME=VALUE.
func StartPostgres(ctx context.Context, parent string, settings ...string) (*Server, error) {
	programs, _ := filepath.Glob("/usr/lib/postgresql/*/bin") // the pattern is valid
	if len(programs) == 0 {
		return nil, errors.New("PostgreSQL is not installed; run apt-get install postgresql")
	}
	bin := programs[len(programs)-1]
	s := &Server{scheme: "postgres", first: "postgres", quit: syscall.SIGQUIT}
	return s.start(ctx, parent, "postgres", Password, func(data, secret, port string) (prepare, serve []string) {
		serve = []string{bin + "/postgres", "-D", data, "-h", "127.0.0.1", "-p", port, "-k", ""}
		for _, setting := range settings {
			serve = append(serve, "-c", setting)
		}
		return []string{bin + "/initdb", "-D", data, "-U", "plait", "--pwfile", secret, "-A", "scram-sha-256", "-E", "UTF8", "--no-locale", "--no-sync"}, serve
	})
}

// StartMariaDB is like StartPostgres.
func StartMariaDB(ctx context.Context, parent string, settings ...string) (*Server, error) {
	s := &Server{scheme: "mysql", first: "mysql", quit: syscall.SIGKILL}
	grant := "FLUSH PRIVILEGES;\nGRANT ALL ON *.* TO plait@'127.0.0.1' IDENTIFIED BY '" + Password + "';\n"
	return s.start(ctx, parent, "mysql", grant, func(data, secret, port string) (prepare, serve []string) {
		common := []string{"--no-defaults", "--datadir=" + data, "--skip-name-resolve", "--innodb-log-file-size=32M"}
		serve = append(append([]string{"/usr/sbin/mariadbd"}, common...), "--bind-address=127.0.0.1", "--port="+port, "--socket=socket", "--init-file="+secret)
		for _, setting := range settings {
			serve = append(serve, "--"+setting)
		}
		return append(append([]string{"mariadb-install-db"}, common...), "--skip-test-db"), serve
	})
}

func (s *Server) start(ctx context.Context, parent, account, secret string, commands func(data, secret, port string) (prepare, serve []string)) (_ *Server, err error) {
	if s.dir, err = os.MkdirTemp(parent, s.scheme); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, s.Stop())
		}
	}()
	secretFile := filepath.Join(s.dir, "secret")
	if err := errors.Join(os.WriteFile(secretFile, []byte(secret), 0o644), s.giveTo(account), s.pickAddress()); err != nil {
		return nil, err
	}
	_, port, _ := net.SplitHostPort(s.address)
	prepare, serve := commands(filepath.Join(s.dir, "data"), secretFile, port)
	if output, err := s.commandOf(prepare).CombinedOutput(); err != nil {
		return nil, fmt.Errorf("%s: %w\n%s", prepare[0], err, output)
	}
	log, err := os.Create(filepath.Join(s.dir, "log"))
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	command := s.commandOf(serve)
	command.Stdout, command.Stderr = log, log
	if err := command.Start(); err != nil {
		return nil, err
	}
	s.command, s.exited = command, make(chan struct{})
	go func() {
		_ = command.Wait()
		close(s.exited)
	}()
	if err := s.await(ctx); err != nil {
		text, _ := os.ReadFile(log.Name())
		return nil, fmt.Errorf("%s: %w\n%s", serve[0], err, text)
	}
	return s, nil
}

// giveTo picks the account that the package made, as neither server runs as root.
func (s *Server) giveTo(account string) error {
	if os.Getuid() != 0 {
		return nil
	}
	owner, err := user.Lookup(account)
	if err != nil {
		return fmt.Errorf("is the server installed? %w", err)
	}
	uid, _ := strconv.Atoi(owner.Uid) // numbers on Unix
	gid, _ := strconv.Atoi(owner.Gid)
	s.as = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	return os.Chown(s.dir, uid, gid)
}

func (s *Server) pickAddress() error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	s.address = listener.Addr().String()
	return listener.Close()
}

func (s *Server) commandOf(args []string) *exec.Cmd {
	command := exec.Command(args[0], args[1:]...)
	command.Dir, command.Env = s.dir, []string{"PATH=" + os.Getenv("PATH"), "TMPDIR=" + s.dir}
	command.SysProcAttr = &syscall.SysProcAttr{Credential: s.as}
	endWithParent(command.SysProcAttr, s.quit)
	return command
}

func (s *Server) await(ctx context.Context) error {
	db, _, err := database.Open(s.URL(""))
	if err != nil {
		return err
	}
	defer func() { _ = db.Close() }()
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for {
		if err = db.PingContext(ctx); err == nil || ctx.Err() != nil {
			return err
		}
		select {
		case <-s.exited:
			return errors.New("it ended")
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// Stop ends the server and removes its data.
func (s *Server) Stop() error {
	if s.command != nil {
		_ = s.command.Process.Signal(s.quit) // fails only if it has ended
		<-s.exited
	}
	return os.RemoveAll(s.dir)
}

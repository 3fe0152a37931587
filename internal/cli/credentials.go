package cli

import (
	"bufio"
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/plaitmq/plaitmq/internal/config"
)

const howToLogIn = "give a user with --user or " + config.UserVariable + " and its password in " + config.PasswordVariable +
	", or a token in " + config.TokenVariable

// credentials has a user and its password, or a token, or nothing.
type credentials struct{ user, password, token string }

// addLoginFlags has none for a secret, which other users of the machine could see.
func addLoginFlags(command *cobra.Command) {
	flags := command.PersistentFlags()
	flags.StringP("user", "u", "", "the `NAME` to log in with (default $"+config.UserVariable+"); its password is asked for, unless it is in $"+config.PasswordVariable)
	flags.String("password-file", "", "read the password to log in with from `FILE`")
}

// credentials prefers a flag to a token, and that to a user in the environment.
func (p *program) credentials(command *cobra.Command) (c credentials, err error) {
	if err := noEmptyFlags(command, "user", "password-file"); err != nil {
		return c, err
	}
	user, _ := command.Flags().GetString("user")
	file, _ := command.Flags().GetString("password-file")
	if token := secretVariable(config.TokenVariable); token != "" && user+file == "" {
		return credentials{token: token}, nil
	}
	c = credentials{user: cmp.Or(user, secretVariable(config.UserVariable)), password: secretVariable(config.PasswordVariable)}
	switch {
	case c.user == "" && c.password+file != "":
		return c, usagef("a password needs its user; give --user or %s", config.UserVariable)
	case file != "":
		if c.password, err = config.ReadSecret(file); err != nil {
			return c, usagef("flag --password-file: %w", err)
		}
	case c.user != "" && c.password == "":
		if c.password, err = p.askSecret(fmt.Sprintf("password of %s: ", c.user)); err != nil {
			return c, usagef("user %q needs its password in %s or --password-file, as it cannot be asked for: %w", c.user, config.PasswordVariable, err)
		}
	}
	return c, nil
}

// secretVariable drops the CR that an env file with CRLF line ends leaves.
func secretVariable(name string) string { return strings.TrimSuffix(os.Getenv(name), "\r") }

func (c credentials) header() string {
	if c.token != "" {
		return "Bearer " + strings.TrimSpace(c.token)
	} else if c.user != "" {
		return "Basic " + base64.StdEncoding.EncodeToString([]byte(c.user+":"+c.password))
	}
	return ""
}

func (p *program) terminal() (fd int, is bool) {
	file, isFile := p.stdin.(*os.File)
	if !isFile {
		return 0, false
	}
	return int(file.Fd()), term.IsTerminal(int(file.Fd()))
}

func (p *program) askSecret(prompt string) (string, error) {
	fd, is := p.terminal()
	if !is {
		return "", errors.New("standard input is no terminal")
	}
	_, _ = io.WriteString(p.stderr, escape(prompt))
	defer func() { _, _ = io.WriteString(p.stderr, "\n") }()
	secret, err := term.ReadPassword(fd)
	return string(secret), err
}

// newPasswordFlag returns what reads the password that a user is to get, or none if the broker is to choose.
func (p *program) newPasswordFlag(command *cobra.Command) func() (string, error) {
	own := command.Flags().Bool("password-stdin", false, "read the new password from standard input, or ask for it; without this, a random one is printed")
	return func() (password string, err error) {
		if _, asks := p.terminal(); !*own {
			return "", nil
		} else if !asks {
			password, _ = bufio.NewReader(io.LimitReader(p.stdin, 4<<10)).ReadString('\n') // the last line needs no end
			password = strings.TrimRight(password, "\r\n")
		} else if password, err = p.askSecret("new password: "); err != nil {
			return "", err
		} else if again, err := p.askSecret("again: "); err != nil || again != password {
			return "", cmp.Or(err, usagef("the two passwords differ; nothing was changed"))
		}
		if password == "" {
			return "", usagef("flag --password-stdin: the password is empty")
		}
		return password, nil
	}
}

package config

import (
	"errors"
	"fmt"
	"strings"
)

// The values of the auth setting.
const (
	AuthAuto = "auto"
	AuthOn   = "on"
	AuthOff  = "off"
)

// These have no flags for their secrets, which other users could see.
const (
	// AdminPasswordVariable holds the password of the first admin.
	AdminPasswordVariable = variablePrefix + "ADMIN_PASSWORD"
	// UserVariable, PasswordVariable and TokenVariable say who the command line's client commands log in as.
	UserVariable     = variablePrefix + "USER"
	PasswordVariable = variablePrefix + "PASSWORD"
	TokenVariable    = variablePrefix + "TOKEN"
)

// Secret is a text that prints as stars.
type Secret string

// Format prints stars, whatever the verb.
func (Secret) Format(f fmt.State, _ rune) { fmt.Fprint(f, "***") }

// RequiresLogin reports whether clients must log in.
func (s *Settings) RequiresLogin() bool {
	return s.Auth == AuthOn || s.Auth == AuthAuto && !s.Insecure && !isLoopback(s.Host)
}

// GivenAdminPassword returns what the operator gave, or nothing.
func (s *Settings) GivenAdminPassword() (string, error) {
	if s.AdminPasswordFile == "" {
		return string(s.AdminPassword), nil
	}
	password, err := ReadSecret(s.AdminPasswordFile)
	if err != nil {
		return "", fmt.Errorf("admin-password-file: %w", err)
	}
	return password, nil
}

// ReadSecret returns a file's text without its last line end.
func ReadSecret(path string) (string, error) {
	text, err := readText(path)
	if text = strings.TrimRight(text, "\r\n"); err == nil && text == "" {
		err = errors.New(path + " is empty")
	}
	return text, err
}

func (s *Settings) loginConflicts(origin func(name string) string) (problems []error) {
	if s.Auth == AuthOff && !s.Insecure && !isLoopback(s.Host) {
		problems = append(problems, fmt.Errorf("%s is off, and %s is %q, which is not a loopback address: "+
			"anyone who reaches it could read, send and delete messages; add --insecure if you trust the network",
			origin("auth"), origin("host"), s.Host))
	}
	if s.AdminPasswordFile != "" && s.AdminPassword != "" {
		problems = append(problems, fmt.Errorf("%s and environment variable %s are both set; give the password in one way",
			origin("admin-password-file"), AdminPasswordVariable))
	}
	if s.ResetAdmin && !s.RequiresLogin() {
		problems = append(problems, fmt.Errorf("%s would do nothing, since this node requires no login; add --auth on", origin("reset-admin")))
	}
	return problems
}

package config

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

const (
	variablePrefix = "PLAITMQ_"
	// ConfigVariable names the config file.
	ConfigVariable = variablePrefix + "CONFIG"
	// ServerVariable tells the command line's client commands where the broker is.
	ServerVariable = variablePrefix + "SERVER"
	// DatabaseVariable tells the outbox's commands where the database is, out of sight of other processes.
	DatabaseVariable = variablePrefix + "DB"
)

// Kubernetes gives every pod such variables for a Service whose name starts with plaitmq.
var serviceLink = regexp.MustCompile(`^\w+_(SERVICE_(HOST|PORT)\w*=|PORT_\d+_(TCP|UDP|SCTP)\w*=|PORT=(tcp|udp|sctp)://)`)

func variable(name string) string {
	return variablePrefix + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
}

// CheckEnvironment reports each PLAITMQ_ variable that the program does not know.
func CheckEnvironment(environment []string) error {
	_, err := readEnvironment(environment)
	return err
}

func readEnvironment(environment []string) (map[string]string, error) {
	known := []string{ConfigVariable, ServerVariable, DatabaseVariable}
	known = append(known, KeyVariable, CAVariable)
	known = append(known, AdminPasswordVariable, UserVariable, PasswordVariable, TokenVariable)
	for _, name := range names() {
		known = append(known, variable(name))
	}
	values := map[string]string{}
	var problems []error
	for _, entry := range environment {
		name, text, _ := strings.Cut(entry, "=")
		if !strings.HasPrefix(strings.ToUpper(name), variablePrefix) || serviceLink.MatchString(entry) {
			continue
		}
		if !slices.Contains(known, name) {
			problems = append(problems, fmt.Errorf("environment variable %s: no such setting%s", name, Suggest(name, known)))
			continue
		}
		// An env file with CRLF line ends leaves the CR in each value.
		values[name] = strings.TrimSuffix(text, "\r")
	}
	return values, errors.Join(problems...)
}

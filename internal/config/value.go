package config

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/plaitmq/plaitmq/internal/advertise"
)

// Value reads and writes one field of Settings as text.
type Value interface {
	// Set leaves the field alone when it returns an error.
	Set(text string) error
	String() string
	// Type is the word that stands for the value in help; "bool" needs no value.
	Type() string
	// Accepts describes the valid values.
	Accepts() string
}

func notAccepted(text string, v Value) error {
	return fmt.Errorf("%q is not valid; use %s", text, v.Accepts())
}

type directory struct{ field *string }

func (v directory) String() string { return *v.field }
func (directory) Type() string     { return "DIR" }
func (directory) Accepts() string  { return "a path" }

func (v directory) Set(text string) error {
	switch {
	case strings.TrimSpace(text) == "":
		return notAccepted(text, v)
	case strings.ContainsFunc(text, unicode.IsControl):
		return fmt.Errorf("%q holds a control character; in a config file, put a path with backslashes in single quotes", text)
	case strings.HasPrefix(text, "~"):
		return fmt.Errorf("%q starts with a ~ that no shell expanded; write the full path", text)
	}
	*v.field = text
	return nil
}

type optionalFile struct{ field *string }

func (v optionalFile) String() string { return *v.field }
func (optionalFile) Type() string     { return "FILE" }
func (optionalFile) Accepts() string  { return "a path" }

func (v optionalFile) Set(text string) error {
	if text == "" {
		*v.field = ""
		return nil
	}
	return directory(v).Set(text)
}

type host struct{ field *string }

func (v host) String() string { return *v.field }
func (host) Type() string     { return "HOST" }
func (host) Accepts() string  { return "an IP address or host name, without a port" }

func (v host) Set(text string) error {
	name, valid := advertise.ParseHost(strings.TrimSpace(text))
	if !valid {
		return notAccepted(text, v)
	}
	*v.field = name
	return nil
}

type toggle struct{ field *bool }

func (v toggle) String() string { return strconv.FormatBool(*v.field) }
func (toggle) Type() string     { return "bool" }
func (toggle) Accepts() string  { return "true or false" }

func (v toggle) Set(text string) error {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "true", "yes", "on", "1":
		*v.field = true
	case "false", "no", "off", "0":
		*v.field = false
	default:
		return notAccepted(text, v)
	}
	return nil
}

type choice struct {
	field   *string
	options []string
}

// Choice returns a Value that stores one of options in field, in any letter case.
func Choice(field *string, options ...string) Value { return choice{field, options} }

func (v choice) String() string { return *v.field }
func (v choice) Type() string   { return strings.Join(v.options, "|") }

func (v choice) Accepts() string {
	last := len(v.options) - 1
	return strings.Join(v.options[:last], ", ") + " or " + v.options[last]
}

func (v choice) Set(text string) error {
	word := strings.ToLower(strings.TrimSpace(text))
	if !slices.Contains(v.options, word) {
		return fmt.Errorf("%w%s", notAccepted(text, v), Suggest(word, v.options))
	}
	*v.field = word
	return nil
}

type port struct{ field *int }

func (v port) String() string { return strconv.Itoa(*v.field) }
func (port) Type() string     { return "PORT" }
func (port) Accepts() string  { return "a number from 0 to 65535" }

func (v port) Set(text string) error {
	number, err := strconv.ParseUint(strings.TrimSpace(text), 10, 16)
	if err != nil {
		return notAccepted(text, v)
	}
	*v.field = int(number)
	return nil
}

type count struct {
	field       *int
	least, most int
}

func (v count) String() string  { return strconv.Itoa(*v.field) }
func (count) Type() string      { return "N" }
func (v count) Accepts() string { return fmt.Sprintf("a number from %d to %d", v.least, v.most) }

func (v count) Set(text string) error {
	number, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil || number < v.least || number > v.most {
		return notAccepted(text, v)
	}
	*v.field = number
	return nil
}

type duration struct {
	field *time.Duration
	least time.Duration
}

// Duration returns a Value that stores a duration of at least least in field.
func Duration(field *time.Duration, least time.Duration) Value { return duration{field, least} }

func (v duration) String() string { return FormatDuration(*v.field) }
func (duration) Type() string     { return "DURATION" }

func (v duration) Accepts() string {
	if v.least > 0 {
		return "a duration above zero, such as 90s, 30m, 12h or 7d"
	}
	return "a duration such as 0, 30m, 12h or 7d"
}

func (v duration) Set(text string) error {
	d, err := ParseDuration(text)
	if err != nil || d < v.least {
		return notAccepted(text, v)
	}
	*v.field = d
	return nil
}

type size struct {
	field       *int64
	least, most int64
}

// Size returns a Value that stores a size from least to most in field.
func Size(field *int64, least, most int64) Value { return size{field, least, most} }

func (v size) String() string { return formatSize(*v.field) }
func (size) Type() string     { return "SIZE" }

func (v size) Accepts() string {
	return fmt.Sprintf("a size from %s to %s", formatSize(v.least), formatSize(v.most))
}

func (v size) Set(text string) error {
	bytes, err := parseSize(text)
	if errors.Is(err, errSizeUnit) {
		return fmt.Errorf("%q: %w", text, err)
	}
	if err != nil || bytes < float64(v.least) || bytes > float64(v.most) {
		return notAccepted(text, v)
	}
	*v.field = int64(bytes)
	return nil
}

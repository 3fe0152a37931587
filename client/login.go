package client

import (
	"encoding/base64"
	"fmt"
	"strings"
)

// authorization is the value of the header, or empty.
func (o *Options) authorization() (string, error) {
	switch {
	case o.Token != "" && o.User+o.Password != "":
		return "", fmt.Errorf("%w: give a Token, or a User and a Password, not both", ErrInvalid)
	case (o.User == "") != (o.Password == ""):
		return "", fmt.Errorf("%w: a User and a Password go together", ErrInvalid)
	case strings.ContainsFunc(strings.TrimSpace(o.Token), func(c rune) bool { return c <= ' ' || c > '~' }):
		return "", fmt.Errorf("%w: the Token has characters that no token has", ErrInvalid)
	case o.Token != "":
		return "Bearer " + strings.TrimSpace(o.Token), nil
	case o.User != "":
		return "Basic " + base64.StdEncoding.EncodeToString([]byte(o.User+":"+o.Password)), nil
	}
	return "", nil
}

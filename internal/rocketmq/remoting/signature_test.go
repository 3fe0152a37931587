package remoting

import (
	"strings"
	"testing"
)

// These are what `openssl dgst -sha1 -hmac secret -binary | base64` makes of "apporders3body", and with "extra" after "app".
const plain, withExtra = "Signature=TbLUcYAX2FcD2QC7yNMNYtm8RTo=", "Signature=UghJC9Hvgd9D640ozT0PxggzIdA="

func TestSignaturesAreThoseOfTheClients(t *testing.T) {
	java, java493, goClient := Header{Version: 479}, Header{Version: 399}, Header{Language: Go, Version: 317}
	var v Verifier
	for _, c := range []struct {
		what         string
		header       Header
		more, secret string
		valid        bool
	}{
		{"the usual one", java, plain, "secret", true},
		{"another secret", java, plain, "secrets", false},
		{"none", java, "x=", "secret", false},
		{"a field that was added", java, plain + " a=1", "secret", false},
		{"a field written twice", java, plain + " b=orders", "secret", true},
		{"a field with two values", java, plain + " b=payments", "secret", false},
		{"Java's token", java, withExtra + " SecurityToken=extra", "secret", true},
		{"a token added to Java's", java, plain + " SecurityToken=extra", "secret", false},
		{"Go's token", goClient, plain + " SecurityToken=extra", "secret", true},
		{"a zone", java, plain + " __ZONE_NAME=extra __ZONE_MODE=true", "secret", true},
		{"a zone in a repeat", java, withExtra + " __ZONE_NAME=extra", "secret", true},
		{"a lookup of 4.9.3", java493, plain + " _UNIQUE_KEY_QUERY=extra", "secret", true},
		{"a later lookup", java, withExtra + " _UNIQUE_KEY_QUERY=extra", "secret", true},
	} {
		f := Frame{Header: c.header, Body: []byte("body")}
		for field := range strings.FieldsSeq("e=3 b=orders AccessKey=app " + c.more) {
			name, value, _ := strings.Cut(field, "=")
			f.Fields = append(f.Fields, Field{[]byte(name), []byte(value)})
		}
		if got := v.Verify(&f, []byte(c.secret)); got != c.valid {
			t.Errorf("%s: valid is %t", c.what, got)
		}
		if f.Body = []byte("bodx"); v.Verify(&f, []byte(c.secret)) {
			t.Errorf("%s: valid with another body", c.what)
		}
	}
}

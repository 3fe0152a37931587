// Package remotingtest makes a client's frames for tests. Of plaitmq it imports only remoting.
package remotingtest

import (
	"crypto/hmac"
	"crypto/sha1"
	"encoding/base64"
	"fmt"
	"maps"
	"slices"

	"github.com/plaitmq/plaitmq/internal/rocketmq/remoting"
)

// Fields are those of a header. Each value is printed.
type Fields = map[string]any

// Encode returns a whole frame.
func Encode(h remoting.Header, fields Fields, body []byte) []byte {
	var b remoting.Builder
	b.Begin(nil, h, "")
	for name, value := range fields {
		b.Text(name, fmt.Sprint(value))
	}
	return append(b.End(len(body)), body...)
}

// Sign returns a copy of fields as the Java client would sign them, or without a user the same fields.
func Sign(fields Fields, body []byte, user, password string) Fields {
	if user == "" {
		return fields
	}
	signed, mac := Fields{remoting.AccessKeyField: user}, hmac.New(sha1.New, []byte(password))
	maps.Copy(signed, fields)
	for _, name := range slices.Sorted(maps.Keys(signed)) {
		mac.Write(fmt.Append(nil, signed[name]))
	}
	mac.Write(body)
	signed[remoting.SignatureField] = base64.StdEncoding.EncodeToString(mac.Sum(nil))
	return signed
}

// Package secret owns the cluster key: one random secret, the same on every node, from
// which all other keys are derived. It imports no other package of this module.
package secret

import (
	"bytes"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
)

const (
	keyBytes      = 32
	checksumBytes = 4
	textPrefix    = "plaitmq-key-"
	textVersion   = "1"
)

// Key is a cluster key. Printing or logging one shows only its fingerprint.
// The zero Key works but is no secret, so it is fit only for tests.
type Key struct {
	root [keyBytes]byte
}

// New returns a random key.
func New() Key {
	var k Key
	_, _ = rand.Read(k.root[:]) // it never fails
	return k
}

// Parse reads what Reveal wrote. Space, line ends and a byte order mark around it are
// ignored. An error never quotes the text.
func Parse(text string) (Key, error) {
	text = strings.TrimSpace(strings.TrimPrefix(text, "\ufeff"))
	if text == "" {
		return Key{}, errors.New(`it is empty; "plaitmq key new" makes a key`)
	}
	rest, ours := strings.CutPrefix(text, textPrefix)
	if !ours {
		return Key{}, errors.New(`it does not start with "` + textPrefix + `"; "plaitmq key new" makes a key`)
	}
	version, encoded, _ := strings.Cut(rest, "-")
	if version != textVersion && len(version) == 1 {
		return Key{}, errors.New("it was made by a newer version of plaitmq")
	}
	raw, err := base64.RawURLEncoding.Strict().DecodeString(encoded)
	var k Key
	copy(k.root[:], raw)
	if err != nil || version != textVersion || !bytes.Equal(raw, k.withChecksum()) {
		return Key{}, errors.New("its checksum is wrong, so it was cut short or changed; copy it again")
	}
	return k, nil
}

// Reveal returns the key itself, as one word.
func (k Key) Reveal() string {
	return textPrefix + textVersion + "-" + base64.RawURLEncoding.EncodeToString(k.withChecksum())
}

func (k Key) withChecksum() []byte {
	sum := k.Derive("checksum")
	return append(k.root[:], sum[:checksumBytes]...)
}

// IsZero reports whether k is the zero Key.
func (k Key) IsZero() bool { return k == Key{} }

// Derive returns a secret for one purpose. It tells nothing of the key, or of another label's secret.
func (k Key) Derive(label string) [32]byte {
	derived, err := hkdf.Expand(sha256.New, k.root[:], "plaitmq "+label, 32)
	if err != nil {
		panic(err) // only for a length that is too great
	}
	return [32]byte(derived)
}

// Fingerprint tells keys apart, and may be shown to anyone.
func (k Key) Fingerprint() string { return hex.EncodeToString(k.fingerprint()) }

func (k Key) fingerprint() []byte {
	sum := k.Derive("fingerprint")
	return sum[:fingerprintBytes]
}

// Format prints the fingerprint, whatever the verb.
func (k Key) Format(f fmt.State, _ rune) { fmt.Fprint(f, k.Fingerprint()) }

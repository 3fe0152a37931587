package auth

import (
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/sha512"
	"fmt"
	"hash"
)

// Bounds on a password, and on the work of hashing it. Kafka has the same for SCRAM, so its clients expect no more.
const (
	MinPasswordBytes = 8
	MaxPasswordBytes = 256
	MinIterations    = 4096
	MaxIterations    = 16384
	// SaltBytes is the length of the salts that HashPassword makes.
	SaltBytes    = 16
	maxSaltBytes = 256
)

// Mechanism is a variant of SCRAM. It is stored, and has the numbers that Kafka gives them.
type Mechanism uint8

// The mechanisms.
const (
	ScramSHA256 Mechanism = iota + 1
	ScramSHA512
)

// Mechanisms lists them all.
var Mechanisms = [...]Mechanism{ScramSHA256, ScramSHA512}

// String is the mechanism's name in SASL.
func (m Mechanism) String() string {
	if m == ScramSHA512 {
		return "SCRAM-SHA-512"
	}
	return "SCRAM-SHA-256"
}

// New returns the mechanism's hash function.
func (m Mechanism) New() hash.Hash {
	if m == ScramSHA512 {
		return sha512.New()
	}
	return sha256.New()
}

// HMAC is that of RFC 5802.
func (m Mechanism) HMAC(key, text []byte) []byte {
	mac := hmac.New(m.New, key)
	mac.Write(text)
	return mac.Sum(nil)
}

// Sum is the H of RFC 5802.
func (m Mechanism) Sum(text []byte) []byte {
	h := m.New()
	h.Write(text)
	return h.Sum(nil)
}

// Scram is what a server keeps of a password, by RFC 5802. Its slices are never modified.
type Scram struct {
	Mechanism            Mechanism
	Salt                 []byte
	Iterations           int
	StoredKey, ServerKey []byte
}

// NewScram is for a password that its client has salted.
func NewScram(m Mechanism, salt []byte, iterations int, salted []byte) Scram {
	return Scram{m, salt, iterations, m.Sum(m.HMAC(salted, []byte("Client Key"))), m.HMAC(salted, []byte("Server Key"))}
}

func hashWith(m Mechanism, salt []byte, iterations int, password string) Scram {
	salted, err := pbkdf2.Key(m.New, password, salt, iterations, m.New().Size())
	if err != nil { // only a short salt or password in FIPS mode
		return Scram{Mechanism: m}
	}
	return NewScram(m, salt, iterations, salted)
}

// Matches is slow, on purpose.
func (s Scram) Matches(password string) bool {
	return len(s.StoredKey) > 0 && hmac.Equal(hashWith(s.Mechanism, s.Salt, s.Iterations, password).StoredKey, s.StoredKey)
}

// Check says why a client's own hash cannot be stored.
func (s Scram) Check() error {
	switch size := s.Mechanism.New().Size(); {
	case s.Mechanism != ScramSHA256 && s.Mechanism != ScramSHA512:
		return fmt.Errorf("mechanism %d of SCRAM: use SCRAM-SHA-256 or SCRAM-SHA-512", s.Mechanism)
	case s.Iterations < MinIterations || s.Iterations > MaxIterations:
		return fmt.Errorf("count of %d iterations: give %d to %d", s.Iterations, MinIterations, MaxIterations)
	case len(s.Salt) == 0 || len(s.Salt) > maxSaltBytes || len(s.StoredKey) != size || len(s.ServerKey) != size:
		return fmt.Errorf("credential for %s: it needs a salt of 1 to %d bytes, and keys of %d", s.Mechanism, maxSaltBytes, size)
	}
	return nil
}

// Password is what is stored of one. The zero Password lets nobody in.
type Password struct {
	ID CredentialID
	// Scrams has at most one for each mechanism. The first checks a password that comes as text.
	Scrams []Scram
	// Sealed is the text under the cluster key, for RocketMQ's signatures. It is nil if only a hash was given.
	Sealed  []byte
	SetAtMs int64
}

// CheckPassword never quotes the password.
func CheckPassword(password string) error {
	if len(password) < MinPasswordBytes || !isText(password, MaxPasswordBytes) {
		return fmt.Errorf("password: use %d to %d bytes of text without control characters", MinPasswordBytes, MaxPasswordBytes)
	}
	return nil
}

// NewPassword returns a random one, of letters and digits only, so that it fits in any URL or settings file.
func NewPassword() string { return rand.Text() }

// HashPassword returns a hash for each mechanism, with new salts.
func HashPassword(password string) (scrams []Scram) {
	for _, m := range Mechanisms {
		scrams = append(scrams, hashWith(m, random(SaltBytes), MaxIterations, password))
	}
	return scrams
}

// Scram finds the hash for a mechanism.
func (p *Password) Scram(m Mechanism) (_ Scram, found bool) {
	for _, s := range p.Scrams {
		if s.Mechanism == m {
			return s, true
		}
	}
	return Scram{}, false
}

func random(size int) []byte {
	b := make([]byte, size)
	_, _ = rand.Read(b) // it never fails
	return b
}

package auth

import (
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"
)

// CredentialID tells a password or a token from every other. It is no secret, and 0 is none.
type CredentialID uint64

// NewCredentialID is random, so that a user who is deleted and made again inherits no login.
func NewCredentialID() CredentialID { return CredentialID(binary.BigEndian.Uint64(random(8)) | 1<<63) }

func (id CredentialID) String() string { return fmt.Sprintf("%016x", uint64(id)) }

// ParseCredentialID undoes String. It returns 0 for any other text.
func ParseCredentialID(text string) CredentialID {
	id, err := strconv.ParseUint(text, 16, 64)
	if err != nil {
		return 0
	}
	return CredentialID(id)
}

// Token is what is stored of an API token. Its text is too random to need a slow hash.
type Token struct {
	ID          CredentialID
	Note        string
	Hash        []byte
	CreatedAtMs int64
	UntilMs     int64 // 0 for one that does not expire
}

// A token's text is this prefix, and then in base64 its id, its secret and its user's name.
const (
	tokenPrefix      = "plaitmq-token-1-"
	tokenSecretBytes = 24
	maxNoteBytes     = 200
)

// NewToken returns a token and its text, which cannot be had again.
func NewToken(user, note string) (_ Token, text string, _ error) {
	if !isText(note, maxNoteBytes) {
		return Token{}, "", fmt.Errorf("note of a token: use up to %d bytes of text without control characters", maxNoteBytes)
	}
	id := NewCredentialID()
	raw := append(append(binary.BigEndian.AppendUint64(nil, uint64(id)), random(tokenSecretBytes)...), user...)
	text = tokenPrefix + base64.RawURLEncoding.EncodeToString(raw)
	sum := sha256.Sum256([]byte(text))
	return Token{ID: id, Note: note, Hash: sum[:]}, text, nil
}

// ParseToken says which token a text claims to be. The id is 0 if it is none.
func ParseToken(text string) (user string, id CredentialID) {
	encoded, ours := strings.CutPrefix(text, tokenPrefix)
	if !ours || len(encoded) > 2*(8+tokenSecretBytes+maxNameBytes) {
		return "", 0
	}
	raw, err := base64.RawURLEncoding.DecodeString(encoded)
	if err != nil || len(raw) <= 8+tokenSecretBytes {
		return "", 0
	}
	return string(raw[8+tokenSecretBytes:]), CredentialID(binary.BigEndian.Uint64(raw))
}

// Matches reports whether text is the token's. t may be nil.
func (t *Token) Matches(text string) bool {
	sum := sha256.Sum256([]byte(text))
	return t != nil && subtle.ConstantTimeCompare(sum[:], t.Hash) == 1
}

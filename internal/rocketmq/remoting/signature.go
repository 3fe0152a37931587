package remoting

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha1"
	"encoding/base64"
	"hash"
	"slices"
)

// The fields that a client with credentials adds to each request.
const (
	AccessKeyField = "AccessKey"
	SignatureField = "Signature"
)

// lastVersionSigningOnlyHeaders is that of release 4.9.3.
const lastVersionSigningOnlyHeaders = 399

// Verifier checks the signatures of one connection's requests. It allocates only when the secret changes.
type Verifier struct {
	secret []byte
	mac    hash.Hash
	sum    [sha1.Size]byte
	text   [(sha1.Size + 2) / 3 * 4]byte
}

// Verify reports whether f was signed with secret, which it borrows. It sorts f's fields.
//
// A signature is the HMAC-SHA1 of the other fields' values, in the order of their names, and then the body.
func (v *Verifier) Verify(f *Frame, secret []byte) bool {
	if v.mac == nil || !hmac.Equal(v.secret, secret) {
		v.secret, v.mac = bytes.Clone(secret), hmac.New(sha1.New, secret)
	}
	slices.SortStableFunc(f.Fields, func(a, b Field) int { return bytes.Compare(a.Name, b.Name) })
	valid, skipped := v.matches(f, true)
	if !valid && skipped { // a request that Java repeats has its late fields from the start
		valid, _ = v.matches(f, false)
	}
	return valid
}

func (v *Verifier) matches(f *Frame, skipLate bool) (valid, skipped bool) {
	var signature []byte
	v.mac.Reset()
	for i := range f.Fields {
		switch field := &f.Fields[i]; {
		case i > 0 && bytes.Equal(field.Name, f.Fields[i-1].Name):
			// In a binary header Java writes the fields of a signed send or pull twice.
			if !bytes.Equal(field.Value, f.Fields[i-1].Value) {
				return false, false
			}
		case string(field.Name) == SignatureField:
			signature = field.Value
		case skipLate && f.addsAfterSigning(field.Name):
			skipped = true
		default:
			v.mac.Write(field.Value)
		}
	}
	v.mac.Write(f.Body)
	base64.StdEncoding.Encode(v.text[:], v.mac.Sum(v.sum[:0]))
	return hmac.Equal(v.text[:], signature), skipped
}

// addsAfterSigning knows the fields that some clients leave unsigned. The server acts on none of them.
func (h *Header) addsAfterSigning(name []byte) bool {
	switch string(name) {
	case "__ZONE_NAME", "__ZONE_MODE":
		return true
	case "SecurityToken":
		return h.Language == Go
	case "_UNIQUE_KEY_QUERY":
		return h.Version <= lastVersionSigningOnlyHeaders
	}
	return false
}

package secret

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"errors"
	"fmt"
	"slices"
)

// A sealed value is a version, the key's fingerprint, and AES-256-GCM's nonce, text and tag.
const (
	sealVersion      = 1
	fingerprintBytes = 4
	sealHeaderBytes  = 1 + fingerprintBytes
)

// ErrOtherKey is wrapped by Open's error for a value that another cluster key sealed.
var ErrOtherKey = errors.New("sealed with another cluster key")

// Seal encrypts plain for storage. Open needs the same label, so a label that names the
// owner, such as "password of alice", keeps a value from being moved to another.
// The result is random: seal before proposing, never in apply.
func (k Key) Seal(label string, plain []byte) []byte {
	header := append([]byte{sealVersion}, k.fingerprint()...)
	return k.cipher().Seal(header, nil, plain, slices.Concat(header, []byte(label)))
}

// Open undoes Seal. It takes a few microseconds, so keep the result if every request needs it.
func (k Key) Open(label string, sealed []byte) ([]byte, error) {
	if len(sealed) < sealHeaderBytes {
		return nil, errors.New("the sealed value is cut short")
	}
	header, body := sealed[:sealHeaderBytes], sealed[sealHeaderBytes:]
	if header[0] != sealVersion {
		return nil, fmt.Errorf("the sealed value has format %d, and this version of plaitmq reads %d", header[0], sealVersion)
	}
	if !bytes.Equal(header[1:], k.fingerprint()) {
		return nil, fmt.Errorf("%w, whose fingerprint is %x; this node's is %s", ErrOtherKey, header[1:], k.Fingerprint())
	}
	plain, err := k.cipher().Open(nil, nil, body, slices.Concat(header, []byte(label)))
	if err != nil {
		return nil, errors.New("the sealed value is damaged, or was sealed for another purpose")
	}
	return plain, nil
}

func (k Key) cipher() cipher.AEAD {
	derived := k.Derive("seal")
	block, err := aes.NewCipher(derived[:])
	if err != nil {
		panic(err) // only for a key of the wrong length
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	if err != nil {
		panic(err) // only for a cipher other than AES
	}
	return aead
}

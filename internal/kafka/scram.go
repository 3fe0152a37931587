package kafka

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"

	"github.com/plaitmq/plaitmq/internal/auth"
)

// This is the server's side of RFC 5802. The libraries for it refuse librdkafka before 2.6.1,
// which repeats its own nonce before the whole one in its second message.

var errScramSyntax = errors.New("the message is not SCRAM's")

// scramExchange is one login, from the client's first message on.
type scramExchange struct {
	user                string // as it came, since no user has a name that needs escapes
	header, clientFirst string // the two parts of that message
	clientNonce, nonce  string
	serverFirst         string
	signed, proof       []byte
}

func beginScram(message string) (*scramExchange, error) {
	parts := strings.SplitN(message, ",", 5)
	if len(parts) < 4 {
		return nil, errScramSyntax
	}
	user, named := strings.CutPrefix(parts[2], "n=")
	nonce, hasNonce := strings.CutPrefix(parts[3], "r=")
	switch {
	case !named || !hasNonce || nonce == "":
		return nil, errScramSyntax
	case parts[0] != "n" && parts[0] != "y":
		return nil, errors.New("channel binding is not supported")
	case parts[1] != "" && parts[1] != "a="+user:
		return nil, errOtherIdentity
	case len(parts) == 5 && strings.Contains(parts[4], "tokenauth=true"):
		return nil, errors.New("delegation tokens are not supported")
	}
	header := parts[0] + "," + parts[1] + ","
	return &scramExchange{
		user: user, header: header, clientFirst: message[len(header):], clientNonce: nonce, nonce: nonce + rand.Text(),
	}, nil
}

func (x *scramExchange) challenge(stored auth.Scram) []byte {
	x.serverFirst = fmt.Sprintf("r=%s,s=%s,i=%d", x.nonce, base64.StdEncoding.EncodeToString(stored.Salt), stored.Iterations)
	return []byte(x.serverFirst)
}

// readAnswer takes the client's second message.
func (x *scramExchange) readAnswer(message string) (err error) {
	unproven, proof, found := strings.Cut(message, ",p=")
	parts := strings.SplitN(unproven, ",", 3)
	if x.proof, err = base64.StdEncoding.DecodeString(proof); err != nil || !found || len(parts) < 2 {
		return errScramSyntax
	} else if parts[0] != "c="+base64.StdEncoding.EncodeToString([]byte(x.header)) || parts[1] != "r="+x.nonce && parts[1] != "r="+x.clientNonce+x.nonce {
		return errors.New("the second message does not follow from the first")
	}
	x.signed = []byte(x.clientFirst + "," + x.serverFirst + "," + unproven)
	return nil
}

// verify returns the server's last message, or nil if the client does not know the password.
func (x *scramExchange) verify(stored auth.Scram) []byte {
	m := stored.Mechanism
	clientKey := m.HMAC(stored.StoredKey, x.signed)
	if len(x.proof) != len(clientKey) {
		return nil
	}
	if subtle.XORBytes(clientKey, clientKey, x.proof); !hmac.Equal(m.Sum(clientKey), stored.StoredKey) {
		return nil
	}
	return base64.StdEncoding.AppendEncode([]byte("v="), m.HMAC(stored.ServerKey, x.signed))
}

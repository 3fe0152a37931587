package broker

import (
	"context"
	"crypto/hmac"
	"encoding/base64"
	"fmt"
	"time"

	"github.com/plaitmq/plaitmq/internal/auth"
)

// CookieLife is how long a console session lasts.
const CookieLife = 12 * time.Hour

// A cookie is a signature, a version, the credential's id, the end in milliseconds, and the user's
// name. Nothing is stored for it, so an operator can log in while the cluster has no quorum.
const (
	cookieVersion   = 1
	cookieSignature = 32
	cookieHead      = 1 + 8 + 8
)

var errBadCookie = fmt.Errorf("%w: the session has ended; log in again", ErrLogin)

func (b *Broker) signCookie(content []byte) []byte {
	key := b.opts.Key.Derive("console sessions")
	return auth.ScramSHA256.HMAC(key[:], content)
}

// NewCookie returns a text that stands for a login on every node, for CookieLife or until its credential goes.
func (b *Broker) NewCookie(p auth.Principal) (text string, until time.Time) {
	until = b.cluster.Now().Add(CookieLife)
	content := be.AppendUint64(be.AppendUint64([]byte{cookieVersion}, uint64(p.Credential)), uint64(until.UnixMilli()))
	content = append(content, p.User...)
	return base64.RawURLEncoding.EncodeToString(append(b.signCookie(content), content...)), until
}

// LoginWithCookie undoes NewCookie.
func (b *Broker) LoginWithCookie(remote, text string) (auth.Principal, error) {
	raw, err := base64.RawURLEncoding.Strict().DecodeString(text)
	if err != nil || len(raw) < cookieSignature+cookieHead {
		return auth.Principal{}, errBadCookie
	}
	content := raw[cookieSignature:]
	p := auth.Principal{
		User: string(content[cookieHead:]), Remote: remote, Credential: auth.CredentialID(be.Uint64(content[1:])), UntilMs: int64(be.Uint64(content[9:])),
	}
	if !hmac.Equal(raw[:cookieSignature], b.signCookie(content)) || content[0] != cookieVersion || b.Session(p).LoggedIn() != nil {
		return auth.Principal{}, errBadCookie
	}
	return p, nil
}

// LogOut ends the caller's console session on every node, so that a copy of its cookie is of no use.
func (s *Session) LogOut(ctx context.Context) error {
	if s.open || s.principal.UntilMs == 0 || s.LoggedIn() != nil {
		return nil
	}
	_, err := s.b.changeUser(ctx, s.principal.User, existing(func(u *auth.User) error {
		u.LogOut(s.principal.UntilMs)
		return nil
	}))
	return err
}

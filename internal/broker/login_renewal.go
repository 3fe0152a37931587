package broker

import (
	"context"

	"github.com/plaitmq/plaitmq/internal/auth"
)

// LoginWithSecret is for a protocol with one field for a secret, which may hold a user's password or one of its tokens.
func (b *Broker) LoginWithSecret(ctx context.Context, remote, name, secret string) (auth.Principal, error) {
	if owner, id := auth.ParseToken(secret); id != 0 && owner == name {
		return b.LoginWithToken(ctx, remote, secret)
	}
	return b.LoginWithPassword(ctx, remote, name, secret)
}

// Renew has a login that still holds rest on another secret of its user, so that it outlasts the first.
func (s *Session) Renew(ctx context.Context, secret string) error {
	if s.open {
		return nil
	} else if err := s.LoggedIn(); err != nil {
		return err
	}
	renewed, err := s.b.LoginWithSecret(ctx, s.principal.Remote, s.principal.User, secret)
	if err != nil {
		return err
	}
	s.renewed.Store(&renewed)
	s.b.access.expect(s.stands().untilMs)
	return nil
}

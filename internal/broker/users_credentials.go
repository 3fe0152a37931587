package broker

import (
	"cmp"
	"context"
	"crypto/hmac"
	"encoding/base32"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/secret"
)

// FirstAdmin is the user that a broker makes when it requires a login and has no admin.
const FirstAdmin = "admin"

// MaxTokenLife bounds the time after which a token expires, if it does.
const MaxTokenLife = 10 * 365 * 24 * time.Hour

func (b *Broker) newPassword(user, text string) (auth.Password, error) {
	if err := auth.CheckPassword(text); err != nil {
		return auth.Password{}, invalid(err)
	}
	password := auth.Password{ID: auth.NewCredentialID(), Scrams: auth.HashPassword(text), SetAtMs: b.cluster.Now().UnixMilli()}
	key := b.opts.Key
	if key.IsZero() && !b.opts.RequireLogin {
		// An open cluster may have no key, and the zero one hides nothing. One that nobody keeps
		// still marks the password as given in text, and as one to set again once there is a key.
		key = secret.New()
	}
	password.Sealed = key.Seal(sealLabel(user), []byte(text))
	return password, nil
}

// SetPassword is for an admin, or for the user itself if it has logged in with its password.
func (s *Session) SetPassword(ctx context.Context, name, password string) error {
	may := func(name string) error { return cmp.Or(s.mayIssueFor(name), invalid(auth.CheckPassword(password))) }
	_, err := s.editUser(ctx, may, name, s.b.applySpec(UserSpec{Name: name, Password: password, OnlyIfPresent: true}), "password set", "user", name)
	return err
}

// SetScram stores a hash that a client has made, and creates the user if there is none. A password
// that was given as text is gone then, and RocketMQ's signatures with it. A hash that was stored
// in this way for the other mechanism stays, as on Kafka.
func (s *Session) SetScram(ctx context.Context, name string, scram auth.Scram) error {
	_, err := s.editUser(ctx, s.mayAdminister, name, func(u *auth.User) (*auth.User, error) {
		if u == nil {
			u = &auth.User{Name: name}
		} else if u.Password.Sealed != nil {
			u.Password.Scrams = nil
		}
		s.b.keepScrams(u, slices.Insert(withoutMechanism(u.Password.Scrams, scram.Mechanism), 0, scram))
		return u, invalid(scram.Check())
	}, "password hash set", "user", name, "mechanism", scram.Mechanism)
	return err
}

// DeleteScram fails with ErrNoUser if there is no such hash. A password that was given as text goes as a whole.
func (s *Session) DeleteScram(ctx context.Context, name string, mechanism auth.Mechanism) error {
	_, err := s.editUser(ctx, s.mayAdminister, name, existing(func(u *auth.User) error {
		if _, found := u.Password.Scram(mechanism); !found {
			return fmt.Errorf("%w: %q has no password for %s", ErrNoUser, name, mechanism)
		} else if u.Password.Sealed != nil {
			u.Password.Scrams = nil
		}
		s.b.keepScrams(u, withoutMechanism(u.Password.Scrams, mechanism))
		return nil
	}), "password hash deleted", "user", name, "mechanism", mechanism)
	return err
}

func withoutMechanism(scrams []auth.Scram, m auth.Mechanism) []auth.Scram {
	return slices.DeleteFunc(scrams, func(s auth.Scram) bool { return s.Mechanism == m })
}

func (b *Broker) keepScrams(u *auth.User, scrams []auth.Scram) {
	if u.Password = (auth.Password{}); len(scrams) > 0 {
		u.Password = auth.Password{ID: auth.NewCredentialID(), Scrams: scrams, SetAtMs: b.cluster.Now().UnixMilli()}
	}
}

// CreateToken returns a token with its text, which cannot be had again. A life of 0 has no end.
// It is allowed as SetPassword is.
func (s *Session) CreateToken(ctx context.Context, name, note string, life time.Duration) (token auth.Token, text string, _ error) {
	token, text, badNote := auth.NewToken(name, note)
	now := s.b.cluster.Now()
	if token.CreatedAtMs = now.UnixMilli(); life != 0 {
		token.UntilMs = now.Add(life).UnixMilli()
	}
	_, err := s.editUser(ctx, s.mayIssueFor, name, existing(func(u *auth.User) error {
		u.Tokens = append(slices.DeleteFunc(u.Tokens, func(t auth.Token) bool { return t.UntilMs != 0 && t.UntilMs <= now.UnixMilli() }), token)
		if life < 0 || life > MaxTokenLife {
			return fmt.Errorf("%w life of a token: give up to %d days, or none for one that does not expire", ErrInvalid, MaxTokenLife/(24*time.Hour))
		} else if len(u.Tokens) > auth.MaxTokens {
			return fmt.Errorf("%w: a user has at most %d tokens; revoke some", ErrRefused, auth.MaxTokens)
		}
		return invalid(badNote)
	}), "token created", "user", name, "token", token.ID, "note", note, "life", life)
	if err != nil {
		return auth.Token{}, "", err
	}
	return token, text, nil
}

// RevokeToken ends its logins too. It is for an admin, or for the token's user.
func (s *Session) RevokeToken(ctx context.Context, name string, id auth.CredentialID) error {
	_, err := s.editUser(ctx, s.mayActFor, name, existing(func(u *auth.User) error {
		if u.Token(id) == nil {
			return fmt.Errorf("%w: user %q has none with id %s", ErrNoToken, name, id)
		}
		u.Tokens = slices.DeleteFunc(u.Tokens, func(t auth.Token) bool { return t.ID == id })
		return nil
	}), "token revoked", "user", name, "token", id)
	return err
}

// firstPassword is the same on every node, so that it does not matter which of them makes the first admin.
func (b *Broker) firstPassword() string {
	derived := b.opts.Key.Derive(fmt.Sprint("first password of cluster ", b.ClusterID()))
	return base32.StdEncoding.WithPadding(base32.NoPadding).EncodeToString(derived[:16])
}

var errNothingToDo = errors.New("nothing to do")

// EnsureAdmin makes FirstAdmin if there is no admin. password may be empty, and replaces none but
// one that the broker has chosen. While FirstAdmin has such a one, it is returned.
func (b *Broker) EnsureAdmin(ctx context.Context, password string) (chosen string, _ error) {
	chosen = b.firstPassword()
	hasChosen := func(u *auth.User) bool { return u != nil && hmac.Equal(b.passwordOf(u), []byte(chosen)) }
	isSettled := func(u *auth.User) bool { return b.catalog.Users().HasAdmin() && (password == "" || !hasChosen(u)) }
	if !isSettled(b.userNamed(FirstAdmin)) {
		spec := UserSpec{Name: FirstAdmin, Password: password, Admin: new(true)}
		if password == "" {
			spec.Password = chosen
		}
		apply := b.applySpec(spec)
		_, err := b.changeUser(ctx, FirstAdmin, func(u *auth.User) (*auth.User, error) {
			if isSettled(u) {
				return nil, errNothingToDo
			}
			return apply(u)
		})
		if err == nil {
			b.Session(auth.Itself("the first start")).record(true, nil, "first admin made", []any{"user", FirstAdmin})
		} else if !errors.Is(err, errNothingToDo) {
			return "", err
		}
	}
	if !hasChosen(b.userNamed(FirstAdmin)) {
		return "", nil
	}
	return chosen, nil
}

package broker

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"

	"github.com/plaitmq/plaitmq/internal/auth"
)

var (
	// ErrLogin is the same for an unknown user and for a wrong secret.
	ErrLogin = errors.New("login failed")
	// ErrLoginRate is an ErrLogin for which the secret was not looked at.
	ErrLoginRate = fmt.Errorf("%w: too many have failed from this address; wait a few seconds", ErrLogin)

	errWrongPassword = fmt.Errorf("%w: wrong user or password", ErrLogin)
	errWrongToken    = fmt.Errorf("%w: the token is wrong, revoked or expired", ErrLogin)
	errHashingBusy   = fmt.Errorf("%w: too many passwords are being checked; try again", ErrUnavailable)
)

const hashingPatience = 5 * time.Second

type logins struct {
	failures failures
	hashers  chan struct{} // a slow hash takes one, so that logins get a quarter of the cores at most
	pepper   [32]byte
	memos    sync.Map // of a user's name to its *memo

	counts     *prometheus.CounterVec
	complaints rate.Sometimes
}

// memo is what this node has learnt of a password, at some cost.
type memo struct {
	of     auth.CredentialID
	digest digest // zero until the password has been verified
	text   []byte // nil until it has been unsealed
}

// digest is a quick keyed hash of an attempt, and stays in memory.
type digest [sha256.Size]byte

func (l *logins) init(pepper [32]byte) {
	l.failures.init()
	l.hashers, l.pepper = make(chan struct{}, max(runtime.GOMAXPROCS(0)/4, 1)), pepper
	l.complaints = rate.Sometimes{First: 20, Interval: time.Second}
	l.counts = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "plaitmq_logins_total", Help: "Checks of a password, token or signature: ok, failed, or limited after too many failures.",
	}, []string{"outcome"})
	for _, outcome := range []string{"ok", "failed", "limited"} {
		l.counts.WithLabelValues(outcome)
	}
}

func (l *logins) memoOf(user *auth.User) memo {
	if found, known := l.memos.Load(user.Name); known && found.(*memo).of == user.Password.ID {
		return *found.(*memo)
	}
	return memo{of: user.Password.ID}
}

// noUser stands in for one that does not exist, so that a login takes the same steps.
var noUser = &auth.User{}

func (b *Broker) userNamed(name string) *auth.User {
	if user := b.catalog.Users().ByName[name]; user != nil {
		return user
	}
	return noUser
}

// LoginWithPassword is slow only the first time that this node sees a password. Like the other
// logins it fails with ErrLogin, and may take a second to do so. It may also fail with ErrUnavailable.
func (b *Broker) LoginWithPassword(ctx context.Context, remote, name, password string) (auth.Principal, error) {
	l, user := &b.access.logins, b.userNamed(name)
	try, guess := newAttempt(remote, name), l.digestOf(user, password)
	settled, err := l.recall(try, user, guess)
	if !settled {
		err = b.verify(try, user, password, guess)
	}
	if errors.Is(err, ErrLogin) {
		return b.refuseLogin(ctx, try, err)
	} else if err != nil {
		return auth.Principal{}, err
	}
	return b.admitLogin(try, user)
}

// recall settles the attempts that need no hashing.
func (l *logins) recall(try attempt, user *auth.User, guess digest) (settled bool, _ error) {
	if l.failures.blocks(try) {
		return true, ErrLoginRate
	} else if l.failures.knowsWrong(try, guess) {
		return true, errWrongPassword
	}
	known := l.memoOf(user).digest
	return hmac.Equal(known[:], guess[:]), nil
}

func (l *logins) digestOf(user *auth.User, password string) digest {
	const size = len(l.pepper) + 8
	input := make([]byte, 0, size+auth.MaxPasswordBytes)
	input = binary.BigEndian.AppendUint64(append(input, l.pepper[:]...), uint64(user.Password.ID))
	return sha256.Sum256(append(input, password...))
}

// verify counts an attempt only once its turn has come, or a crowd of right ones would look like guesses.
func (b *Broker) verify(try attempt, user *auth.User, password string, guess digest) error {
	l := &b.access.logins
	select {
	case l.hashers <- struct{}{}:
		defer func() { <-l.hashers }()
	case <-time.After(hashingPatience):
		return errHashingBusy
	}
	if settled, err := l.recall(try, user, guess); settled {
		return err
	}
	stored := b.madeUpScram(try.user, auth.ScramSHA256)
	if len(user.Password.Scrams) > 0 {
		stored = user.Password.Scrams[0]
	}
	// It counts before it is hashed, or guesses could be made side by side.
	l.failures.note(try, guess)
	if len(password) > auth.MaxPasswordBytes || !stored.Matches(password) {
		l.failures.confirm(try, guess)
		return errWrongPassword
	}
	l.failures.forgive(try, guess)
	l.memos.Store(user.Name, &memo{user.Password.ID, guess, l.memoOf(user).text})
	return nil
}

// LoginWithToken never refuses a right token, as none can be guessed.
func (b *Broker) LoginWithToken(ctx context.Context, remote, text string) (auth.Principal, error) {
	name, id := auth.ParseToken(text)
	user := b.userNamed(name)
	if token := user.Token(id); token.Matches(text) && (token.UntilMs == 0 || token.UntilMs > b.cluster.Now().UnixMilli()) {
		b.access.logins.counts.WithLabelValues("ok").Inc()
		return auth.Principal{User: user.Name, Remote: remote, Credential: id}, nil
	}
	return b.refuseLogin(ctx, newAttempt(remote, name), errWrongToken)
}

// LoginWithSignature is for a protocol that needs the password itself. signedWith borrows it.
func (b *Broker) LoginWithSignature(ctx context.Context, remote, name string, signedWith func(secret []byte) bool) (auth.Principal, error) {
	user := b.userNamed(name)
	return b.login(ctx, newAttempt(remote, name), user, func() bool { return b.signedBy(user, signedWith) })
}

// SignedWith checks a further signature of a caller that has logged in with one. It takes no lock,
// and no limit applies to it, so after a failure the caller must go through LoginWithSignature again.
func (s *Session) SignedWith(signedWith func(secret []byte) bool) bool {
	if s.open {
		return true
	}
	user := s.stands().user
	return user != nil && s.principal.Credential == user.Password.ID && s.b.signedBy(user, signedWith)
}

func (b *Broker) signedBy(user *auth.User, signedWith func(secret []byte) bool) bool {
	text := b.passwordOf(user)
	if text == nil {
		signedWith(b.access.logins.pepper[:]) // for the time that it takes
		return false
	}
	return signedWith(text)
}

func sealLabel(user string) string { return "password of " + user }

// passwordOf returns nil if only a hash is known.
func (b *Broker) passwordOf(user *auth.User) []byte {
	l := &b.access.logins
	known := l.memoOf(user)
	if known.text != nil || user.Password.Sealed == nil {
		return known.text
	}
	text, err := b.opts.Key.Open(sealLabel(user.Name), user.Password.Sealed)
	if err != nil {
		l.complaints.Do(func() {
			b.opts.Logger.Warn("RocketMQ's signatures cannot be checked until the password is set again", "user", user.Name, "error", err)
		})
		return nil
	}
	l.memos.Store(user.Name, &memo{known.of, known.digest, text}) // not &known, which every call would then allocate
	return text
}

// Scram returns what a SCRAM exchange begins with. For an unknown user it is made up, the same on every node.
func (b *Broker) Scram(name string, mechanism auth.Mechanism) auth.Scram {
	if stored, found := b.userNamed(name).Password.Scram(mechanism); found {
		return stored
	}
	return b.madeUpScram(name, mechanism)
}

func (b *Broker) madeUpScram(name string, m auth.Mechanism) auth.Scram {
	key := b.opts.Key.Derive("unknown users")
	return auth.NewScram(m, m.HMAC(key[:], []byte("salt "+name))[:auth.SaltBytes], auth.MaxIterations, m.HMAC(key[:], []byte("hash "+name)))
}

// LoginWithProof ends a SCRAM exchange.
func (b *Broker) LoginWithProof(ctx context.Context, remote, name string, mechanism auth.Mechanism, proves func(auth.Scram) bool) (auth.Principal, error) {
	user := b.userNamed(name)
	return b.login(ctx, newAttempt(remote, name), user, func() bool {
		stored, found := user.Password.Scram(mechanism)
		if !found {
			stored = b.madeUpScram(name, mechanism)
		}
		return proves(stored) && found
	})
}

// login is for a check that is quick.
func (b *Broker) login(ctx context.Context, try attempt, user *auth.User, right func() bool) (auth.Principal, error) {
	failures := &b.access.logins.failures
	if failures.blocks(try) {
		return b.refuseLogin(ctx, try, ErrLoginRate)
	} else if right() {
		return b.admitLogin(try, user)
	}
	failures.note(try, digest{})
	return b.refuseLogin(ctx, try, errWrongPassword)
}

func (b *Broker) admitLogin(try attempt, user *auth.User) (auth.Principal, error) {
	b.access.logins.counts.WithLabelValues("ok").Inc()
	b.access.logins.failures.welcome(try)
	return auth.Principal{User: user.Name, Remote: try.remote, Credential: user.Password.ID}, nil
}

func (b *Broker) refuseLogin(ctx context.Context, try attempt, why error) (auth.Principal, error) {
	l, outcome := &b.access.logins, "failed"
	if errors.Is(why, ErrLoginRate) {
		outcome = "limited"
	}
	l.counts.WithLabelValues(outcome).Inc()
	l.complaints.Do(func() {
		name := "(unknown)" // it may be a password in the wrong field
		if b.userNamed(try.user) != noUser {
			name = try.user
		}
		b.opts.Logger.Warn("a login failed", "user", name, "remote", try.remote, "error", why)
	})
	if l.failures.isBesieged(try.user) {
		pause(ctx, siegeDelay)
	}
	return auth.Principal{}, why
}

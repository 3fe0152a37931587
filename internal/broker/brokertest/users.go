package brokertest

import (
	"testing"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
)

// Password is that of every user whom NewUser makes.
const Password = "a test's password"

// RequireLogin is an adjustment for Open and OpenNodes.
func RequireLogin(opts *broker.Options) { opts.RequireLogin = true }

// Itself returns a session that may do everything.
func Itself(b *broker.Broker) *broker.Session { return b.Session(auth.Itself("a test")) }

// NewUser makes a user with some grants, and logs it in.
func NewUser(t testing.TB, b *broker.Broker, name string, grants ...auth.Grant) auth.Principal {
	t.Helper()
	return putUser(t, b, broker.UserSpec{Name: name, Password: Password, Grants: grants})
}

// NewAdmin is NewUser for an admin.
func NewAdmin(t testing.TB, b *broker.Broker, name string) auth.Principal {
	t.Helper()
	return putUser(t, b, broker.UserSpec{Name: name, Password: Password, Admin: new(true)})
}

func putUser(t testing.TB, b *broker.Broker, spec broker.UserSpec) auth.Principal {
	t.Helper()
	user, err := Itself(b).PutUser(t.Context(), spec)
	if err != nil {
		t.Fatal(err)
	}
	return auth.Principal{User: user.Name, Remote: "127.0.0.1:1", Credential: user.Password.ID}
}

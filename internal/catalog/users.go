package catalog

import (
	"maps"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog/catalogpb"
	"github.com/plaitmq/plaitmq/internal/replica"
)

// MaxUsers bounds the users of a cluster.
const MaxUsers = 10_000

// The refusals of a change to a user.
const (
	ErrUserChanged  Refusal = "the user has changed meanwhile"
	ErrTooManyUsers Refusal = "the limit of 10,000 users is reached; delete users that are not in use"
	ErrLastAdmin    Refusal = "that would leave no admin with a password; make another first"
)

// Users is never modified: a change makes a new one.
type Users struct {
	ByName map[string]*auth.User
	// Replaced is closed at the next change, unless that comes with a snapshot or a restart of the replica.
	Replaced chan struct{}
}

// Users returns them all. It takes no lock.
func (c *Catalog) Users() *Users { return c.lookups().users.Load() }

// HasAdmin reports whether anyone could manage the others.
func (u *Users) HasAdmin() bool {
	for _, user := range u.ByName {
		if keepsAccess(user) {
			return true
		}
	}
	return false
}

func keepsAccess(u *auth.User) bool { return u != nil && u.Admin && u.Password.ID != 0 }

func (s *state) putUser(command *catalogpb.PutUser) Refusal {
	before := s.users.Load()
	old := before.ByName[command.Name]
	switch {
	case old == nil && command.OnlyIfRevision != 0, old != nil && command.OnlyIfRevision != old.Revision:
		return ErrUserChanged
	case old == nil && len(before.ByName) >= MaxUsers:
		return ErrTooManyUsers
	}
	after := &Users{maps.Clone(before.ByName), make(chan struct{})}
	if command.User == nil {
		delete(after.ByName, command.Name)
	} else {
		after.ByName[command.Name] = userOf(command.Name, command.User)
	}
	if keepsAccess(old) && !after.HasAdmin() {
		return ErrLastAdmin
	} else if command.User == nil {
		s.setLimit(Subject{UserSubject, command.Name}, Limit{})
	}
	s.changedUsers[command.Name] = struct{}{}
	s.users.Store(after)
	close(before.Replaced)
	return ""
}

func (s *state) initUsers() {
	s.changedUsers = map[string]struct{}{}
	s.users.Store(&Users{map[string]*auth.User{}, make(chan struct{})})
}

func (s *state) restoreUser(key []byte, saved *catalogpb.User) error {
	s.users.Load().ByName[string(key[1:])] = userOf(string(key[1:]), saved)
	return nil
}

func (s *state) saveUsers(changes *replica.Changes) {
	for name := range s.changedUsers {
		if user := s.users.Load().ByName[name]; user != nil {
			changes.Put(key(keyUser, name), SavedUser(user))
		} else {
			changes.Delete(key(keyUser, name))
		}
	}
	clear(s.changedUsers)
}

func userOf(name string, saved *catalogpb.User) *auth.User {
	u := &auth.User{
		Name: name, Admin: saved.Admin, Logouts: saved.Logouts, CreatedAtMs: saved.CreatedAtMs, Revision: saved.Revision,
		Password: auth.Password{ID: auth.CredentialID(saved.PasswordId), Sealed: saved.SealedPassword, SetAtMs: saved.PasswordSetAtMs},
	}
	for _, g := range saved.Grants {
		on := auth.Resource{Kind: auth.Kind(g.Kind), VirtualHost: g.VirtualHost, Name: g.Name}
		u.Grants = append(u.Grants, auth.Grant{Actions: auth.Action(g.Actions), On: on})
	}
	for _, s := range saved.Scrams {
		u.Password.Scrams = append(u.Password.Scrams, auth.Scram{
			Mechanism: auth.Mechanism(s.Mechanism), Salt: s.Salt, Iterations: int(s.Iterations), StoredKey: s.StoredKey, ServerKey: s.ServerKey,
		})
	}
	for _, t := range saved.Tokens {
		u.Tokens = append(u.Tokens, auth.Token{ID: auth.CredentialID(t.Id), Note: t.Note, Hash: t.Hash, CreatedAtMs: t.CreatedAtMs, UntilMs: t.UntilMs})
	}
	return u
}

// SavedUser is a user as a command carries it.
func SavedUser(u *auth.User) *catalogpb.User {
	saved := &catalogpb.User{
		Admin: u.Admin, Logouts: u.Logouts, CreatedAtMs: u.CreatedAtMs, Revision: u.Revision,
		PasswordId: uint64(u.Password.ID), SealedPassword: u.Password.Sealed, PasswordSetAtMs: u.Password.SetAtMs,
	}
	for _, g := range u.Grants {
		saved.Grants = append(saved.Grants, &catalogpb.User_Grant{Actions: uint32(g.Actions), Kind: uint32(g.On.Kind), VirtualHost: g.On.VirtualHost, Name: g.On.Name})
	}
	for _, s := range u.Password.Scrams {
		saved.Scrams = append(saved.Scrams, &catalogpb.User_Scram{
			Mechanism: uint32(s.Mechanism), Salt: s.Salt, Iterations: uint32(s.Iterations), StoredKey: s.StoredKey, ServerKey: s.ServerKey,
		})
	}
	for _, t := range u.Tokens {
		saved.Tokens = append(saved.Tokens, &catalogpb.User_Token{Id: uint64(t.ID), Note: t.Note, Hash: t.Hash, CreatedAtMs: t.CreatedAtMs, UntilMs: t.UntilMs})
	}
	return saved
}

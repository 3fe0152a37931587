package auth

import (
	"fmt"
	"slices"
	"strings"
)

// Limits on one user.
const (
	MaxGrants    = 1000
	MaxTokens    = 100
	maxLogouts   = 64
	maxNameBytes = 128
)

// User is one who may log in. One that is stored is never modified: a change makes a new one.
type User struct {
	Name  string
	Admin bool
	// Grants are in the order of their resources, one for each.
	Grants   []Grant
	Password Password
	Tokens   []Token
	// Logouts has the UntilMs of console sessions that were ended early, ascending.
	Logouts     []int64
	CreatedAtMs int64
	// Revision differs after each change.
	Revision uint64
}

// CheckUserName allows what every protocol's login can carry, and a shell needs no quotes for.
func CheckUserName(name string) error {
	stranger := func(c rune) bool {
		return (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (c < '0' || c > '9') && !strings.ContainsRune("_-.@", c)
	}
	if name == "" || name[0] == '-' || len(name) > maxNameBytes || strings.ContainsFunc(name, stranger) {
		return fmt.Errorf("user name %.200q: use 1 to %d letters, digits and _ - . @ characters, and do not begin with -", name, maxNameBytes)
	}
	return nil
}

// Clone returns a copy that may be changed.
func (u *User) Clone() *User {
	c := *u
	c.Grants, c.Tokens, c.Logouts, c.Password.Scrams = slices.Clone(u.Grants), slices.Clone(u.Tokens), slices.Clone(u.Logouts), slices.Clone(u.Password.Scrams)
	return &c
}

// Actions returns all that the user may do to a resource.
func (u *User) Actions(on Resource) (actions Action) {
	if u.Admin {
		return See | Administer
	}
	for _, g := range u.Grants {
		if g.Matches(on) {
			actions |= g.Actions
		}
	}
	if u.watches() {
		if actions |= Watch; on.Kind == ClusterKind {
			actions |= Read
		}
	}
	return actions
}

// ActionsIn returns all that the user may do to anything in a virtual host.
func (u *User) ActionsIn(vhost string) Action {
	actions := u.Actions(Resource{})
	for _, g := range u.Grants {
		if g.On.Kind.InVirtualHost() && g.isIn(vhost) {
			actions |= g.Actions
		}
	}
	return actions
}

func (u *User) watches() bool {
	at, found := u.find(Cluster)
	return found && u.Grants[at].Actions&(Read|Manage) != 0
}

func (u *User) find(on Resource) (at int, found bool) {
	return slices.BinarySearchFunc(u.Grants, on, func(g Grant, on Resource) int { return g.On.Compare(on) })
}

// Grant adds actions.
func (u *User) Grant(g Grant) {
	if at, found := u.find(g.On); found {
		u.Grants[at].Actions |= g.Actions
	} else {
		u.Grants = slices.Insert(u.Grants, at, g)
	}
}

// Revoke takes actions from the grant with the same pattern, and reports whether that had any of them.
func (u *User) Revoke(g Grant) bool {
	at, found := u.find(g.On)
	if !found || u.Grants[at].Actions&g.Actions == 0 {
		return false
	}
	if u.Grants[at].Actions &^= g.Actions; u.Grants[at].Actions == 0 {
		u.Grants = slices.Delete(u.Grants, at, at+1)
	}
	return true
}

// Token returns nil if the user has none with that id.
func (u *User) Token(id CredentialID) *Token {
	if at := slices.IndexFunc(u.Tokens, func(t Token) bool { return t.ID == id }); at >= 0 {
		return &u.Tokens[at]
	}
	return nil
}

// Accepts reports whether a login of this user still holds, and until when; 0 is for ever.
func (u *User) Accepts(p Principal) (untilMs int64, holds bool) {
	if p.Credential == 0 || p.UntilMs != 0 && u.hasLoggedOut(p.UntilMs) {
		return 0, false
	} else if p.Credential == u.Password.ID {
		return p.UntilMs, true
	}
	token := u.Token(p.Credential)
	if token == nil {
		return 0, false
	} else if token.UntilMs == 0 || p.UntilMs != 0 && p.UntilMs < token.UntilMs {
		return p.UntilMs, true
	}
	return token.UntilMs, true
}

// LogOut ends the console session that would last until a time.
func (u *User) LogOut(untilMs int64) {
	if at, found := slices.BinarySearch(u.Logouts, untilMs); !found {
		u.Logouts = slices.Insert(u.Logouts, at, untilMs)
		u.Logouts = u.Logouts[max(len(u.Logouts)-maxLogouts, 0):]
	}
}

// hasLoggedOut counts in all sessions that are older than a full list, as they may have been on it.
func (u *User) hasLoggedOut(untilMs int64) bool {
	at, found := slices.BinarySearch(u.Logouts, untilMs)
	return found || at == 0 && len(u.Logouts) == maxLogouts
}

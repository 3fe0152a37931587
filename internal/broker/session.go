package broker

import (
	"cmp"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog"
)

// Session is the broker as one caller sees it. It is safe for concurrent use.
//
// Each of its calls checks the caller's rights as they are at that moment, and each list has only
// what the caller may see. Looking up what it may not see is refused, whether or not that exists.
type Session struct {
	b         *Broker
	principal auth.Principal
	open      bool // it may do everything
	standing  atomic.Pointer[standing]
	renewed   atomic.Pointer[auth.Principal] // the login that has taken the place of principal, if any
}

// standing is a session's rights under one version of the users.
type standing struct {
	users   *catalog.Users
	renewed *auth.Principal
	user    *auth.User // nil for nobody, and after the end of a login
	untilMs int64
	// known has actions in the low byte, under the id of a topic's first queue or of a group.
	// Ids are never reused, and names never change, so an entry cannot go stale.
	known [32]atomic.Uint64
}

// Session returns the calls that principal can make.
func (b *Broker) Session(principal auth.Principal) *Session {
	return &Session{b: b, principal: principal, open: !b.opts.RequireLogin || principal.IsItself()}
}

// RequiresLogin is false on a broker where anyone may do everything.
func (b *Broker) RequiresLogin() bool { return b.opts.RequireLogin }

// Principal is the caller.
func (s *Session) Principal() auth.Principal { return s.principal }

// Vouched returns a session that may do everything in the caller's name, for the steps of a call
// that has been checked as a whole.
func (s *Session) Vouched() *Session {
	if s.open {
		return s
	}
	return &Session{b: s.b, principal: s.principal, open: true}
}

func (s *Session) stands() *standing {
	now, users, renewed := s.standing.Load(), s.b.catalog.Users(), s.renewed.Load()
	if now != nil && now.users == users && now.renewed == renewed && (now.untilMs == 0 || now.untilMs > s.b.access.nowMs.Load()) {
		return now
	}
	now = &standing{users: users, renewed: renewed}
	if user := users.ByName[s.principal.User]; user != nil {
		if untilMs, holds := user.Accepts(*cmp.Or(renewed, &s.principal)); holds && (untilMs == 0 || untilMs > s.b.access.nowMs.Load()) {
			now.user, now.untilMs = user, untilMs
		}
	}
	s.standing.Store(now)
	return now
}

// LoggedIn returns a *DeniedError if the caller is nobody, or if its password, token or user has
// gone since it logged in. It takes a few nanoseconds.
func (s *Session) LoggedIn() error {
	if s.open || s.stands().user != nil {
		return nil
	}
	return &DeniedError{User: s.principal.User, NoLogin: true}
}

// DeniedError refuses a call for want of a grant, or of a login. It wraps ErrDenied.
type DeniedError struct {
	User     string
	Action   auth.Action // any of these would do
	Resource auth.Resource
	// NoLogin means that the caller is nobody, or that its login has ended.
	NoLogin bool
	// Unnamed means that the caller gave an id, and may not learn whose it is. Resource then has only a kind.
	Unnamed bool
}

func (e *DeniedError) Unwrap() error { return ErrDenied }

func (e *DeniedError) Error() string {
	switch {
	case e.NoLogin && e.User == "":
		return fmt.Sprintf("%s: log in first", ErrDenied)
	case e.NoLogin:
		return fmt.Sprintf("%s: the login of user %.200q has ended; log in again", ErrDenied, e.User)
	case e.Unnamed:
		return fmt.Sprintf("%s: user %q has no grant on the %s that the id belongs to", ErrDenied, e.User, e.Resource.Kind)
	case e.Action == auth.Administer:
		return fmt.Sprintf("%s: only an admin may do that, and user %q is none", ErrDenied, e.User)
	}
	verb := e.least()
	if e.Action&auth.Watch != 0 {
		verb = "see"
	}
	return fmt.Sprintf("%s: user %q may not %s %s; an admin can allow it with `%s`", ErrDenied, e.User, verb, e.Resource, e.Remedy())
}

func (e *DeniedError) least() string { return append(e.Action.Names(), "read")[0] }

// Remedy is the command that would allow the call, or "" if no grant would.
func (e *DeniedError) Remedy() string {
	if e.NoLogin || e.Unnamed || e.Action == auth.Administer {
		return ""
	}
	on, command := e.Resource, []string{"plaitmq user grant", e.User, e.least(), e.Resource.Kind.String()}
	if on.Kind.InVirtualHost() && on.VirtualHost != catalog.DefaultVirtualHost {
		command = append(command, "--vhost", shellWord(on.VirtualHost))
	}
	if on.Kind == auth.QueueKind && strings.HasPrefix(on.Name, generatedQueuePrefix) {
		on.Name = generatedQueuePrefix + auth.Any
	} else if strings.HasPrefix(on.Name, "-") {
		command = append(command, "--")
	}
	if on.Kind != auth.ClusterKind {
		command = append(command, shellWord(on.Name))
	}
	return strings.Join(command, " ")
}

// generatedQueuePrefix begins the names that AMQP's server chooses, and no client can.
const generatedQueuePrefix = "amq.gen-"

// shellWord keeps a client's text from doing anything in the shell of whoever pastes it.
func shellWord(text string) string {
	text = strings.Map(func(c rune) rune {
		if c < ' ' || c >= 0x7f && c < 0xa0 {
			return '?'
		}
		return c
	}, text[:min(len(text), 300)])
	special := func(c rune) bool {
		return (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (c < '0' || c > '9') && !strings.ContainsRune("_-./", c)
	}
	if text != "" && !strings.ContainsFunc(text, special) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

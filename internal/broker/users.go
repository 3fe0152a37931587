package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/catalog/catalogpb"
)

// What a call about users may not find.
var (
	ErrNoUser  = errors.New("no such user")
	ErrNoGrant = errors.New("no such grant")
	ErrNoToken = errors.New("no such token")
)

const methodSyncUsers = "SyncUsers"

// Users lists them by name, for an admin. Here and below, a user must not be modified.
func (s *Session) Users() ([]*auth.User, error) {
	if err := s.May(auth.Administer, auth.Cluster); err != nil {
		return nil, err
	}
	return slices.SortedFunc(maps.Values(s.b.catalog.Users().ByName), func(a, b *auth.User) int { return cmp.Compare(a.Name, b.Name) }), nil
}

// User describes one, to an admin or to itself.
func (s *Session) User(name string) (*auth.User, error) {
	if err := s.mayActFor(name); err != nil {
		return nil, err
	} else if user := s.b.catalog.Users().ByName[name]; user != nil {
		return user, nil
	}
	return nil, notFound(ErrNoUser, name)
}

func (s *Session) mayAdminister(string) error { return s.May(auth.Administer, auth.Cluster) }

func (s *Session) mayActFor(name string) error {
	if name == s.principal.User {
		return s.LoggedIn()
	}
	return s.May(auth.Administer, auth.Cluster)
}

// mayIssueFor keeps a token from making a credential that would outlast it.
func (s *Session) mayIssueFor(name string) error {
	if user := s.stands().user; user != nil && user.Password.ID == s.principal.Credential {
		return s.mayActFor(name)
	}
	return s.May(auth.Administer, auth.Cluster)
}

// UserSpec is a change to a user. What it leaves unset stays as it is.
type UserSpec struct {
	Name     string
	Password string
	Admin    *bool
	// Grants are added, or with ReplaceGrants take the place of all.
	Grants        []auth.Grant
	ReplaceGrants bool
	// These fail with ErrExists and ErrNoUser.
	OnlyIfAbsent, OnlyIfPresent bool
}

// PutUser creates or changes a user. A new password ends the logins that were made with the old one.
func (s *Session) PutUser(ctx context.Context, spec UserSpec) (*auth.User, error) {
	what, details := "user set", []any{"user", spec.Name, "new_password", spec.Password != ""}
	if spec.OnlyIfAbsent {
		what = "user created"
	}
	if spec.Admin != nil {
		details = append(details, "admin", *spec.Admin)
	}
	if spec.ReplaceGrants || len(spec.Grants) > 0 {
		details = append(details, "grants", describeGrants(spec.Grants))
	}
	return s.editUser(ctx, s.mayAdminister, spec.Name, s.b.applySpec(spec), what, details...)
}

func (b *Broker) applySpec(spec UserSpec) userEdit {
	password := sync.OnceValues(func() (auth.Password, error) { return b.newPassword(spec.Name, spec.Password) })
	return func(u *auth.User) (_ *auth.User, err error) {
		switch {
		case u != nil && spec.OnlyIfAbsent:
			return nil, fmt.Errorf("user %q: %w", spec.Name, ErrExists)
		case u == nil && spec.OnlyIfPresent:
			return nil, notFound(ErrNoUser, spec.Name)
		case u == nil:
			u = &auth.User{Name: spec.Name}
		}
		if spec.Admin != nil {
			u.Admin = *spec.Admin
		}
		if spec.ReplaceGrants {
			u.Grants = nil
		}
		if err = addGrants(u, spec.Grants); err == nil && spec.Password != "" {
			u.Password, err = password()
		}
		return u, err
	}
}

// DeleteUser also ends its logins.
func (s *Session) DeleteUser(ctx context.Context, name string) error {
	_, err := s.editUser(ctx, s.mayAdminister, name, func(u *auth.User) (*auth.User, error) {
		if u == nil {
			return nil, notFound(ErrNoUser, name)
		}
		return nil, nil
	}, "user deleted", "user", name)
	return err
}

// Grant adds to what a user may do.
func (s *Session) Grant(ctx context.Context, name string, grants ...auth.Grant) (*auth.User, error) {
	edit := existing(func(u *auth.User) error { return addGrants(u, grants) })
	return s.editUser(ctx, s.mayAdminister, name, edit, "granted", "user", name, "grants", describeGrants(grants))
}

// Revoke takes actions from the grants that have the same patterns. It fails with ErrNoGrant, and
// changes nothing, if any of them would take nothing away.
func (s *Session) Revoke(ctx context.Context, name string, grants ...auth.Grant) (*auth.User, error) {
	edit := existing(func(u *auth.User) error {
		before := u.Clone()
		for _, g := range grants {
			if err := g.Check(); err != nil {
				return invalid(err)
			} else if !u.Revoke(g) && !before.Clone().Revoke(g) {
				return fmt.Errorf("%w: user %q has no %s; give a pattern as `plaitmq user get %s` shows it", ErrNoGrant, name, g, name)
			}
		}
		return nil
	})
	return s.editUser(ctx, s.mayAdminister, name, edit, "revoked", "user", name, "grants", describeGrants(grants))
}

func addGrants(u *auth.User, grants []auth.Grant) error {
	for _, g := range grants {
		if err := g.Check(); err != nil {
			return invalid(err)
		} else if group, is := groupOfTopic(g.On.Name); is && g.On.Kind == auth.TopicKind {
			return fmt.Errorf("%w grant on topic %q: a group's own topics follow the group; grant it on group %q", ErrInvalid, g.On.Name, group)
		} else if IsQueueTopic(g.On.Name) && g.On.Kind == auth.TopicKind {
			return fmt.Errorf("%w grant on topic %q: the topic of an AMQP queue follows the queue; grant it on that", ErrInvalid, g.On.Name)
		} else if u.Grant(g); len(u.Grants) > auth.MaxGrants {
			return fmt.Errorf("%w: a user has at most %d grants; use prefixes", ErrRefused, auth.MaxGrants)
		}
	}
	return nil
}

func describeGrants(grants []auth.Grant) string {
	var texts []string
	for _, g := range grants[:min(len(grants), 20)] {
		texts = append(texts, g.String())
	}
	return strings.Join(texts, "; ")
}

func invalid(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w %w", ErrInvalid, err)
}

// userEdit is given a copy, or nil if there is no such user, and returns nil to delete it. It may run several times.
type userEdit func(*auth.User) (*auth.User, error)

func existing(edit func(*auth.User) error) userEdit {
	return func(u *auth.User) (*auth.User, error) {
		if u == nil {
			return nil, ErrNoUser
		}
		return u, edit(u)
	}
}

// editUser is changeUser for a caller. It returns once the audit log has the change.
func (s *Session) editUser(ctx context.Context, may func(name string) error, name string, edit userEdit, what string, details ...any) (user *auth.User, err error) {
	if err = may(name); err == nil {
		user, err = s.b.changeUser(ctx, name, func(u *auth.User) (*auth.User, error) {
			// Only now is this node known to be current. A caller that has been revoked must not let itself in again.
			if err := may(name); err != nil {
				return nil, err
			}
			return edit(u)
		})
	}
	if s.record(true, err, what, details); err == nil {
		_ = s.b.flushAudit(ctx) // the change stands, and its entry is tried again
	}
	return user, err
}

// changeUser returns once every node that answers goes by the outcome.
func (b *Broker) changeUser(ctx context.Context, name string, edit userEdit) (*auth.User, error) {
	if err := auth.CheckUserName(name); err != nil {
		return nil, invalid(err)
	}
	for { // each repeat means that another change was made, and ctx ends it
		if err := b.cluster.Sync(ctx); err != nil {
			return nil, err
		}
		command, user := &catalogpb.PutUser{Name: name}, b.catalog.Users().ByName[name]
		if user != nil {
			command.OnlyIfRevision, user = user.Revision, user.Clone()
		}
		user, err := edit(user)
		switch {
		case err == ErrNoUser: //nolint:errorlint // the bare one lacks the name
			return nil, notFound(ErrNoUser, name)
		case err != nil:
			return nil, err
		case user != nil:
			user.Revision, user.CreatedAtMs = rand.Uint64()|1, cmp.Or(user.CreatedAtMs, b.cluster.Now().UnixMilli())
			command.User = catalog.SavedUser(user)
		}
		switch err = b.cluster.ChangeCatalog(ctx, &catalogpb.Command{Kind: &catalogpb.Command_PutUser{PutUser: command}}); {
		case err == nil:
			b.spreadUsers(ctx)
			return user, nil
		case errors.Is(err, catalog.ErrLastAdmin), errors.Is(err, catalog.ErrTooManyUsers):
			return nil, fmt.Errorf("%w: %w", ErrRefused, err)
		case !errors.Is(err, catalog.ErrUserChanged):
			return nil, err
		}
	}
}

func (b *Broker) spreadUsers(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	b.forgetMemos()
	var calls sync.WaitGroup
	for _, node := range b.cluster.Peers() {
		calls.Go(func() { _ = b.cluster.Call(ctx, node, methodSyncUsers, struct{}{}, &struct{}{}) }) // the log brings it anyway
	}
	calls.Wait()
}

func (b *Broker) serveSyncUsers(ctx context.Context, nothing *struct{}) *struct{} {
	_ = b.cluster.Sync(ctx) // the caller could do nothing about it
	b.forgetMemos()
	return nothing
}

// forgetMemos drops those of passwords that are gone.
func (b *Broker) forgetMemos() {
	memos := &b.access.logins.memos
	for name, known := range memos.Range {
		if b.userNamed(name.(string)).Password.ID != known.(*memo).of {
			memos.Delete(name)
		}
	}
}

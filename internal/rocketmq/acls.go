package rocketmq

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
)

const subjectPrefix = "User:"

// aclInfo is a user's grants, as RocketMQ has them.
type aclInfo struct {
	Subject  string      `json:"subject"`
	Policies []aclPolicy `json:"policies"`
}

type aclPolicy struct {
	// Type only ranks policies against those that deny.
	Type    string     `json:"policyType"`
	Entries []aclEntry `json:"entries"`
}

func subjectOf(r *request) (user string, _ error) {
	subject := r.text("subject")
	if r.err != nil {
		return "", r.err
	} else if kind, user, _ := strings.Cut(subject, ":"); strings.EqualFold(kind+":", subjectPrefix) {
		return user, nil
	}
	return "", fmt.Errorf("%w: the subject is %.200q; give %sNAME", errBadRequest, subject, subjectPrefix)
}

// putACL replaces what a user may do to each resource that it names. It changes nothing if any entry cannot be expressed.
func (c *conn) putACL(ctx context.Context, r *request) (response, error) {
	name, err := subjectOf(r)
	if err != nil {
		return response{}, err
	}
	var info aclInfo
	if err := r.decodeBody(&info); err != nil {
		return response{}, err
	}
	wanted := map[auth.Resource]auth.Action{}
	var grants []auth.Grant
	for _, policy := range info.Policies {
		for _, entry := range policy.Entries {
			some, err := entry.grants()
			if err != nil {
				return response{}, fmt.Errorf("nothing was changed, because of %.300q: %w", entry.Resource, err)
			}
			for _, g := range some {
				if wanted[g.On] |= g.Actions; g.Actions != 0 {
					grants = append(grants, g)
				}
			}
		}
	}
	if len(grants) == 0 {
		return response{}, fmt.Errorf("%w: the ACL has no entry", errBadRequest)
	}
	user, err := c.session.Grant(ctx, name, grants...)
	if err != nil {
		return response{}, err
	}
	return response{}, c.revoke(ctx, user, func(on auth.Resource) auth.Action {
		if kept, named := wanted[on]; named {
			return kept
		}
		return auth.All
	})
}

// revoke takes away all but what is kept.
func (c *conn) revoke(ctx context.Context, user *auth.User, kept func(auth.Resource) auth.Action) (err error) {
	var surplus []auth.Grant
	for _, g := range user.Grants {
		if g.Actions &^= kept(g.On); g.Actions != 0 {
			surplus = append(surplus, g)
		}
	}
	if len(surplus) > 0 {
		_, err = c.session.Revoke(ctx, user.Name, surplus...)
	}
	return err
}

func (c *conn) deleteACL(ctx context.Context, r *request) (response, error) {
	name, err := subjectOf(r)
	if err != nil {
		return response{}, err
	} else if err := c.mayAdminister(); err != nil {
		return response{}, c.session.Audited(err, "revoked", "user", name)
	}
	var only []auth.Resource
	if resource := r.fields["resource"]; resource != "" {
		if only, err = parseResource(resource); err != nil {
			return response{}, err
		}
	}
	// What a node that is behind does not know of, it would leave in place.
	if err := c.session.Sync(ctx); err != nil {
		return response{}, err
	}
	user, err := c.session.User(name)
	if err != nil {
		return response{}, err
	}
	return response{}, c.revoke(ctx, user, func(on auth.Resource) auth.Action {
		if only == nil || slices.Contains(only, on) {
			return 0
		}
		return auth.All
	})
}

// describeACL has the entries whose resources contain a text, and is nil if there are none.
func describeACL(user *auth.User, resource string) *aclInfo {
	var entries []aclEntry
	for _, g := range user.Grants {
		if entry := describeGrant(g); strings.Contains(entry.Resource, resource) {
			entries = append(entries, entry)
		}
	}
	if entries == nil {
		return nil
	}
	return &aclInfo{subjectPrefix + user.Name, []aclPolicy{{"Custom", entries}}}
}

// getACL has no body for a user without grants, as on RocketMQ.
func (c *conn) getACL(_ context.Context, r *request) (response, error) {
	name, err := subjectOf(r)
	if err != nil {
		return response{}, err
	}
	user, err := c.session.User(name)
	if errors.Is(err, broker.ErrNoUser) || err == nil && len(user.Grants) == 0 {
		return response{}, nil
	} else if err != nil {
		return response{}, err
	}
	return jsonResponse(describeACL(user, ""))
}

func (c *conn) listACLs(_ context.Context, r *request) (response, error) {
	users, err := c.session.Users()
	if err != nil {
		return response{}, err
	}
	infos := []*aclInfo{}
	for _, user := range users {
		if info := describeACL(user, r.fields["resourceFilter"]); info != nil && strings.Contains(info.Subject, r.fields["subjectFilter"]) {
			infos = append(infos, info)
		}
	}
	return jsonResponse(infos)
}

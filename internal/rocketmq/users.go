package rocketmq

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
)

// Tools make each change on every broker in turn, so a repeat of one succeeds.

const superUser, normalUser = "Super", "Normal"

// userInfo never has a password in a reply.
type userInfo struct {
	Name     string `json:"username"`
	Password string `json:"password,omitempty"`
	Type     string `json:"userType"`
	Status   string `json:"userStatus"`
}

func describeUser(user *auth.User) userInfo {
	info := userInfo{Name: user.Name, Type: normalUser, Status: "enable"}
	if user.Admin {
		info.Type = superUser
	}
	return info
}

func parseUser(r *request) (spec broker.UserSpec, _ error) {
	var info userInfo
	if spec.Name = r.text("username"); r.err != nil {
		return spec, r.err
	} else if r.decodeBody(&info) != nil { // the decoder's error could quote the password
		return spec, fmt.Errorf("%w: the body is not the JSON of a user", errBadRequest)
	}
	switch spec.Password = info.Password; {
	case info.Status != "" && !strings.EqualFold(info.Status, "enable"):
		return spec, fmt.Errorf("%w: the status %.50q; to shut a user out, give it a new password or delete it", errUnsupported, info.Status)
	case strings.EqualFold(info.Type, superUser), strings.EqualFold(info.Type, normalUser):
		spec.Admin = new(strings.EqualFold(info.Type, superUser))
	case info.Type != "":
		return spec, fmt.Errorf("%w: the user type is %.50q; give %s or %s", errBadRequest, info.Type, superUser, normalUser)
	}
	return spec, nil
}

func (c *conn) createUser(ctx context.Context, r *request) (response, error) {
	spec, err := parseUser(r)
	if err != nil {
		return response{}, err
	} else if spec.Password == "" {
		return response{}, fmt.Errorf("%w: a new user needs a password", errBadRequest)
	}
	if c.mayAdminister() == nil {
		if user, err := c.session.User(spec.Name); err == nil && isAsCreated(user, spec) {
			return response{}, nil
		}
	}
	spec.OnlyIfAbsent = true
	_, err = c.session.PutUser(ctx, spec)
	return response{}, err
}

func isAsCreated(user *auth.User, spec broker.UserSpec) bool {
	stored, found := user.Password.Scram(auth.ScramSHA256)
	return found && user.Password.Sealed != nil && user.Admin == (spec.Admin != nil && *spec.Admin) && stored.Matches(spec.Password)
}

func (c *conn) updateUser(ctx context.Context, r *request) (response, error) {
	spec, err := parseUser(r)
	if err == nil {
		spec.OnlyIfPresent = true
		_, err = c.session.PutUser(ctx, spec)
	}
	return response{}, err
}

func (c *conn) deleteUser(ctx context.Context, r *request) (response, error) {
	name := r.text("username")
	if r.err != nil {
		return response{}, r.err
	} else if err := c.session.DeleteUser(ctx, name); !errors.Is(err, broker.ErrNoUser) {
		return response{}, err
	}
	return response{}, nil
}

// getUser has no body for a user that does not exist, which is how copyUser knows to create it.
func (c *conn) getUser(_ context.Context, r *request) (response, error) {
	name := r.text("username")
	if r.err != nil {
		return response{}, r.err
	}
	user, err := c.session.User(name)
	if errors.Is(err, broker.ErrNoUser) {
		return response{}, nil
	} else if err != nil {
		return response{}, err
	}
	return jsonResponse(describeUser(user))
}

func (c *conn) listUsers(_ context.Context, r *request) (response, error) {
	users, err := c.session.Users()
	if err != nil {
		return response{}, err
	}
	infos := []userInfo{}
	for _, user := range users {
		if strings.Contains(user.Name, r.fields["filter"]) {
			infos = append(infos, describeUser(user))
		}
	}
	return jsonResponse(infos)
}

func (c *conn) mayAdminister() error { return c.session.May(auth.Administer, auth.Cluster) }

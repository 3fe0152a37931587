package kafka

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
)

func (c *conn) describeUserSCRAMCredentials(ctx context.Context, request *kmsg.DescribeUserSCRAMCredentialsRequest) *kmsg.DescribeUserSCRAMCredentialsResponse {
	var users []*auth.User
	err := c.mayAdminister("")
	if err == nil {
		err = c.session.Sync(ctx)
	}
	if err == nil {
		users, err = c.session.Users()
	}
	response := &kmsg.DescribeUserSCRAMCredentialsResponse{ErrorCode: userCodes.of(err), ErrorMessage: messageOf(err)}
	if err != nil {
		return response
	}
	var names []string
	scrams, asked := map[string][]auth.Scram{}, map[string]int{}
	for _, user := range users {
		if scrams[user.Name] = user.Password.Scrams; len(request.Users) == 0 && len(user.Password.Scrams) > 0 {
			names = append(names, user.Name)
		}
	}
	for _, user := range request.Users {
		names, asked[user.Name] = append(names, user.Name), asked[user.Name]+1
	}
	for _, name := range distinct(names) {
		result := kmsg.DescribeUserSCRAMCredentialsResponseResult{User: name}
		switch {
		case asked[name] > 1:
			result.ErrorCode, result.ErrorMessage = kerr.DuplicateResource.Code, messageOf(errNamedTwice)
		case len(scrams[name]) == 0:
			result.ErrorCode, result.ErrorMessage = kerr.ResourceNotFound.Code, new("there is no such user, or it has no password")
		default:
			for _, s := range scrams[name] {
				result.CredentialInfos = append(result.CredentialInfos,
					kmsg.DescribeUserSCRAMCredentialsResponseResultCredentialInfo{Mechanism: int8(s.Mechanism), Iterations: int32(s.Iterations)})
			}
		}
		response.Results = append(response.Results, result)
	}
	return response
}

// scramChange is what one request asks of one user.
type scramChange struct {
	user    string
	set     []auth.Scram
	deleted []auth.Mechanism
	named   []auth.Mechanism
	refusal error
}

func (s *scramChange) name(number int8) auth.Mechanism {
	m := auth.Mechanism(number)
	switch err := auth.CheckUserName(s.user); {
	case err != nil:
		s.refusal = explained(kerr.UnacceptableCredential, "%v", err)
	case !slices.Contains(auth.Mechanisms[:], m):
		s.refusal = explained(kerr.UnsupportedSaslMechanism, "use SCRAM-SHA-256 or SCRAM-SHA-512")
	case slices.Contains(s.named, m):
		s.refusal = explained(kerr.DuplicateResource, "the request changes the user's %s twice", m)
	default:
		s.named = append(s.named, m)
	}
	return m
}

func scramChangesOf(request *kmsg.AlterUserSCRAMCredentialsRequest) (changes []*scramChange) {
	byUser := map[string]*scramChange{}
	changeOf := func(user string) *scramChange {
		if byUser[user] == nil {
			byUser[user] = &scramChange{user: user}
			changes = append(changes, byUser[user])
		}
		return byUser[user]
	}
	for _, deletion := range request.Deletions {
		change := changeOf(deletion.Name)
		change.deleted = append(change.deleted, change.name(deletion.Mechanism))
	}
	for _, given := range request.Upsertions {
		change := changeOf(given.Name)
		m := change.name(given.Mechanism)
		if change.refusal != nil {
			continue
		}
		scram := auth.NewScram(m, given.Salt, int(given.Iterations), given.SaltedPassword)
		if err := scram.Check(); err != nil {
			change.refusal = explained(kerr.UnacceptableCredential, "%v", err)
		} else if len(given.SaltedPassword) != len(scram.StoredKey) {
			change.refusal = explained(kerr.UnacceptableCredential, "a salted password for %s has %d bytes", m, len(scram.StoredKey))
		}
		change.set = append(change.set, scram)
	}
	return changes
}

// apply sets before it deletes, so that the user has a password throughout.
func (s *scramChange) apply(ctx context.Context, session *broker.Session) error {
	if s.refusal != nil {
		return s.refusal
	}
	before, _ := session.User(s.user) // nil if there is none
	for _, m := range s.deleted {
		if before == nil || !slices.ContainsFunc(before.Password.Scrams, func(s auth.Scram) bool { return s.Mechanism == m }) {
			return explained(kerr.ResourceNotFound, "the user has no password for %s", m)
		}
	}
	for _, scram := range s.set {
		if err := session.SetScram(ctx, s.user, scram); err != nil {
			return err
		}
	}
	for _, m := range s.deleted {
		// The first change took both hashes of a password that was given as text.
		if err := session.DeleteScram(ctx, s.user, m); err != nil && !errors.Is(err, broker.ErrNoUser) {
			return err
		}
	}
	return nil
}

func (c *conn) alterUserSCRAMCredentials(ctx context.Context, request *kmsg.AlterUserSCRAMCredentialsRequest) *kmsg.AlterUserSCRAMCredentialsResponse {
	err := c.mayAdminister("password hash set")
	if err == nil {
		err = c.session.Sync(ctx)
	}
	response, changes := kmsg.NewPtrAlterUserSCRAMCredentialsResponse(), scramChangesOf(request)
	for at, outcome := range changeEach(changes, func(s *scramChange) string { return s.user }, func(at int) error {
		if err != nil {
			return err
		}
		return changes[at].apply(ctx, c.session.Vouched()) // an admin's change of its own password ends its login
	}) {
		response.Results = append(response.Results, kmsg.AlterUserSCRAMCredentialsResponseResult{
			User: changes[at].user, ErrorCode: userCodes.of(outcome), ErrorMessage: messageOf(outcome),
		})
	}
	return response
}

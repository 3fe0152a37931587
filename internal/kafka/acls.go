package kafka

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
)

const (
	// maxACLItems bounds the creations or filters of one request, as each filter is tried on every grant.
	maxACLItems = 10_000
	// maxMatchedACLs bounds an answer.
	maxMatchedACLs = 1 << 18
)

var (
	// Tools tell from this that there is no point in showing ACLs.
	errNoACLs      = explained(kerr.SecurityDisabled, "every client may do everything; start plaitmq with --auth on")
	errTooManyACLs = explained(kerr.InvalidRequest, "a request can have %d ACLs or filters, and match %d ACLs", maxACLItems, maxMatchedACLs)
)

var userCodes = slices.Concat(errorCodes{{broker.ErrRefused, kerr.PolicyViolation}, {broker.ErrNoUser, kerr.ResourceNotFound}}, configCodes)

// usersForACLs is for admins alone. change is what the audit log calls a refused request, if that would change anything.
func (c *conn) usersForACLs(ctx context.Context, items int, change string) ([]*auth.User, error) {
	if !c.server.broker.RequiresLogin() {
		return nil, errNoACLs
	} else if err := c.mayAdminister(change); err != nil {
		return nil, err
	} else if items > maxACLItems {
		return nil, errTooManyACLs
	} else if err := c.session.Sync(ctx); err != nil {
		return nil, err
	}
	return c.session.Users()
}

// findACLs finds up to room of them.
func findACLs(ctx context.Context, f aclFilter, users []*auth.User, room int) (matched []acl, _ error) {
	if err := cmp.Or(ctx.Err(), checkFilter(f)); err != nil {
		return nil, err
	}
	for _, user := range users {
		if matched = append(matched, matchingACLs(f, user)...); len(matched) > room {
			return nil, errTooManyACLs
		}
	}
	return matched, nil
}

// literalBefore1 is for version 0, which knows no other pattern.
func (c *conn) literalBefore1(pattern kmsg.ACLResourcePatternType) kmsg.ACLResourcePatternType {
	if c.header.version == 0 {
		return kmsg.ACLResourcePatternTypeLiteral
	}
	return pattern
}

func (c *conn) describeACLs(ctx context.Context, request *kmsg.DescribeACLsRequest) *kmsg.DescribeACLsResponse {
	var matched []acl
	users, err := c.usersForACLs(ctx, 1, "")
	if err == nil {
		matched, err = findACLs(ctx, aclFilter{
			ResourceType: request.ResourceType, ResourceName: request.ResourceName, ResourcePatternType: c.literalBefore1(request.ResourcePatternType),
			Principal: request.Principal, Host: request.Host, Operation: request.Operation, PermissionType: request.PermissionType,
		}, users, maxMatchedACLs)
	}
	response := &kmsg.DescribeACLsResponse{ErrorCode: userCodes.of(err), ErrorMessage: messageOf(err)}
	slices.SortStableFunc(matched, func(a, b acl) int { return a.on.Compare(b.on) })
	for i, a := range matched {
		if i == 0 || a.on != matched[i-1].on {
			name, pattern := a.pattern()
			response.Resources = append(response.Resources, kmsg.DescribeACLsResponseResource{ResourceType: a.aclType.code, ResourceName: name, ResourcePatternType: pattern})
		}
		last := &response.Resources[len(response.Resources)-1]
		last.ACLs = append(last.ACLs, kmsg.DescribeACLsResponseResourceACL{
			Principal: userPrincipal + a.user, Host: anyHost, Operation: a.operation.code, PermissionType: kmsg.ACLPermissionTypeAllow,
		})
	}
	return response
}

// createACLs changes nothing if it cannot express one of them: an ALLOW without the DENY that
// came with it would let in those who were to be kept out.
func (c *conn) createACLs(ctx context.Context, request *kmsg.CreateACLsRequest) *kmsg.CreateACLsResponse {
	var failures map[string]error
	outcomes := make([]error, len(request.Creations))
	users, err := c.usersForACLs(ctx, len(outcomes), "granted")
	if err == nil {
		for i := range request.Creations {
			request.Creations[i].ResourcePatternType = c.literalBefore1(request.Creations[i].ResourcePatternType)
		}
		grants := planGrants(request.Creations, users, outcomes)
		if refusal := cmp.Or(outcomes...); refusal != nil {
			err = explained(kerr.InvalidRequest, "nothing was granted, because of another ACL of the request: %v", refusal)
		} else {
			failures = grants.apply(func(name string, grants []auth.Grant) error {
				_, err := c.session.Grant(ctx, name, grants...)
				if errors.Is(err, broker.ErrNoUser) { // on Kafka the ACLs may come before the password
					_, err = c.session.PutUser(ctx, broker.UserSpec{Name: name, Grants: grants})
				}
				return err
			})
		}
	}
	response := kmsg.NewPtrCreateACLsResponse()
	for i, wanted := range request.Creations {
		outcome := cmp.Or(outcomes[i], err, failures[wanted.Principal])
		response.Results = append(response.Results, kmsg.CreateACLsResponseResult{ErrorCode: userCodes.of(outcome), ErrorMessage: messageOf(outcome)})
	}
	return response
}

// planGrants returns what each user is to be given, and puts refusals in outcomes.
func planGrants(creations []kmsg.CreateACLsRequestCreation, users []*auth.User, outcomes []error) grantChanges {
	acls, given, had := make([]acl, len(creations)), grantChanges{}, map[string]*auth.User{}
	for _, user := range users {
		had[user.Name] = user
	}
	for i, wanted := range creations {
		if acls[i], outcomes[i] = aclOf(wanted); outcomes[i] == nil {
			given.add(acls[i], acls[i].gives)
		}
	}
	for i, a := range acls {
		if outcomes[i] == nil && a.gives == 0 && given[a.user][a.on]&a.comesWith == 0 && !a.isHeldBy(had[a.user]) {
			outcomes[i] = a.errOnlyWithOthers("grant")
		}
	}
	return given
}

// grantChanges has actions to give or to take, by user and pattern.
type grantChanges map[string]map[auth.Resource]auth.Action

func (g grantChanges) add(a acl, actions auth.Action) {
	if actions == 0 {
		return
	} else if g[a.user] == nil {
		g[a.user] = map[auth.Resource]auth.Action{}
	}
	g[a.user][a.on] |= actions
}

// apply makes one change to each user, and returns the outcomes by principal.
func (g grantChanges) apply(change func(user string, grants []auth.Grant) error) map[string]error {
	users, outcomes := slices.Collect(maps.Keys(g)), map[string]error{}
	for at, err := range changeEach(users, func(user string) string { return user }, func(at int) error {
		var grants []auth.Grant
		for _, on := range slices.SortedFunc(maps.Keys(g[users[at]]), auth.Resource.Compare) {
			grants = append(grants, auth.Grant{Actions: g[users[at]][on], On: on})
		}
		return change(users[at], grants)
	}) {
		outcomes[userPrincipal+users[at]] = err
	}
	return outcomes
}

func (c *conn) deleteACLs(ctx context.Context, request *kmsg.DeleteACLsRequest) *kmsg.DeleteACLsResponse {
	users, err := c.usersForACLs(ctx, len(request.Filters), "revoked")
	response := &kmsg.DeleteACLsResponse{Results: make([]kmsg.DeleteACLsResponseResult, len(request.Filters))}
	matches, taken, room := make([][]acl, len(request.Filters)), grantChanges{}, maxMatchedACLs
	for i, f := range request.Filters {
		failure := err
		if f.ResourcePatternType = c.literalBefore1(f.ResourcePatternType); err == nil {
			matches[i], failure = findACLs(ctx, f, users, room)
		}
		response.Results[i].ErrorCode, response.Results[i].ErrorMessage, room = userCodes.of(failure), messageOf(failure), room-len(matches[i])
		for _, a := range matches[i] {
			if f.Operation == kmsg.ACLOperationAny { // also the actions that Kafka has no word for
				taken.add(a, a.held)
			} else {
				taken.add(a, a.held&a.gives)
			}
		}
	}
	failures := taken.apply(func(name string, grants []auth.Grant) error {
		_, err := c.session.Revoke(ctx, name, grants...)
		return err
	})
	for i, matched := range matches {
		for _, a := range matched {
			gone, failure := taken[a.user][a.on], failures[userPrincipal+a.user]
			if stays := a.held&^gone&a.comesWith != 0; stays && gone != 0 {
				continue // as DESCRIBE does when a producer is a consumer too
			} else if stays {
				failure = a.errOnlyWithOthers("take away")
			}
			name, pattern := a.pattern()
			response.Results[i].MatchingACLs = append(response.Results[i].MatchingACLs, kmsg.DeleteACLsResponseResultMatchingACL{
				ErrorCode: userCodes.of(failure), ErrorMessage: messageOf(failure), ResourceType: a.aclType.code, ResourceName: name, ResourcePatternType: pattern,
				Principal: userPrincipal + a.user, Host: anyHost, Operation: a.operation.code, PermissionType: kmsg.ACLPermissionTypeAllow,
			})
		}
	}
	return response
}

package kafka

import (
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/plaitmq/plaitmq/internal/auth"
)

// operation is one of Kafka's, in terms of our actions.
type operation struct {
	code kmsg.ACLOperation
	// gives is the action that an ACL with it grants. It is 0 if that would grant far more than it says.
	gives auth.Action
	// comesWith has the actions, any of which allows it.
	comesWith auth.Action
}

// aclType is a kind of resource that both models have.
type aclType struct {
	code       kmsg.ACLResourceType
	kind       auth.Kind
	operations []operation
}

var (
	topicACLs = aclType{kmsg.ACLResourceTypeTopic, auth.TopicKind, []operation{
		{kmsg.ACLOperationRead, auth.Read, auth.Read},
		{kmsg.ACLOperationWrite, auth.Write, auth.Write},
		{kmsg.ACLOperationCreate, 0, auth.Write | auth.Manage},
		{kmsg.ACLOperationDelete, auth.Manage, auth.Manage},
		{kmsg.ACLOperationAlter, auth.Manage, auth.Manage},
		{kmsg.ACLOperationDescribe, 0, auth.See},
		{kmsg.ACLOperationDescribeConfigs, 0, auth.See},
		{kmsg.ACLOperationAlterConfigs, auth.Manage, auth.Manage},
	}}
	groupACLs = aclType{kmsg.ACLResourceTypeGroup, auth.GroupKind, []operation{
		{kmsg.ACLOperationRead, auth.Read, auth.Read},
		{kmsg.ACLOperationDelete, auth.Manage, auth.Manage},
		{kmsg.ACLOperationDescribe, 0, auth.See},
		{kmsg.ACLOperationDescribeConfigs, 0, auth.See},
		{kmsg.ACLOperationAlterConfigs, auth.Manage, auth.Manage},
	}}
	transactionACLs = aclType{kmsg.ACLResourceTypeTransactionalId, auth.TransactionKind, []operation{
		{kmsg.ACLOperationWrite, auth.Write, auth.Write},
		{kmsg.ACLOperationDescribe, 0, auth.See},
	}}
	clusterACLs = aclType{kmsg.ACLResourceTypeCluster, auth.ClusterKind, []operation{
		{kmsg.ACLOperationAlter, auth.Manage, auth.Manage},
		{kmsg.ACLOperationDescribe, auth.Read, auth.See},
		{kmsg.ACLOperationDescribeConfigs, auth.Read, auth.See},
		{kmsg.ACLOperationAlterConfigs, 0, auth.Manage},
	}}

	aclTypes = []*aclType{&topicACLs, &groupACLs, &transactionACLs, &clusterACLs}
)

const (
	clusterName   = "kafka-cluster"
	userPrincipal = "User:"
	anyHost       = "*"
)

func (t *aclType) find(code kmsg.ACLOperation) (_ operation, found bool) {
	if code == kmsg.ACLOperationAll {
		return operation{code, auth.All, 0}, true
	} else if at := slices.IndexFunc(t.operations, func(o operation) bool { return o.code == code }); at >= 0 {
		return t.operations[at], true
	}
	return operation{}, false
}

// acl is one operation of a user's grant.
type acl struct {
	user string
	on   auth.Resource
	held auth.Action // all of that grant, if it exists
	*aclType
	operation
}

// pattern is the resource as Kafka writes it.
func (a acl) pattern() (string, kmsg.ACLResourcePatternType) {
	if a.on == auth.Cluster {
		return clusterName, kmsg.ACLResourcePatternTypeLiteral
	} else if prefix, open := strings.CutSuffix(a.on.Name, auth.Any); open && prefix != "" {
		return prefix, kmsg.ACLResourcePatternTypePrefixed
	}
	return a.on.Name, kmsg.ACLResourcePatternTypeLiteral
}

// aclOf refuses what no grant can say.
func aclOf(wanted kmsg.CreateACLsRequestCreation) (a acl, _ error) {
	invalid := func(format string, args ...any) (acl, error) {
		return a, explained(kerr.InvalidRequest, format, args...)
	}
	name, prefixed := wanted.ResourceName, wanted.ResourcePatternType == kmsg.ACLResourcePatternTypePrefixed
	user, isUser := strings.CutPrefix(wanted.Principal, userPrincipal)
	at := slices.IndexFunc(aclTypes, func(t *aclType) bool { return t.code == wanted.ResourceType })
	switch {
	case wanted.PermissionType != kmsg.ACLPermissionTypeAllow:
		return invalid("plaitmq has no DENY rules: all that is not allowed is denied")
	case wanted.Host != anyHost:
		return invalid("plaitmq has no rules for hosts; leave the host at *")
	case !isUser || auth.CheckUserName(user) != nil:
		return invalid("principal %.200q: give User: and one user's name, of letters, digits and _ - . @ characters", wanted.Principal)
	case at < 0:
		return invalid("plaitmq has grants on topics, groups, transactional ids and the cluster, and none on %s", wanted.ResourceType)
	case !prefixed && wanted.ResourcePatternType != kmsg.ACLResourcePatternTypeLiteral:
		return invalid("the pattern type must be LITERAL or PREFIXED")
	case name == "" || strings.Contains(name, auth.Any) && (prefixed || name != auth.Any):
		return invalid("resource %.300q: give a name or a prefix without *, or the literal * for all", name)
	case aclTypes[at] == &clusterACLs && (prefixed || name != clusterName):
		return invalid("the cluster's name is %s", clusterName)
	}
	a = acl{user: user, on: auth.Resource{Kind: aclTypes[at].kind, Name: name}, aclType: aclTypes[at]}
	if a.aclType == &clusterACLs {
		a.on = auth.Cluster
	} else if prefixed {
		a.on.Name += auth.Any
	}
	var known bool
	if a.operation, known = a.find(wanted.Operation); !known && (a.on != auth.Cluster || wanted.Operation != kmsg.ACLOperationIdempotentWrite) {
		return invalid("no grant on a %s stands for %s", a.kind, wanted.Operation)
	}
	return a, nil
}

// isHeldBy reports whether a user may do the operation to all that the pattern matches.
// The zero operation is IDEMPOTENT_WRITE, which everyone may.
func (a acl) isHeldBy(user *auth.User) bool {
	return a.operation == operation{} || user != nil && user.Actions(a.on)&a.comesWith != 0
}

// errOnlyWithOthers is for an operation that is no action of its own.
func (a acl) errOnlyWithOthers(verb string) error {
	var others []string
	for _, o := range a.operations {
		if o.gives&a.comesWith != 0 {
			others = append(others, o.code.String())
		}
	}
	return explained(kerr.InvalidRequest, "plaitmq cannot %s %s on a %s by itself: it comes with each of %s",
		verb, a.operation.code, a.kind, strings.Join(others, ", "))
}

// aclFilter is that of a DescribeAcls or a DeleteAcls.
type aclFilter = kmsg.DeleteACLsRequestFilter

func checkFilter(f aclFilter) error {
	if f.ResourceType == 0 || f.ResourcePatternType == 0 || f.Operation == 0 || f.PermissionType == 0 {
		return explained(kerr.InvalidRequest, "a filter cannot have an unknown type or operation")
	}
	return nil
}

// matchingACLs lists a grant of everything as ALL, unless the filter asks for one operation.
func matchingACLs(f aclFilter, user *auth.User) (matched []acl) {
	if f.Principal != nil && *f.Principal != userPrincipal+user.Name || f.Host != nil && *f.Host != anyHost ||
		f.PermissionType != kmsg.ACLPermissionTypeAny && f.PermissionType != kmsg.ACLPermissionTypeAllow {
		return nil
	}
	for _, g := range user.Grants {
		at := slices.IndexFunc(aclTypes, func(t *aclType) bool { return t.kind == g.On.Kind })
		if at < 0 {
			continue
		}
		a, anyOperation := acl{user: user.Name, on: g.On, held: g.Actions, aclType: aclTypes[at]}, f.Operation == kmsg.ACLOperationAny
		if !a.isOn(f) {
			continue
		} else if g.Actions == auth.All && (anyOperation || f.Operation == kmsg.ACLOperationAll) {
			a.operation, _ = a.find(kmsg.ACLOperationAll)
			matched = append(matched, a)
			continue
		}
		for _, a.operation = range a.operations {
			if a.comesWith&g.Actions != 0 && (anyOperation || f.Operation == a.operation.code) {
				matched = append(matched, a)
			}
		}
	}
	return matched
}

func (a acl) isOn(f aclFilter) bool {
	name, pattern := a.pattern()
	switch {
	case f.ResourceType != kmsg.ACLResourceTypeAny && f.ResourceType != a.aclType.code:
		return false
	case f.ResourcePatternType != kmsg.ACLResourcePatternTypeMatch:
		return (f.ResourcePatternType == kmsg.ACLResourcePatternTypeAny || f.ResourcePatternType == pattern) && (f.ResourceName == nil || *f.ResourceName == name)
	}
	return f.ResourceName == nil || *f.ResourceName == name || auth.Grant{On: a.on}.Matches(auth.Resource{Kind: a.kind, Name: *f.ResourceName})
}

package rocketmq

import (
	"fmt"
	"slices"
	"strings"

	"github.com/plaitmq/plaitmq/internal/auth"
)

// aclEntry is one rule of RocketMQ's. One that a grant could only widen is refused.
type aclEntry struct {
	Resource  string   `json:"resource"`
	Actions   []string `json:"actions"`
	SourceIPs []string `json:"sourceIps"`
	Decision  string   `json:"decision"`
}

const allow = "Allow"

// RocketMQ has no resource for transactions, but its tools pass any text on.
var aclKinds = []auth.Kind{auth.TopicKind, auth.GroupKind, auth.TransactionKind, auth.ClusterKind}

var (
	aclManage  = []string{"Create", "Update", "Delete"}
	aclLook    = []string{"Get", "List"}
	aclActions = slices.Concat([]string{"All", "Pub", "Sub"}, aclManage, aclLook)
)

// parseResource returns several for the one that stands for everything.
func parseResource(text string) (resources []auth.Resource, _ error) {
	kindName, name, _ := strings.Cut(text, ":")
	if text == auth.Any {
		name = auth.Any
	}
	for _, kind := range aclKinds {
		switch {
		case text != auth.Any && !strings.EqualFold(kindName, kind.String()):
		case kind != auth.ClusterKind:
			resources = append(resources, auth.Resource{Kind: kind, Name: name})
		case name == auth.Any || name == clusterName:
			resources = append(resources, auth.Cluster)
		}
	}
	if resources == nil {
		return nil, fmt.Errorf("%w: the resource %.300q; give Topic:NAME, Group:NAME, Transaction:NAME, Cluster:%s or *, or use `plaitmq user`",
			errUnsupported, text, clusterName)
	}
	return resources, nil
}

// grants has one for each resource, some of which may have no actions.
func (e *aclEntry) grants() (grants []auth.Grant, _ error) {
	if !strings.EqualFold(e.Decision, allow) {
		return nil, fmt.Errorf("%w: the decision %.50q; all is denied that is not allowed, so give %s on narrower names", errUnsupported, e.Decision, allow)
	} else if len(e.SourceIPs) > 0 {
		return nil, fmt.Errorf("%w: source addresses; a grant holds from anywhere, so use a firewall", errUnsupported)
	}
	onNames, onCluster, err := parseActions(e.Actions)
	if err != nil {
		return nil, err
	}
	resources, err := parseResource(e.Resource)
	if err != nil {
		return nil, err
	}
	var sum auth.Action
	for _, on := range resources {
		g := auth.Grant{Actions: onNames, On: on}
		if on == auth.Cluster {
			g.Actions = onCluster
		}
		grants, sum = append(grants, g), sum|g.Actions
	}
	if sum == 0 {
		return nil, fmt.Errorf("%w: the actions %.100q alone; Get and List come with any other, and on the cluster they show everything", errUnsupported, e.Actions)
	}
	return grants, nil
}

func parseActions(names []string) (onNames, onCluster auth.Action, _ error) {
	given := map[string]bool{}
	for _, name := range names {
		known := slices.IndexFunc(aclActions, func(action string) bool { return strings.EqualFold(action, name) })
		if known < 0 {
			return 0, 0, fmt.Errorf("%w: the action is %.50q; give some of %s", errBadRequest, name, strings.Join(aclActions, ", "))
		}
		given[aclActions[known]] = true
	}
	isGiven := func(action string) bool { return given[action] || given["All"] }
	if slices.ContainsFunc(aclManage, isGiven) {
		if slices.ContainsFunc(aclManage, func(action string) bool { return !isGiven(action) }) {
			return 0, 0, fmt.Errorf("%w: only some of %s; together they are the grant manage", errUnsupported, strings.Join(aclManage, ", "))
		}
		onNames, onCluster = auth.Manage, auth.Manage
	}
	if isGiven("Pub") {
		onNames |= auth.Write
	}
	if isGiven("Sub") {
		onNames |= auth.Read
	}
	if slices.ContainsFunc(aclLook, isGiven) {
		onCluster |= auth.Read
	}
	return onNames, onCluster, nil
}

func describeGrant(g auth.Grant) aclEntry {
	kind, name, read := g.On.Kind.String(), g.On.Name, []string{"Sub"}
	if g.On == auth.Cluster {
		name, read = clusterName, aclLook
	} else if g.On.Kind.InVirtualHost() {
		name += " in " + g.On.VirtualHost
	}
	entry := aclEntry{Resource: strings.ToUpper(kind[:1]) + kind[1:] + ":" + name, SourceIPs: []string{}, Decision: allow}
	if g.Actions&auth.Write != 0 {
		entry.Actions = append(entry.Actions, "Pub")
	}
	if g.Actions&auth.Read != 0 {
		entry.Actions = append(entry.Actions, read...)
	}
	if g.Actions&auth.Manage != 0 {
		entry.Actions = append(entry.Actions, aclManage...)
	}
	return entry
}

package auth

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Action is a set of things to do. A grant gives all that are in it, and a check passes with any.
// It is stored: never change a value.
type Action uint8

// None of these implies another, except that Manage on the cluster includes Read.
const (
	Read Action = 1 << iota
	Write
	Manage
	// Watch is never granted. Those who may read the cluster have it on everything.
	Watch
	// Administer is never granted either. Only admins have it.
	Administer

	// All is the most that a grant gives.
	All = Read | Write | Manage
	// See is to know that a thing exists, with its settings and counts, but not its messages.
	See = All | Watch
)

var actionNames = []string{"read", "write", "manage"}

// Names lists the actions that can be granted.
func (a Action) Names() (names []string) {
	for bit, name := range actionNames {
		if a&(1<<bit) != 0 {
			names = append(names, name)
		}
	}
	return names
}

func (a Action) String() string { return strings.Join(a.Names(), ",") }

// ParseActions reads names, and "all".
func ParseActions(names ...string) (actions Action, _ error) {
	for _, name := range names {
		if bit := slices.Index(actionNames, name); bit >= 0 {
			actions |= 1 << bit
		} else if name == "all" {
			actions |= All
		} else {
			return 0, fmt.Errorf("action %.50q: use read, write, manage or all", name)
		}
	}
	return actions, nil
}

// Kind is stored: only ever append.
type Kind uint8

// The kinds of resource.
const (
	TopicKind Kind = iota + 1
	GroupKind
	ExchangeKind
	QueueKind
	TransactionKind
	ClusterKind
)

var kindNames = []string{"", "topic", "group", "exchange", "queue", "transaction", "cluster"}

func (k Kind) String() string {
	if int(k) >= len(kindNames) {
		return ""
	}
	return kindNames[k]
}

// ParseKind undoes String.
func ParseKind(name string) (Kind, error) {
	if at := slices.Index(kindNames, name); at > 0 {
		return Kind(at), nil
	}
	return 0, fmt.Errorf("kind %.50q: use one of %s", name, strings.Join(kindNames[1:], ", "))
}

// InVirtualHost reports whether names of this kind are AMQP's.
func (k Kind) InVirtualHost() bool { return k == ExchangeKind || k == QueueKind }

// Resource is what an action is done to.
type Resource struct {
	Kind        Kind
	VirtualHost string // of an exchange or a queue
	Name        string
}

// Any matches all, as a grant's name or virtual host. At the end of a name it makes a prefix.
const Any = "*"

// Cluster is the nodes, and the settings that belong to no other resource.
var Cluster = Resource{Kind: ClusterKind}

// Topic names a topic.
func Topic(name string) Resource { return Resource{Kind: TopicKind, Name: name} }

// Group names a group.
func Group(name string) Resource { return Resource{Kind: GroupKind, Name: name} }

// Exchange names an AMQP exchange.
func Exchange(vhost, name string) Resource { return Resource{ExchangeKind, vhost, name} }

// Queue names an AMQP queue.
func Queue(vhost, name string) Resource { return Resource{QueueKind, vhost, name} }

// Transaction names a Kafka transactional id, or a RocketMQ producer group.
func Transaction(id string) Resource { return Resource{Kind: TransactionKind, Name: id} }

func (r Resource) String() string {
	switch {
	case r.Kind == ClusterKind:
		return "the cluster"
	case r.Kind.InVirtualHost():
		return fmt.Sprintf("%s %.300q in vhost %.300q", r.Kind, r.Name, r.VirtualHost)
	}
	return fmt.Sprintf("%s %.300q", r.Kind, r.Name)
}

// Compare orders resources by kind, virtual host and name.
func (r Resource) Compare(other Resource) int {
	return cmp.Or(cmp.Compare(r.Kind, other.Kind), cmp.Compare(r.VirtualHost, other.VirtualHost), cmp.Compare(r.Name, other.Name))
}

// Grant allows actions on what a pattern matches.
type Grant struct {
	Actions Action
	// On has a name, a prefix followed by Any, or Any alone.
	On Resource
}

func (g Grant) String() string { return fmt.Sprintf("%s on %s", g.Actions, g.On) }

// Matches reports whether the grant is about a resource.
func (g Grant) Matches(r Resource) bool {
	if g.On.Kind != r.Kind || !g.isIn(r.VirtualHost) {
		return false
	} else if prefix, open := strings.CutSuffix(g.On.Name, Any); open {
		return strings.HasPrefix(r.Name, prefix)
	}
	return g.On.Name == r.Name
}

func (g Grant) isIn(vhost string) bool { return g.On.VirtualHost == vhost || g.On.VirtualHost == Any }

const maxPatternBytes = 256

// Check says why a grant cannot be stored.
func (g Grant) Check() error {
	switch on := g.On; {
	case g.Actions == 0 || g.Actions&^All != 0:
		return errors.New("grant: give one or more of read, write and manage")
	case on.Kind.String() == "":
		return errors.New("grant: it has no kind of resource")
	case on.Kind == ClusterKind && on != Cluster:
		return errors.New("grant: the cluster has no name")
	case on.Kind == ClusterKind:
		return nil
	case on.Kind.InVirtualHost() != (on.VirtualHost != ""):
		return errors.New("grant: exchanges and queues have a virtual host, and nothing else does")
	case on.Name == "" || !isText(on.Name, maxPatternBytes) || strings.Contains(strings.TrimSuffix(on.Name, Any), Any):
		return fmt.Errorf("grant on %.300q: give a name, a prefix followed by *, or * alone, in up to %d bytes of text", on.Name, maxPatternBytes)
	case !isText(on.VirtualHost, maxPatternBytes):
		return fmt.Errorf("grant in vhost %.300q: give a name or *, in up to %d bytes of text", on.VirtualHost, maxPatternBytes)
	}
	return nil
}

func isText(s string, maxBytes int) bool {
	return len(s) <= maxBytes && utf8.ValidString(s) && !strings.ContainsFunc(s, unicode.IsControl)
}

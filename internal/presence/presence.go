// Package presence knows which clients are connected anywhere in the cluster, and
// which groups they belong to. It lives in memory and speaks no client's protocol.
// It may import cluster, through which each node tells the others of its own clients.
package presence

import (
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// Peer is a client's connection. Its values must be comparable.
type Peer interface {
	// GroupChanged says that the group's members or their subscriptions changed.
	// It must not block.
	GroupChanged(group string)
}

// ProtocolGRPC is that of RocketMQ 5's clients, which the tools of its older protocol list too.
const ProtocolGRPC = "rocketmq-grpc"

// Member is a client's place in a group, as one of its connections stated it. It is
// immutable once joined.
type Member struct {
	Peer                                          Peer `cbor:"-"` // nil on other nodes
	ClientID, Remote, Protocol, Language, Version string
	// Lane is the port that the connection came through. A client has at most one
	// connection to each lane of a node, so two with one id are two clients.
	Lane int
	// Fingerprint, unless 0, is alike on the connections of one process at one time.
	Fingerprint uint64
	// Broadcast members each read every queue, and keep their own positions.
	Broadcast bool
	// Leases is set on one that is given no queues, so that its fellows may read other topics.
	Leases bool
	// Push and Start say how it reads, and where it begins without a position.
	Push  bool
	Start string
	// Standby is set by the registry on a member whose client id an earlier one
	// holds. Clients divide queues by id, so it must not read until that one leaves.
	Standby bool
	// Subscriptions has each topic's filter expression, and FilterKinds its language.
	Subscriptions, FilterKinds map[string]string
}

// connection is a Member with its history, in nanoseconds.
type connection struct {
	Member
	JoinedAt, ChangedAt int64
	// Since is the earliest JoinedAt known of its process, and so also names the process.
	Since int64
}

type groupKey struct {
	Name      string
	Producers bool
}

// source is the connections of one run of one node.
type source struct {
	node    uint64
	groups  map[groupKey][]connection
	present bool // else the node has died or stopped, and its clients may be on their way to another
	heardAt time.Time
	// sequence is that of the last announcement.
	sequence uint64
	// missed are the connections that have closed elsewhere since then.
	missed map[groupKey][]connection
}

// Registry holds the members of consumer and producer groups. It is safe for
// concurrent use.
type Registry struct {
	// Linger is how long a Choice outlasts its members. It may be set before first use.
	Linger    time.Duration
	StartedAt time.Time

	mu      sync.RWMutex
	own     *source
	sources map[uint64]*source // own included
	members map[string][]Member
	standby map[seat]Member   // to the holder
	untold  map[seat]struct{} // nil unless a timer is set to tell them
	lastNow int64

	disputes map[string]dispute // by group
	former   *simplelru.LRU[groupTopic, *Former]

	sharing   *sharing // nil unless Share was called
	listeners map[*func(Notice)]struct{}
}

type seat struct {
	group string
	peer  Peer
}

// ownSource is this node's key among its sources. No run has it as its id.
const ownSource = 0

// New returns an empty registry.
func New() *Registry {
	own := &source{groups: map[groupKey][]connection{}, present: true}
	return &Registry{
		Linger: defaultLinger, StartedAt: time.Now(), disputes: map[string]dispute{}, former: newFormerList(),
		own: own, sources: map[uint64]*source{ownSource: own},
		members: map[string][]Member{}, standby: map[seat]Member{}, listeners: map[*func(Notice)]struct{}{},
	}
}

// A change that concerns more connections is told after a delay, once for all that come meanwhile.
// Otherwise the start of a group of n would make n² notices, each answered by a request for all n members.
const (
	maxToldAtOnce = 64
	tellDelay     = 250 * time.Millisecond
)

// change runs edit under the lock, and then tells those whom it names.
func (r *Registry) change(edit func() (tell []seat)) {
	r.mu.Lock()
	tell := edit()
	if len(tell) > maxToldAtOnce {
		if r.untold == nil {
			r.untold = map[seat]struct{}{}
			time.AfterFunc(tellDelay, r.tellUntold)
		}
		for _, s := range tell {
			r.untold[s] = struct{}{}
		}
		tell = nil
	}
	r.mu.Unlock()
	for _, s := range tell {
		s.peer.GroupChanged(s.group)
	}
}

func (r *Registry) tellUntold() {
	r.mu.Lock()
	untold := r.untold
	r.untold = nil
	r.mu.Unlock()
	for s := range untold {
		s.peer.GroupChanged(s.group)
	}
}

// Join adds m to a consumer group, or replaces what its peer said before, and
// tells the group if that changed anything. If m is left on standby, it returns
// the member that holds its client id.
func (r *Registry) Join(group string, m Member) (holder Member, standby bool) {
	r.change(func() []seat {
		key, own := groupKey{Name: group}, seat{group, m.Peer}
		isNew := indexOf(r.own.groups[key], m.Peer) < 0
		tell := r.put(key, m)
		// Its client may have asked this node for the members before the node knew of it.
		if isNew && !slices.Contains(tell, own) {
			tell = append(tell, own)
		}
		holder, standby = r.standby[own]
		return tell
	})
	return holder, standby
}

// Leave takes peer out of a consumer group, and tells those that remain if it was
// its client's last connection.
func (r *Registry) Leave(group string, peer Peer) {
	r.change(func() []seat {
		delete(r.standby, seat{group, peer})
		return r.remove(groupKey{Name: group}, peer)
	})
}

// JoinProducers adds m to a producer group, or replaces what its peer said before.
func (r *Registry) JoinProducers(group string, m Member) {
	r.change(func() []seat { return r.put(groupKey{group, true}, m) })
}

// LeaveProducers takes peer out of a producer group.
func (r *Registry) LeaveProducers(group string, peer Peer) {
	r.change(func() []seat { return r.remove(groupKey{group, true}, peer) })
}

func (r *Registry) put(key groupKey, m Member) []seat {
	r.lastNow = max(r.lastNow+1, time.Now().UnixNano())
	connections := r.own.groups[key]
	switch i := indexOf(connections, m.Peer); {
	case i < 0:
		r.own.groups[key] = append(connections, connection{m, r.lastNow, r.lastNow, r.lastNow})
	case reflect.DeepEqual(connections[i].Member, m):
		return nil
	case connections[i].ClientID != m.ClientID:
		connections[i] = connection{m, r.lastNow, r.lastNow, r.lastNow}
	default:
		connections[i].Member, connections[i].ChangedAt = m, r.lastNow
	}
	r.sharing.changed(key)
	return r.settle(key)
}

func (r *Registry) remove(key groupKey, peer Peer) []seat {
	connections := r.own.groups[key]
	i := indexOf(connections, peer)
	if i < 0 {
		return nil
	}
	gone := connections[i]
	r.own.set(key, slices.Delete(connections, i, i+1))
	r.noteClosed(key, []connection{gone}, nil)
	r.sharing.changed(key)
	return r.settle(key)
}

func (s *source) set(key groupKey, connections []connection) {
	if len(connections) == 0 {
		delete(s.groups, key)
	} else {
		s.groups[key] = connections
	}
}

func indexOf(connections []connection, peer Peer) int {
	return slices.IndexFunc(connections, func(c connection) bool { return c.Peer == peer })
}

// Holder returns the member for whose client id peer waits, if it is on standby. It
// is cheap enough to ask on every read.
func (r *Registry) Holder(group string, peer Peer) (holder Member, standby bool) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if len(r.standby) > 0 {
		holder, standby = r.standby[seat{group, peer}]
	}
	return holder, standby
}

// OnStandby reports whether peer has a Holder.
func (r *Registry) OnStandby(group string, peer Peer) bool {
	_, standby := r.Holder(group, peer)
	return standby
}

// Members returns a consumer group's members on all nodes by client id, those on
// standby included. A client with several connections is there once.
func (r *Registry) Members(group string) []Member {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return slices.Clone(r.members[group])
}

// Connected returns what each connection to this node said on joining a consumer group.
func (r *Registry) Connected(group string) (members []Member) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	for _, c := range r.own.groups[groupKey{Name: group}] {
		members = append(members, c.Member)
	}
	return members
}

// Elsewhere returns what a consumer group's connections said, leaving out those to
// one lane of this node.
func (r *Registry) Elsewhere(group string, lane int) (members []Member) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	for _, p := range r.gather(groupKey{Name: group}) {
		if p.from != r.own || p.Lane != lane {
			members = append(members, p.Member)
		}
	}
	return members
}

// Producers returns a producer group's members on all nodes by client id.
func (r *Registry) Producers(group string) []Member {
	r.mu.RLock()
	defer r.mu.RUnlock()
	all := r.gather(groupKey{group, true})
	rank(all)
	return distinct(all)
}

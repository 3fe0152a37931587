// Package group coordinates consumer groups whose members share partitions out
// among themselves: who is a member, who reads what, and who may commit. It knows no
// wire format, reaches the store only through Home, and may import message.
//
// A group follows one of two protocols. In the classic one all members meet, and one
// of them assigns. In the incremental one (KIP-848) the coordinator assigns, and each
// member moves towards its target at its own pace. An incremental group can also hold
// classic members, which is how a group changes protocol while it runs.
//
// The members of a share group (KIP-932) all read every partition of their topics, so only
// who they are is coordinated. A name is never both kinds of group.
package group

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/plaitmq/plaitmq/internal/message"
)

// The limits. A request past one is refused.
const (
	MaxMembers        = 2000
	MinSessionTimeout = time.Second
	MaxSessionTimeout = 30 * time.Minute

	maxNameBytes    = 1024 // of an id, a protocol's name or a rack
	maxProtocols    = 32
	maxPatternBytes = 16 << 10
	maxMemberBytes  = 4 << 20
	maxGroupBytes   = 32 << 20
	maxNodeBytes    = 256 << 20
)

// The classes of error.
var (
	// ErrNotCoordinator means that the caller should find the coordinator and ask again.
	ErrNotCoordinator     = errors.New("this node does not coordinate the group")
	ErrUnknownMember      = errors.New("the group has no such member")
	ErrMemberIDRequired   = errors.New("join again with the member id in this answer")
	ErrWrongGeneration    = errors.New("the group is in another generation")
	ErrRebalancing        = errors.New("the group is rebalancing")
	ErrFencedInstance     = errors.New("another member has taken this instance id")
	ErrUnreleasedInstance = errors.New("a member that has not left has this instance id")
	ErrFencedEpoch        = errors.New("the member must give up its partitions and join again")
	ErrStaleEpoch         = errors.New("the member has a newer epoch")
	ErrProtocol           = errors.New("the protocol does not suit the group's members")
	ErrSessionTimeout     = errors.New("the session timeout must be from 1 s to 30 min")
	ErrAssignor           = errors.New(`the assignor must be "uniform" or "range"`)
	ErrPattern            = errors.New("the pattern is not an RE2 regular expression")
	ErrInvalid            = errors.New("invalid request")
	ErrFull               = errors.New("the group is full")
	ErrNotEmpty           = errors.New("the group has members")
	ErrShareGroup         = errors.New("the group is a share group; use another name, or delete it")
	ErrNotShareGroup      = errors.New("the group is not a share group")
)

// Records are a group's stored state. The key "" has the header, and every other is
// a member's id. In a change, an empty value deletes its key.
type Records = map[string][]byte

// Topic is what an assignor needs to know of one.
type Topic struct {
	// ID differs between a deleted topic and its namesake.
	ID         uint64
	Partitions int32
}

// Home is one group's surroundings, for as long as this node coordinates it without a break.
type Home interface {
	// Current reports whether the group exists and this node still coordinates it.
	Current() bool
	// Claim shuts out the writes of all earlier coordinators, and returns what they stored.
	Claim(ctx context.Context) (Records, error)
	// Write stores a change, unless an earlier one failed. It does not wait.
	Write(change Records, done func(error))
	// Reading says which topics the members have been given. It is called with none
	// once the last member has gone.
	Reading(ctx context.Context, topics []string) error
	Paused() bool
	// Pace is for the members of a share group, or else for incremental ones.
	Pace(share bool) Pace

	// Revision changes whenever a topic may have, or who may read it.
	Revision() uint64
	Topic(name string) (Topic, bool)
	// TopicNames lists the topics that a pattern may match.
	TopicNames(pattern string) []string
	// MayRead reports whether a member that has logged in as user may be given a topic.
	MayRead(user, topic string) bool
}

// Coordinator holds the groups that are in use on this node.
type Coordinator struct {
	logger *slog.Logger
	ctx    context.Context
	stop   context.CancelFunc

	mu      sync.Mutex
	groups  map[message.GroupID]*Group
	running sync.WaitGroup

	matching chan struct{} // held by the one goroutine that may match a pattern

	bytes, members, occupied        atomic.Int64
	rebalances, evictions, failures atomic.Uint64
}

// New returns a coordinator of no groups.
func New(logger *slog.Logger) *Coordinator {
	c := &Coordinator{logger: logger, groups: map[message.GroupID]*Group{}, matching: make(chan struct{}, 1)}
	c.ctx, c.stop = context.WithCancel(context.Background())
	return c
}

// Close answers every waiting call with ErrNotCoordinator. It is safe to repeat.
func (c *Coordinator) Close() {
	c.mu.Lock()
	c.stop()
	c.mu.Unlock()
	c.running.Wait()
}

// Open returns a group, and starts to load it from newHome() if it is not in memory.
// The group is good for the calls of one request.
func (c *Coordinator) Open(id message.GroupID, name string, newHome func() Home) (*Group, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		return nil, ErrNotCoordinator
	}
	g := c.groups[id]
	if g == nil || !g.usable() {
		g = newGroup(c, name, newHome())
		c.groups[id] = g
		c.running.Go(func() {
			g.run()
			c.mu.Lock()
			defer c.mu.Unlock()
			if c.groups[id] == g {
				delete(c.groups, id)
			}
		})
	}
	g.openedAt = time.Now()
	return g, nil
}

// Loaded returns nil unless the group is in memory.
func (c *Coordinator) Loaded(id message.GroupID) *Group {
	c.mu.Lock()
	defer c.mu.Unlock()
	if g := c.groups[id]; g != nil && g.usable() {
		return g
	}
	return nil
}

// stopIfIdle is for a group without members.
func (c *Coordinator) stopIfIdle(g *Group) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(g.openedAt) > idleTime {
		g.stop()
	}
}

// Stats counts what this node coordinates, and what has happened since it started.
type Stats struct {
	Groups, Members, Bytes int64
	Rebalances, Evictions  uint64
	// Failures counts the groups that could not be loaded or stored. Nothing keeps the
	// deadlines of such a group until it is opened again.
	Failures uint64
}

// Stats counts only the groups that have members.
func (c *Coordinator) Stats() Stats {
	return Stats{c.occupied.Load(), c.members.Load(), c.bytes.Load(), c.rebalances.Load(), c.evictions.Load(), c.failures.Load()}
}

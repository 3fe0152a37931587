package group

import (
	"crypto/rand"
	"fmt"
	"strings"
	"time"
)

// Client describes the process behind a member.
type Client struct {
	ClientID, Host, Rack string
	// User is who it has logged in as, if anyone.
	User string
}

// Protocol is one way of assigning that a classic member offers.
type Protocol struct {
	Name     string
	Metadata []byte
}

type member struct {
	id, instanceID string
	Client
	epoch, previousEpoch             int32
	sessionTimeout, rebalanceTimeout time.Duration

	topics            []string // in order
	pattern, assignor string
	// assigned is what the member may read, revoking what it has been told to give up
	// and may still be reading, and target what it should come to have.
	assigned, revoking, target Partitions
	away                       bool // a static member that has stopped, and keeps its place

	// Of a classic member.
	protocols                            []Protocol
	claimed                              Partitions // what it said it had when it last joined
	encodedAssignment                    []byte
	opaqueSubscription, opaqueAssignment bool

	// The rest is not stored.
	bytes        int
	seenAt       time.Time
	dueAt        time.Time // when it must have joined, synced or revoked; zero if it need not
	awaitedSince time.Time
	reported     bool // the log says that it is awaited
	informed     bool // it has been sent assigned as that is now
	join         chan answer[JoinResult]
	sync         chan answer[SyncResult]
}

// answer ends a parked call.
type answer[T any] struct {
	result T
	err    error
}

func (m *member) classic() bool { return len(m.protocols) > 0 }

func (m *member) logAttributes() []any {
	return []any{"member", m.id, "instance", m.instanceID, "client", m.ClientID, "host", m.Host}
}

func newMemberID(prefix string) string {
	return strings.ToValidUTF8(prefix[:min(len(prefix), 200)], "") + "-" + rand.Text()
}

func checkNames(names ...string) error {
	for _, name := range names {
		if len(name) > maxNameBytes {
			return fmt.Errorf("%w: the name %.40q... has %d bytes, limit %d", ErrInvalid, name, len(name), maxNameBytes)
		}
	}
	return nil
}

func namesBytes(names []string) (total int) {
	for _, name := range names {
		total += 16 + len(name)
	}
	return total
}

// checkRoom is for a member that will take about this many bytes. m is nil if it is new.
func (g *Group) checkRoom(m *member, bytes int) error {
	if bytes > maxMemberBytes {
		return fmt.Errorf("%w: a member's metadata has %d bytes, limit %d", ErrInvalid, bytes, maxMemberBytes)
	}
	if m != nil {
		return g.checkGrowth(bytes - m.bytes)
	} else if len(g.members) >= MaxMembers {
		return fmt.Errorf("%w: it has %d members; use more groups", ErrFull, MaxMembers)
	}
	return g.checkGrowth(bytes + memberOverhead)
}

func (g *Group) checkGrowth(bytes int) error {
	switch {
	case bytes <= 0:
	case g.bytes+bytes > maxGroupBytes:
		return fmt.Errorf("%w: its members' metadata and assignments would pass %d MiB", ErrFull, maxGroupBytes>>20)
	case g.coordinator.bytes.Load()+int64(bytes) > maxNodeBytes:
		return fmt.Errorf("%w: the groups on this node would pass %d MiB", ErrFull, maxNodeBytes>>20)
	}
	return nil
}

func (g *Group) touch(m *member) { g.changedMembers[m.id] = struct{}{} }

func (g *Group) resize(m *member, bytes int) {
	g.bytes += bytes - m.bytes
	g.coordinator.bytes.Add(int64(bytes - m.bytes))
	m.bytes = bytes
}

func (g *Group) add(m *member) {
	if len(g.members) == 0 {
		g.commits.Wait() // or the first member could start from before a reset, and undo it
		g.coordinator.occupied.Add(1)
	}
	if !g.reading {
		g.reading, g.headerChanged = true, true
	}
	g.coordinator.members.Add(1)
	g.members[m.id], m.seenAt = m, time.Now()
	if m.instanceID != "" {
		g.instances[m.instanceID] = m
	}
	g.touch(m)
	g.lookAgain()
}

func (g *Group) setProtocols(m *member, protocols []Protocol) {
	for _, p := range m.protocols {
		if g.support[p.Name]--; g.support[p.Name] == 0 {
			delete(g.support, p.Name)
		}
	}
	for _, p := range protocols {
		g.support[p.Name]++
	}
	g.classics += min(len(protocols), 1) - min(len(m.protocols), 1)
	m.protocols = protocols
}

// rename gives a static member's place to its next process, and fences the last.
func (g *Group) rename(m *member, id string) {
	g.dismiss(m, ErrFencedInstance)
	g.touch(m)
	delete(g.members, m.id)
	if g.leader == m.id {
		g.leader, g.headerChanged = id, true
	}
	m.id, m.away, g.members[id] = id, false, m
	g.touch(m)
}

// dismiss ends a member's parked calls.
func (g *Group) dismiss(m *member, err error) {
	g.answerJoin(m, JoinResult{}, err)
	m.answerSync(SyncResult{}, err)
}

// remove must be followed by regroup.
func (g *Group) remove(m *member) {
	g.dismiss(m, ErrUnknownMember)
	if g.incremental {
		g.release(m.assigned)
		g.release(m.revoking)
	}
	g.setProtocols(m, nil)
	g.resize(m, 0)
	g.touch(m)
	delete(g.members, m.id)
	delete(g.instances, m.instanceID)
	g.coordinator.members.Add(-1)
	if len(g.members) == 0 {
		g.coordinator.occupied.Add(-1)
	}
}

// regroup shares out what members that were removed have left.
func (g *Group) regroup(reason string) {
	switch {
	case len(g.members) == 0:
		g.nextEpoch()
		g.phase, g.protocol, g.leader, g.topics = settled, "", "", nil
		g.keepMatches(nil)
		g.headerChanged, g.readingChanged = true, true
		g.lookAgain()
	case g.share:
		g.reshare(reason)
	case !g.incremental:
		g.callMeeting(reason)
		g.meetIfAllCame()
	case g.classics == len(g.members):
		g.becomeClassic()
	default:
		g.retarget(reason)
	}
}

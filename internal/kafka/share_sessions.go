package kafka

import (
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/message"
)

// The epochs with which a share session is opened and closed.
const (
	sessionOpens  = 0
	sessionCloses = -1
)

const (
	maxSessionsOfConn = 16
	maxMemberIDBytes  = 1024
	// What the budget counts for a session, and for each of its partitions.
	sessionBytes, sessionPartBytes = 2 << 10, 256
	// releaseTime bounds a release that no request waits for. Locks that it misses run out.
	releaseTime = 2 * time.Second
)

// shareSessions has the share sessions of this node, at most one for each member.
type shareSessions struct {
	mu    sync.Mutex
	byKey map[sessionKey]*shareSession
}

type sessionKey struct{ group, member string }

// shareSession is the partitions that one member fetches from this node. It ends with the
// connection that opened it, though its requests may come on any.
type shareSession struct {
	sessionKey
	groupID message.GroupID
	// token is on the member's leases. It is the same on every node, so the next leader knows them.
	token uint32

	// These are guarded by the table's lock.
	epoch     int32              // of the next request
	interrupt context.CancelFunc // ends the wait of the latest request

	// turn is the lock on all that follows, and is held for a whole request.
	turn  sync.Mutex
	ended bool
	parts []*sessionPart
	byID  map[partitionID]*sessionPart
	// held is how many records the member has yet to answer for, if no lock has run out.
	held   int
	lentAt time.Time
}

type partitionID struct {
	topic  [16]byte
	number int32
}

type sessionPart struct {
	partitionID
	wanted  bool // otherwise it was forgotten, and stays for the sake of its leases
	begun   bool // the group has a cursor there, and the member's leases are this session's
	failing bool // it must be checked before it is fetched again
}

func tokenOf(member string) uint32 { return max(uint32(xxhash.Sum64String(member)>>33), 1) }

// sessionCall is a request that has its session's turn, until it calls leave.
type sessionCall struct {
	*shareSession
	conn  *conn
	group *catalog.Group
	rules shareRules
	// latest ends when another request needs the session.
	latest context.Context
	closes bool
}

// enterSession opens a session or takes its next epoch.
func (c *conn) enterSession(ctx context.Context, groupName, member *string, epoch int32) (*sessionCall, error) {
	key := sessionKey{orEmpty(groupName), orEmpty(member)}
	if key.group == "" || key.member == "" || len(key.member) > maxMemberIDBytes {
		return nil, explained(kerr.InvalidRequest, "give a group, and a member id of 1 to %d bytes", maxMemberIDBytes)
	} else if err := c.session.May(auth.Read, auth.Group(key.group)); err != nil { // a session's requests may come on any connection
		return nil, err
	}
	call := &sessionCall{conn: c, closes: epoch == sessionCloses}
	var err error
	if epoch == sessionOpens {
		if err = c.openSession(ctx, key); err != nil {
			return nil, err
		}
	}
	if call.shareSession, call.latest, err = c.server.shares.advance(c.server.ctx, key, epoch); err != nil {
		return nil, err
	}
	call.turn.Lock()
	if call.group = c.session.KnownGroup(key.group); call.ended || call.group == nil || call.group.ID != call.groupID {
		call.closes = true
		call.leave()
		return nil, kerr.ShareSessionNotFound
	}
	call.rules = shareRulesOf(call.group)
	return call, nil
}

func (t *shareSessions) advance(ctx context.Context, key sessionKey, epoch int32) (*shareSession, context.Context, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.byKey[key]
	if s == nil {
		return nil, nil, kerr.ShareSessionNotFound
	} else if epoch != s.epoch && epoch != sessionCloses {
		return nil, nil, explained(kerr.InvalidShareSessionEpoch, "the session is at epoch %d, not %d", s.epoch, epoch)
	}
	s.epoch = s.epoch%math.MaxInt32 + 1
	s.interrupt()
	ctx, s.interrupt = context.WithCancel(ctx)
	return s, ctx, nil
}

func (call *sessionCall) leave() {
	if call.closes {
		call.conn.endSession(call.shareSession)
	}
	call.turn.Unlock()
}

// openSession first ends the member's earlier session, for which clients acknowledge nothing more.
func (c *conn) openSession(ctx context.Context, key sessionKey) error {
	g, err := c.shareGroupNamed(ctx, key.group)
	if err != nil {
		return err
	}
	table := &c.server.shares
	for earlier := table.find(key); earlier != nil; earlier = table.find(key) {
		c.closeSession(earlier)
	}
	c.shares = slices.DeleteFunc(c.shares, func(s *shareSession) bool { return table.find(s.sessionKey) != s })
	table.mu.Lock()
	defer table.mu.Unlock()
	switch {
	case table.byKey[key] != nil:
		return explained(kerr.InvalidShareSessionEpoch, "another connection has just opened a session for this member")
	case len(c.shares) >= maxSessionsOfConn:
		return explained(kerr.ShareSessionLimitReached, "a connection can have %d share sessions", maxSessionsOfConn)
	case !c.server.budgets.shares.TryTake(sessionBytes):
		return c.server.errSessionsFull()
	}
	s := &shareSession{sessionKey: key, groupID: g.ID, token: tokenOf(key.member), interrupt: func() {}, byID: map[partitionID]*sessionPart{}}
	table.byKey[key], c.shares = s, append(c.shares, s)
	c.server.metrics.shareSessions.Inc()
	return nil
}

func (s *Server) errSessionsFull() error {
	return explained(kerr.ShareSessionLimitReached, "the share sessions on this node have all of their %d MiB; use fewer members or partitions",
		s.limits.shareBytes>>20)
}

func (t *shareSessions) find(key sessionKey) *shareSession {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.byKey[key]
}

func (c *conn) closeSession(s *shareSession) {
	table := &c.server.shares
	table.mu.Lock()
	s.interrupt()
	table.mu.Unlock()
	s.turn.Lock()
	defer s.turn.Unlock()
	c.endSession(s)
}

// endSession needs the session's turn. The session stays in the table until its leases are
// released, or that could take away those of the member's next session.
func (c *conn) endSession(s *shareSession) {
	if s.ended {
		return
	}
	s.ended = true
	c.releaseLocks(s)
	server := c.server
	server.shares.mu.Lock()
	defer server.shares.mu.Unlock()
	s.interrupt()
	delete(server.shares.byKey, s.sessionKey)
	server.budgets.shares.Give(sessionBytes + len(s.parts)*sessionPartBytes)
	server.metrics.shareSessions.Dec()
	s.parts, s.byID = nil, nil
}

// heldHere returns a partition in which the member's leases are this session's. In one that
// has moved they are not, as the member may have another session there by now.
func (c *conn) heldHere(part *sessionPart) (_ broker.Queue, held bool) {
	q := broker.Queue{Topic: c.knownTopicWithID(c.session.Vouched(), part.topic), Number: int(part.number)}
	return q, part.begun && q.Topic != nil && c.server.broker.Leadership(q).Here
}

// releaseLocks also works for a member that has lost its grants.
func (c *conn) releaseLocks(s *shareSession) {
	var queues []broker.Queue
	for _, part := range s.parts {
		if q, held := c.heldHere(part); held {
			queues = append(queues, q)
		}
	}
	vouched := c.session.Vouched()
	if g := vouched.KnownGroup(s.group); len(queues) > 0 && g != nil && g.ID == s.groupID {
		ctx, cancel := context.WithTimeout(c.server.forced, releaseTime)
		defer cancel()
		_ = vouched.ReleaseLeases(ctx, g, queues, s.token) // see releaseTime
	}
}

// want adds a partition to those that are fetched.
func (call *sessionCall) want(id partitionID) error {
	part := call.byID[id]
	if part == nil {
		if !call.conn.server.budgets.shares.TryTake(sessionPartBytes) {
			return call.conn.server.errSessionsFull()
		}
		part = &sessionPart{partitionID: id}
		call.parts, call.byID[id] = append(call.parts, part), part
	}
	part.wanted = true
	return nil
}

func (call *sessionCall) forget(id partitionID) {
	if part := call.byID[id]; part != nil {
		part.wanted = false
	}
}

// dropForgotten keeps those that the member may hold leases in.
func (call *sessionCall) dropForgotten() {
	call.parts = slices.DeleteFunc(call.parts, func(part *sessionPart) bool {
		if _, held := call.conn.heldHere(part); part.wanted || held {
			return false
		}
		delete(call.byID, part.partitionID)
		call.conn.server.budgets.shares.Give(sessionPartBytes)
		return true
	})
}

package admin

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/hashicorp/golang-lru/v2/simplelru"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/filter"
	"github.com/plaitmq/plaitmq/internal/interest"
	"github.com/plaitmq/plaitmq/internal/presence"
)

const (
	protocolName = "native"
	// A member takes about this, and so many bytes for each of its filter's text. One that finds no room is refused.
	memberBytes, filterGrowth = 1 << 10, 64
	maxMembersBytes           = 64 << 20
	maxMemberNameBytes        = 255
	// remarkAfter is how often a member's calls count as a heartbeat.
	remarkAfter = time.Second
	// A Receive that a member abandoned may arrive after its Leave. So its name is barred for a while, among the last so many.
	barredFor, maxBarred = 5 * time.Second, 4096
)

var (
	errTooManyMembers = fmt.Errorf("%w: this node has no room for more consumers", broker.ErrUnavailable)
	errJustLeft       = fmt.Errorf("%w: this member has just left; wait %s, or take another name", broker.ErrUnavailable, barredFor)
)

// members is the consumers that have called Receive on this node of late.
type members struct {
	presence *presence.Registry
	absence  time.Duration // ends a membership
	// waits ends when the server begins to close. So does the work that filters set off.
	waits    context.Context
	endWaits context.CancelFunc
	workers  sync.WaitGroup

	mu     sync.Mutex
	byKey  map[memberKey]*member
	bytes  int
	leftAt *simplelru.LRU[uint64, time.Time] // by the key's hash
	rested sync.Cond                         // a member has no call any more
}

type memberKey struct{ group, name string }

func (k memberKey) hash() uint64 { return xxhash.Sum64String(k.group + "\x00" + k.name) }

// intent is what a member asks for.
type intent struct{ topic, tags, where string }

type member struct {
	memberKey
	intent
	filter   filter.Filter
	joinedAt time.Time
	// stays ends when it leaves or the server closes, and its waits with it.
	stays context.Context
	end   context.CancelFunc
	begun atomic.Pointer[catalog.Group] // whose cursors it has placed at a time

	// The table's lock guards the rest.
	calls    int
	expiry   *time.Timer
	markedAt time.Time
}

// GroupChanged has nothing to tell: members that lease do not divide queues.
func (*member) GroupChanged(string) {}

func (m *member) bytes() int { return memberBytes + filterGrowth*(len(m.tags)+len(m.where)) }

func newMembers(registry *presence.Registry, absence time.Duration) *members {
	ms := &members{presence: registry, absence: absence, byKey: map[memberKey]*member{}}
	ms.waits, ms.endWaits = context.WithCancel(context.Background())
	ms.leftAt, _ = simplelru.NewLRU[uint64, time.Time](maxBarred, nil) // it fails only for a size below 1
	ms.rested.L = &ms.mu
	return ms
}

// close comes after the last call.
func (ms *members) close() {
	ms.workers.Wait()
	ms.mu.Lock()
	defer ms.mu.Unlock()
	for _, m := range ms.byKey {
		ms.remove(m)
	}
}

// resume returns nil unless the member is known with that intent. Otherwise the caller must call rest.
func (ms *members) resume(key memberKey, wants intent) *member {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	m := ms.byKey[key]
	if m == nil || m.intent != wants {
		return nil
	}
	m.calls++
	return m
}

// add is resume for a member that may be new.
func (ms *members) add(m *member, remote string) (*member, error) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	old := ms.byKey[m.memberKey]
	if old != nil && old.intent == m.intent {
		old.calls++
		return old, nil
	} else if leftAt, _ := ms.leftAt.Peek(m.hash()); time.Since(leftAt) < barredFor {
		return nil, errJustLeft
	} else if ms.bytes+m.bytes() > maxMembersBytes {
		return nil, errTooManyMembers
	} else if old != nil {
		ms.remove(old)
	}
	m.calls, m.joinedAt, ms.byKey[m.memberKey], ms.bytes = 1, time.Now(), m, ms.bytes+m.bytes()
	m.stays, m.end = context.WithCancel(ms.waits)
	m.expiry = time.AfterFunc(ms.absence, func() {
		ms.mu.Lock()
		defer ms.mu.Unlock()
		if m.calls == 0 {
			ms.remove(m)
		}
	})
	kind, expression := filter.KindTags, m.tags
	if m.where != "" {
		kind, expression = filter.KindSQL, m.where
	} else if expression == "" {
		expression = "*"
	}
	ms.presence.Join(m.group, presence.Member{
		Peer: m, ClientID: m.name, Remote: remote, Protocol: protocolName, Leases: true,
		Subscriptions: map[string]string{m.topic: expression}, FilterKinds: map[string]string{m.topic: kind},
	})
	return m, nil
}

// rest ends a call.
func (ms *members) rest(m *member) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	if m.calls--; m.calls == 0 && ms.byKey[m.memberKey] == m {
		m.expiry.Reset(ms.absence)
	} else if m.calls == 0 {
		ms.rested.Broadcast()
	}
}

// remove needs the lock.
func (ms *members) remove(m *member) {
	if m != nil && ms.byKey[m.memberKey] == m {
		delete(ms.byKey, m.memberKey)
		ms.bytes -= m.bytes()
		m.expiry.Stop()
		m.end()
		ms.presence.Leave(m.group, m)
	}
}

// beat has a member's calls keep its group's mark up to date.
func (ms *members) beat(ctx context.Context, m *member, groups interest.Groups) error {
	ms.mu.Lock()
	due := time.Since(m.markedAt) >= remarkAfter
	ms.mu.Unlock()
	if !due {
		return nil
	} else if err := groups.Mark(ctx, m.group, m.joinedAt); err != nil {
		return err
	}
	ms.mu.Lock()
	defer ms.mu.Unlock()
	m.markedAt = time.Now()
	return nil
}

func (s *service) interest(ctx context.Context) interest.Groups {
	return interest.Groups{Session: sessionOf(ctx), Presence: s.presence, Logger: s.logger, Lifetime: s.members.waits, Workers: &s.members.workers}
}

// join records the subscription durably before anyone hears of the member, so that whatever
// is sent after it is answered is kept for it. The caller must call members.rest.
func (s *service) join(ctx context.Context, request *pb.ReceiveRequest) (_ *member, err error) {
	key, wants := memberKey{request.GetGroup(), request.GetMember()}, intent{request.GetTopic(), request.GetTags(), request.GetWhere()}
	if len(key.name) > maxMemberNameBytes {
		return nil, invalid("a member's name has up to %d bytes", maxMemberNameBytes)
	} else if key.name == "" { // callers that share an address must not replace each other's filters
		client := callOf(ctx).clientName
		key.name = fmt.Sprintf("%.200s#%x", text(client), xxhash.Sum64(fmt.Appendf(nil, "%q", wants)))
	}
	m, group := s.members.resume(key, wants), sessionOf(ctx).KnownGroup(key.group)
	if m != nil && group != nil && group.Subscriptions[wants.topic] != 0 && suits(request.GetOrder(), group) {
		return m, nil
	} else if m != nil {
		defer s.members.rest(m)
	}
	joining := &member{memberKey: key, intent: wants}
	if joining.filter, err = parseFilter(wants.tags, wants.where); err != nil {
		return nil, err
	} else if err = s.agreeOnOrder(ctx, key, request.GetOrder()); err != nil {
		return nil, err
	} else if _, err = sessionOf(ctx).Subscribe(ctx, key.group, wants.topic); err != nil {
		return nil, err
	}
	return s.members.add(joining, callOf(ctx).remote)
}

func suits(order pb.Order, group *catalog.Group) bool {
	return order == pb.Order_ORDER_OF_GROUP || (order == pb.Order_ORDER_BY_KEY) == broker.IsFIFO(group)
}

func orderRefusal(group *catalog.Group) error {
	if broker.IsFIFO(group) {
		return fmt.Errorf(`%w: group %q keeps the order of each key; give "order": "ORDER_BY_KEY", and handle an answer's messages in turn`,
			broker.ErrRefused, group.Name)
	}
	return fmt.Errorf("%w: group %q has members that do not keep the order of keys; stop them, or run `plaitmq group update %s --fifo`",
		broker.ErrRefused, group.Name, group.Name)
}

// agreeOnOrder looks at the members before the group: one that wants order has made the group FIFO by the time it shows.
func (s *service) agreeOnOrder(ctx context.Context, key memberKey, order pb.Order) error {
	if order == pb.Order_ORDER_OF_GROUP {
		return nil
	}
	hasOthers := slices.ContainsFunc(s.presence.Members(key.group), func(m presence.Member) bool { return m.ClientID != key.name })
	session := sessionOf(ctx)
	if err := session.Sync(ctx); err != nil {
		return err
	}
	switch group := session.KnownGroup(key.group); {
	case group == nil && order == pb.Order_ORDER_NONE || group != nil && suits(order, group):
		return nil
	case group == nil || order == pb.Order_ORDER_BY_KEY && !hasOthers:
		return session.EnsureFIFO(ctx, key.group)
	default:
		return orderRefusal(group)
	}
}

// Leave returns once the member can be lent nothing more.
func (s *service) Leave(ctx context.Context, request *pb.LeaveRequest) (*pb.LeaveResponse, error) {
	if err := sessionOf(ctx).May(auth.Read, auth.Group(request.GetGroup())); err != nil {
		return nil, err
	}
	ms := s.members
	ms.mu.Lock()
	defer ms.mu.Unlock()
	key := memberKey{request.GetGroup(), request.GetMember()}
	m := ms.byKey[key]
	ms.leftAt.Add(key.hash(), time.Now())
	for ms.remove(m); m != nil && m.calls > 0; {
		ms.rested.Wait()
	}
	return &pb.LeaveResponse{}, nil
}

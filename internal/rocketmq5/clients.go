package rocketmq5

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/presence"
	pb "github.com/plaitmq/plaitmq/internal/rocketmq5/messagingpb"
)

const languageNode = "NODE_JS"

// languageNames has those that RocketMQ's tools know by another name than the SDK. The Node.js one calls itself HTTP.
var languageNames = map[string]string{"GOLANG": "GO", "DOT_NET": "DOTNET", "HTTP": languageNode}

// clientBytes is about what a client takes, and each of its memberships, here and in presence.
const clientBytes = 1 << 10

// client is one producer or consumer. It is known by the id in its calls, and outlasts a connection.
type client struct {
	server *Server
	clientKey
	language, version string
	openReceives      atomic.Int32
	requestTimeout    atomic.Int64 // in nanoseconds

	mu      sync.Mutex
	conn    *conn           // of its last call
	session *broker.Session // likewise
	stream  *telemetryStream
	// missingSince is zero while there is a sign of life.
	seenAt, missingSince time.Time
	saidGoodbye, gone    bool
	stateBytes           int

	topics   map[string]string // that it sends to, with the namespace that it gives each
	groups   map[string]*membership
	batches  map[uint32]*batch // by token
	attempts map[string]*batch
}

// clientKey has the user, so that none can act as another's client by giving its id.
type clientKey struct{ user, id string }

func (c *call) clientKey() clientKey {
	return clientKey{c.session.Principal().User, c.metadata(pb.ClientIDKey)}
}

type clientTable struct {
	mu   sync.RWMutex
	byID map[clientKey]*client
}

func (t *clientTable) find(key clientKey) *client {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.byID[key]
}

func (t *clientTable) all() []*client {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return slices.Collect(maps.Values(t.byID))
}

var errTerminated = refuse(pb.Code_PRECONDITION_FAILED, "the client has just left; try again")

// client returns the caller, and notes that it lives.
func (c *call) client() (*client, error) {
	key := c.clientKey()
	known := c.server.clients.find(key)
	if known == nil {
		var err error
		if known, err = c.addClient(key); err != nil {
			return nil, err
		}
	}
	known.mu.Lock()
	defer known.mu.Unlock()
	known.conn, known.session, known.seenAt, known.missingSince, known.saidGoodbye = c.conn, c.session, time.Now(), time.Time{}, false
	return known, nil
}

func (c *call) addClient(key clientKey) (*client, error) {
	if len(key.id) > maxIDBytes || !isWord([]byte(key.id)) {
		return nil, refuse(pb.Code_CLIENT_ID_REQUIRED, "the metadata %s must have 1 to %d bytes of text", pb.ClientIDKey, maxIDBytes)
	}
	label := func(key string) string {
		text := c.metadata(key)
		return strings.ToValidUTF8(text[:min(len(text), 32)], "?")
	}
	s, language := c.server, strings.ToUpper(label(pb.LanguageKey))
	s.clients.mu.Lock()
	defer s.clients.mu.Unlock()
	if known := s.clients.byID[key]; known != nil {
		return known, nil
	}
	added := &client{
		server: s, clientKey: key, language: cmp.Or(languageNames[language], language), version: label(pb.VersionKey),
		conn: c.conn, session: c.session, seenAt: time.Now(),
		topics: map[string]string{}, groups: map[string]*membership{}, batches: map[uint32]*batch{}, attempts: map[string]*batch{},
	}
	added.requestTimeout.Store(int64(usualRequestTimeout))
	if err := added.resize(clientBytes); err != nil {
		return nil, err
	}
	s.clients.byID[key] = added
	s.metrics.clients.Inc()
	return added, nil
}

// resize changes what the client is charged for. It needs the lock.
func (c *client) resize(by int) error {
	switch pool := c.server.budgets.state; {
	case c.gone:
		return errTerminated
	case by <= 0:
		pool.Give(-by)
	case !pool.TryTake(by):
		return refuse(pb.Code_TOO_MANY_REQUESTS, "this node has no room for more clients and subscriptions")
	}
	c.stateBytes += by
	return nil
}

// member needs the lock.
func (c *client) member() presence.Member {
	return presence.Member{Peer: c, ClientID: c.id, Remote: c.conn.remote.String(), Protocol: presence.ProtocolGRPC, Language: c.language, Version: c.version}
}

// GroupChanged has nothing to tell: members that lease do not divide queues.
func (*client) GroupChanged(string) {}

// publishTo makes the client one of those who are asked about a topic's transactions, if it may be.
func (c *client) publishTo(topic, namespace string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, known := c.topics[topic]; known || !mayBeAsked(c.session, topic) {
		return nil
	} else if len(c.topics) == maxMembershipsPerPeer {
		return refuse(pb.Code_BAD_REQUEST, "a producer may name %d topics, or send transactions to so many", maxMembershipsPerPeer)
	} else if err := c.resize(clientBytes); err != nil {
		return err
	}
	c.topics[topic] = strings.Clone(namespace)
	c.server.options.Presence.JoinProducers(topic, c.member())
	return nil
}

// withdraw takes the client out of its groups. It needs the lock.
func (c *client) withdraw() {
	for topic := range c.topics {
		c.leaveProducers(topic)
	}
	for group := range c.groups {
		c.leaveGroup(group)
	}
}

func (c *client) leaveProducers(topic string) {
	c.server.options.Presence.LeaveProducers(topic, c)
	_ = c.resize(-clientBytes) // one that has gone is in none
	delete(c.topics, topic)
}

func (c *client) leaveGroup(group string) {
	c.server.options.Presence.Leave(group, c)
	_ = c.resize(-c.groups[group].stateBytes) // one that has gone is in none
	delete(c.groups, group)
}

// leave forgets the client, and returns what it had yet to settle.
func (c *client) leave() (batches map[uint32]*batch, saidGoodbye bool) {
	s := c.server
	s.clients.mu.Lock()
	if s.clients.byID[c.clientKey] == c {
		delete(s.clients.byID, c.clientKey)
		s.metrics.clients.Dec()
	}
	s.clients.mu.Unlock()

	c.mu.Lock()
	defer c.mu.Unlock()
	c.withdraw()
	s.budgets.state.Give(c.stateBytes)
	batches, c.batches, c.attempts, c.gone, c.stateBytes = c.batches, nil, nil, true, 0
	return batches, c.saidGoodbye
}

func (c *client) isDead(now time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	limits := &c.server.limits
	if (c.stream != nil || c.openReceives.Load() > 0) && !c.saidGoodbye {
		return false // gRPC's pings vouch for it
	} else if c.missingSince.IsZero() && c.conn.closed.Load() {
		c.missingSince = now
	}
	return !c.missingSince.IsZero() && now.Sub(c.missingSince) >= limits.absence || now.Sub(c.seenAt) >= limits.silence
}

func (s *Server) tendClients() {
	ticker := time.NewTicker(s.limits.tick)
	defer ticker.Stop()
	for {
		select {
		case <-s.closing.Done():
			return
		case now := <-ticker.C:
			for _, c := range s.clients.all() {
				if s.options.Broker.RequiresLogin() {
					c.leaveForbidden()
				}
				if c.isDead(now) {
					c.bury()
				} else {
					c.renewLeases(now)
				}
			}
		}
	}
}

// heartbeat is also how a node first hears of an idle consumer that has turned to it.
func (c *call) heartbeat(request *pb.HeartbeatRequest) error {
	caller, err := c.client()
	if err == nil && request.GetClientType() != pb.ClientType_PRODUCER && request.GetGroup().GetName() != "" {
		_, err = c.join(caller, joining{group: nameOf(request.GetGroup()), push: request.GetClientType() == pb.ClientType_PUSH_CONSUMER})
	}
	if err != nil {
		return err
	}
	return c.reply(replyOK)
}

// terminate leaves the client its leases for a moment, since acks may be on their way.
func (c *call) terminate(*pb.NotifyClientTerminationRequest) error {
	if caller := c.server.clients.find(c.clientKey()); caller != nil {
		caller.mu.Lock()
		caller.withdraw()
		caller.saidGoodbye, caller.missingSince = true, time.Now()
		caller.mu.Unlock()
	}
	return c.reply(replyOK)
}

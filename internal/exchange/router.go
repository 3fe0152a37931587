package exchange

import (
	"bytes"
	"slices"

	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/catalog/catalogpb"
)

// target is where one copy of a message goes: a topic, another node's queue, or a channel's replies.
type target struct {
	topic *catalog.Topic
	// queue is set if the topic is a queue's own.
	queue  *catalogpb.NamedQueue
	remote *exclusiveQueue
	reply  replyAddress
}

func (t *target) definition() *catalogpb.NamedQueue {
	if t.remote != nil {
		return t.remote.definition
	}
	return t.queue
}

func (q *exclusiveQueue) target() target {
	if q.topic == nil {
		return target{remote: q}
	}
	return target{topic: q.topic, queue: q.definition}
}

// route is where a message goes.
type route struct {
	// start is nil if there is no such exchange.
	start   *catalog.Exchange
	targets set[target]
	// delays are the topics of the exchanges in which it waits.
	delays []*catalog.Topic
	// unknownTopics were named by a routing key.
	unknownTopics []string
	// namedLogs are the topics of the queues with x-topic that a routing key has named.
	namedLogs []*catalog.Topic
}

func (r *route) isEmpty() bool { return len(r.targets.items)+len(r.delays) == 0 }

// router finds routes for one goroutine. It allocates nothing once it has grown.
type router struct {
	route

	// The route holds for another message with the same exchange and key, at the same revisions.
	reusable  bool
	key       []byte
	revisions [2]uint64

	exchanges  set[*catalog.Exchange]
	replicated catalog.KeySearch[*catalog.Binding]
	exclusive  catalog.KeySearch[*exclusiveBinding]
	headers    headerMatcher
	// unvouched leaves out what would be among namedLogs.
	unvouched bool
}

func (s *Service) revisions() [2]uint64 {
	return [2]uint64{s.catalog.Revision(), s.exclusives.revision.Load()}
}

func (r *router) restrict(unvouched bool) {
	if unvouched != r.unvouched {
		r.unvouched, r.reusable = unvouched, false
	}
}

// find routes a letter from an exchange. The result lasts until the next call.
func (r *router) find(c *Conn, exchange []byte, l *letter) (*route, error) {
	revisions := c.s.revisions()
	if r.reusable && revisions == r.revisions && len(l.keys) == 1 && bytes.Equal(l.keys[0], r.key) && string(exchange) == r.start.Name {
		return &r.route, nil
	}
	r.namedLogs = r.namedLogs[:0]
	r.targets.clear()
	r.exchanges.clear()
	r.start, r.delays, r.unknownTopics, r.reusable, r.headers = nil, r.delays[:0], nil, false, headerMatcher{headers: l.properties.Headers}
	r.replicated.Steps, r.exclusive.Steps = 0, 0
	err := c.look(func(routes *catalog.Routes, host *catalog.VirtualHost, exclusive *exclusives) {
		if r.start = host.Exchange(exchange); r.start == nil {
			return
		}
		r.reusable, r.key, r.revisions = len(l.keys) == 1, append(r.key[:0], l.keys[0]...), revisions
		r.exchanges.add(r.start)
		for next := 0; next < len(r.exchanges.items) && !r.isSpent(); next++ {
			x := r.exchanges.items[next]
			if !r.visit(routes, exclusive, x, l) && x.Alternate != nil {
				if alternate := host.Exchange(x.Alternate); alternate != nil {
					r.exchanges.add(alternate)
				}
			}
		}
	})
	if r.isSpent() {
		r.reusable = false
		return nil, errTooMuchRouting
	}
	return &r.route, err
}

var errTooMuchRouting = refuse(ErrPrecondition, "routing the message takes more than %d steps; use fewer routing keys, or fewer and simpler bindings", catalog.MaxSteps)

func (r *router) isSpent() bool { return r.replicated.Steps+r.exclusive.Steps > catalog.MaxSteps }

func (r *router) matchesHeaders(binding []byte) bool {
	r.replicated.Steps += len(binding) / 8
	return !r.isSpent() && r.headers.matches(binding)
}

// visit reports whether the exchange matched anything.
func (r *router) visit(routes *catalog.Routes, exclusive *exclusives, x *catalog.Exchange, l *letter) (matched bool) {
	byHeaders, keys := x.Matching == catalogpb.Exchange_HEADERS, l.keys
	r.reusable = r.reusable && !byHeaders && x.Topic == ""
	if x.Topic != "" && delayMs(l.properties.Headers) > 0 {
		r.delays = append(r.delays, routes.TopicOf(x.Topic))
		return true
	} else if byHeaders || x.Matching == catalogpb.Exchange_EVERY_BINDING {
		keys = keys[:1]
	}
	for _, key := range keys {
		switch x.Matching {
		case catalogpb.Exchange_QUEUE_NAME:
			r.addQueueNamed(routes, exclusive, x.In, key)
		case catalogpb.Exchange_TOPIC_NAME:
			r.addTopicNamed(routes, key)
		default:
			for _, b := range r.replicated.Match(x.Bindings(), key) {
				if byHeaders && !r.matchesHeaders(b.Fields) {
					continue
				} else if matched = true; b.ToQueue != nil {
					r.addQueue(routes, b.ToQueue)
				} else {
					r.exchanges.add(b.ToExchange)
				}
			}
			if index := exclusive.bound[x.ID]; index != nil {
				for _, b := range r.exclusive.Match(index, key) {
					if !byHeaders || r.matchesHeaders(b.fields) {
						matched = true
						r.targets.add(b.queue.target())
					}
				}
			}
		}
	}
	return matched
}

func (r *router) addQueue(routes *catalog.Routes, q *catalog.NamedQueue) {
	if q.Work == nil {
		r.targets.add(target{topic: routes.TopicOf(q.Topic)}) // once, however many queues stand for it
	} else {
		r.targets.add(target{topic: routes.TopicOf(q.Topic), queue: q.NamedQueue})
	}
}

func (r *router) addQueueNamed(routes *catalog.Routes, exclusive *exclusives, host *catalog.VirtualHost, name []byte) {
	if q := host.Queue(name); q != nil {
		if q.Work == nil && r.unvouched {
			return
		} else if q.Work == nil {
			r.namedLogs = append(r.namedLogs, routes.TopicOf(q.Topic))
		}
		r.addQueue(routes, q)
	} else if address, is := parseReplyAddress(name); is {
		r.targets.add(target{reply: address})
	}
	for _, q := range exclusive.named(host.ID, name) {
		r.targets.add(q.target())
	}
}

func (r *router) addTopicNamed(routes *catalog.Routes, name []byte) {
	switch topic := routes.Topic(name); {
	case topic == nil:
		r.unknownTopics, r.reusable = append(r.unknownTopics, string(name)), false
	case topic.Work == nil:
		r.targets.add(target{topic: topic})
	default:
		if q, _ := routes.Owner(topic); q != nil && q.In == r.start.In { // virtual hosts stay apart
			r.addQueue(routes, q)
		}
	}
}

// set keeps the order of its items, and needs no map for a few.
type set[T comparable] struct {
	items []T
	index map[T]struct{}
}

const maxUnindexed = 8

func (s *set[T]) add(item T) (added bool) {
	if len(s.items) < maxUnindexed {
		if slices.Contains(s.items, item) {
			return false
		}
	} else {
		if s.index == nil {
			s.index = map[T]struct{}{}
		}
		for _, earlier := range s.items[len(s.index):] {
			s.index[earlier] = struct{}{}
		}
		if _, known := s.index[item]; known {
			return false
		}
	}
	s.items = append(s.items, item)
	return true
}

func (s *set[T]) clear() {
	for _, item := range s.items[:len(s.index)] { // clearing the map would take as long as its largest use
		delete(s.index, item)
	}
	s.items = s.items[:0]
}

// Package diagnose turns what the broker knows into answers for an operator: why a reader
// is behind, what ails the cluster, and the metrics of lag. It changes nothing. It may import
// api, exchange, presence, broker and what lies below them, and no front end.
package diagnose

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/exchange"
	"github.com/plaitmq/plaitmq/internal/presence"
)

const (
	// DefaultPatience is several times the 5 s between most clients' commits.
	DefaultPatience = 30 * time.Second
	// askTimeout bounds each question to another node, as an answer is wanted most while some are silent.
	askTimeout = 4 * time.Second
)

// Options is what a Service needs. Only Self and Ports may be left out.
type Options struct {
	Broker   *broker.Broker
	Presence *presence.Registry
	Routing  *exchange.Service
	Logger   *slog.Logger
	// Self describes this node to the doctor.
	Self  func() Self
	Ports []Port
}

// Service answers on one node, for the whole cluster.
type Service struct {
	Options
	// session gathers facts, once a caller has been found entitled to them.
	session *broker.Session
	lags    lagCache
}

// New returns a service that needs no closing. A broker has one.
func New(options Options) *Service {
	s := &Service{Options: options, session: options.Broker.Session(auth.Itself("diagnosis"))}
	s.serveCheckups()
	return s
}

// Subject is what an operator means by a name: a group, an AMQP queue, or a queue that stands for a group.
type Subject struct {
	// Reader is empty for an exclusive queue, which only its own node has.
	broker.Reader
	VirtualHost string
	Queue       *exchange.QueueInfo
}

// Find takes a name for a group's or, if there is none, for that of a queue in the default virtual host.
// With a virtual host it is a queue's. Without a quorum it goes by what this node knows.
func (s *Service) Find(ctx context.Context, who auth.Principal, name, vhost string) (Subject, error) {
	bounded, cancel := context.WithTimeout(ctx, askTimeout/2)
	defer cancel()
	behind := s.session.Sync(bounded)
	caller := s.Broker.Session(who)
	if g := caller.KnownGroup(name); g != nil && vhost == "" {
		return Subject{Reader: broker.Reader{Group: g}}, nil
	}
	subject := Subject{VirtualHost: cmp.Or(vhost, exchange.DefaultVirtualHost)}
	// A caller learns nothing of what it may not see, not even whether it exists.
	absent := cmp.Or(caller.May(auth.See, auth.Group(name)), behind, fmt.Errorf("%w: %.300q, nor is there such an AMQP queue", broker.ErrNoGroup, name))
	if denied := caller.May(auth.See, auth.Queue(subject.VirtualHost, name)); denied != nil && vhost == "" {
		return subject, absent
	} else if denied != nil {
		return subject, denied
	}
	info, found := s.Routing.KnownQueue(subject.VirtualHost, name)
	if !found && behind != nil {
		return subject, behind
	} else if !found {
		host, err := s.Routing.Manage(ctx, subject.VirtualHost, who)
		if err == nil {
			info, err = host.LookUpQueue(ctx, name)
		}
		if errors.Is(err, exchange.ErrNotFound) && vhost == "" {
			return subject, absent
		} else if err != nil {
			return subject, err
		}
	}
	if info.Group != "" {
		if err := caller.May(auth.See, auth.Group(info.Group)); err != nil {
			return subject, err
		}
	}
	return s.withReader(ctx, subject, info)
}

func (s *Service) withReader(ctx context.Context, subject Subject, info exchange.QueueInfo) (_ Subject, err error) {
	switch subject.Queue = &info; {
	case info.Group != "":
		subject.Group, err = s.session.Subscribe(ctx, info.Group, info.Topic) // as the queue's first use would
	case !info.Exclusive:
		subject.Work, err = s.session.Topic(info.Topic)
	}
	return subject, err
}

// Replicated returns an error for an exclusive queue.
func (s Subject) Replicated() error {
	if s.Group == nil && s.Work == nil {
		return fmt.Errorf("%w: queue %q is exclusive to a connection", exchange.ErrLocked, s.Queue.Name)
	}
	return nil
}

func (s Subject) String() string {
	if s.Queue != nil {
		return fmt.Sprintf("queue %q", s.Queue.Name)
	}
	return fmt.Sprintf("group %q", s.Group.Name)
}

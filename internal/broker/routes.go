package broker

import (
	"context"
	"fmt"
	"strings"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/catalog/catalogpb"
	"github.com/plaitmq/plaitmq/internal/cluster"
)

// Cluster is for the routing of AMQP, which reads the catalog and calls other nodes.
func (b *Broker) Cluster() *cluster.Cluster { return b.cluster }

// RemoveRoute removes a definition from the catalog's routes, and the messages of the topics that
// go with it. The error may be a catalog.Refusal.
func (s *Session) RemoveRoute(ctx context.Context, remove *catalogpb.RemoveRoute) error {
	if err := s.May(auth.Administer, auth.Cluster); err != nil {
		return err
	}
	if err := s.b.changeCatalog(ctx, &catalogpb.Command{Kind: &catalogpb.Command_RemoveRoute{RemoveRoute: remove}}); err != nil {
		return err
	}
	if err := s.b.dropDeleted(ctx); err != nil {
		s.b.opts.Logger.Warn("deleted data is not dropped yet", "error", err) // upkeep repeats it
	}
	return nil
}

// IsQueueTopic reports whether a name is reserved for the topics of AMQP's queues.
func IsQueueTopic(name string) bool { return strings.HasPrefix(name, catalog.QueueTopicPrefix) }

// checkQueueTopic keeps such a topic as its queue's declaration made it. old is nil for a new topic.
func checkQueueTopic(spec *TopicSpec, old *catalog.Topic) error {
	switch {
	case old == nil && IsQueueTopic(spec.Name):
		return fmt.Errorf("%w topic name %q: names that begin with %s belong to AMQP queues; declare the queue, or choose another",
			ErrInvalid, spec.Name, catalog.QueueTopicPrefix)
	case old == nil || old.Work == nil:
		return nil
	case spec.ReadQueues != 1 || spec.WriteQueues != 1 || spec.Readable:
		return fmt.Errorf("%w change of topic %q: it is an AMQP queue's, so it has one queue, which only AMQP's consumers read", ErrInvalid, spec.Name)
	}
	for name := range spec.Attributes {
		if strings.HasPrefix(name, "retention.") || name == catalog.CleanupPolicyAttribute {
			return fmt.Errorf("%w attribute %s of topic %q: an AMQP queue keeps each message until it is settled; use x-message-ttl or x-max-length",
				ErrInvalid, name, spec.Name)
		}
	}
	return nil
}

package broker

import (
	"context"

	"github.com/plaitmq/plaitmq/internal/journal"
	"github.com/plaitmq/plaitmq/internal/message"
)

// TakerOf says which member was last given a queue's head, by a pull or on lease. It has
// nothing if no node that answers remembers. Like a trace it reads the nodes' histories, and waits its turn.
func (b *Broker) TakerOf(ctx context.Context, at *Situation) (member, address string) {
	select {
	case b.tracer.turns <- struct{}{}:
		defer func() { <-b.tracer.turns }()
	case <-ctx.Done():
		return "", ""
	}
	search := &journal.Search{Offsets: map[message.QueueID][]int64{at.Queue: {at.Head}}, Groups: []message.GroupID{at.Group}, FromMs: at.HeadAtMs}
	_, replies := askHistories(ctx, b, methodJournal, search, b.cluster.Journal().Find)
	var latest journal.Event
	for _, reply := range replies {
		for _, e := range reply.Events {
			if e.Group == at.Group && (e.Kind == journal.Read || e.Kind == journal.Leased) && e.LastMs >= latest.LastMs {
				latest = e
			}
		}
	}
	return latest.Member, latest.Address
}

package presence

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
)

const methodAsk = "presence-ask"

// ErrNotConnected means that no node has a connection of a client, so it was not asked.
var ErrNotConnected = errors.New("the client is not connected")

// Answerer is a Peer that can put a question to its client. Both the question and the
// answer are in the front end's own form.
type Answerer interface {
	Answer(ctx context.Context, question []byte) (answer []byte)
}

// Question is for one member of a consumer group.
type Question struct {
	Protocol, Group, ClientID string
	Body                      []byte
}

type answer struct {
	Asked bool
	Body  []byte
}

// Ask puts a question to a member at most once, on whichever node it is connected.
func (r *Registry) Ask(ctx context.Context, q *Question) ([]byte, error) {
	r.mu.RLock()
	reachable, shared := r.connectionsOf(q), r.sharing
	var nodes []uint64
	for _, p := range reachable {
		if p.from != r.own && !slices.Contains(nodes, p.from.node) {
			nodes = append(nodes, p.from.node)
		}
	}
	r.mu.RUnlock()
	reply := r.askHere(ctx, q)
	for _, node := range nodes {
		if reply.Asked {
			break
		} else if err := shared.cluster.Call(ctx, node, methodAsk, q, reply); err != nil {
			return nil, fmt.Errorf("the node that client %q is connected to: %w", q.ClientID, err)
		}
	}
	if !reply.Asked {
		return nil, fmt.Errorf("%w: %q of group %q", ErrNotConnected, q.ClientID, q.Group)
	}
	return reply.Body, nil
}

func (r *Registry) askHere(ctx context.Context, q *Question) *answer {
	var peer Answerer
	r.mu.RLock()
	for _, p := range slices.Backward(r.connectionsOf(q)) {
		if own, can := p.Peer.(Answerer); can {
			peer = own
		}
	}
	r.mu.RUnlock()
	if peer == nil {
		return &answer{}
	}
	return &answer{true, peer.Answer(ctx, q.Body)}
}

// connectionsOf leaves out those of a process that waits for the client id. The oldest is first.
func (r *Registry) connectionsOf(q *Question) []placed {
	all := slices.DeleteFunc(r.gather(groupKey{Name: q.Group}), func(p placed) bool {
		return p.ClientID != q.ClientID || p.Protocol != q.Protocol || !p.from.present
	})
	rank(all)
	waiting := map[int64]bool{}
	for _, p := range all {
		if p.waits() && p.Since != p.holder.Since {
			waiting[p.Since] = true
		}
	}
	return slices.DeleteFunc(all, func(p placed) bool { return waiting[p.Since] })
}

// ProducerGroups lists the producer groups that have a member on any node, by name.
func (r *Registry) ProducerGroups() []string {
	names := map[string]struct{}{}
	r.mu.RLock()
	defer r.mu.RUnlock()
	for _, from := range r.sources {
		for key := range from.groups {
			if key.Producers {
				names[key.Name] = struct{}{}
			}
		}
	}
	return slices.Sorted(maps.Keys(names))
}

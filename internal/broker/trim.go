package broker

import (
	"context"
	"errors"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/cluster"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/shard"
	"github.com/plaitmq/plaitmq/internal/shard/shardpb"
)

// cutsPerCommand keeps sends from waiting long behind one.
const cutsPerCommand = 1024

// Trimmed is what went from one queue, or would go.
type Trimmed struct {
	Queue    Queue
	From, To int64
	Bytes    int64
	// Unread has, by group, how many of the messages it had not read.
	Unread map[string]int64
}

type trimOptions struct {
	keepUnread, preview bool
	// routine leaves the little that a long age takes as time goes by to the seals that come anyway.
	routine bool
	// book has the limits that asked for the cuts, unless a request did.
	book  *rulebook
	cause string // for the log
}

// trim is the one way in which a queue's start moves. With an error it returns what was done before.
func (b *Broker) trim(ctx context.Context, in *cluster.Shard, cuts []shard.Cut, options trimOptions) (done []Trimmed, _ error) {
	for first := 0; first < len(cuts); first += cutsPerCommand {
		if first > 0 { // the caller has seen to the first
			if err := b.cluster.Sync(ctx); err != nil {
				return done, err
			}
		}
		share, subscribers := cuts[first:min(first+cutsPerCommand, len(cuts))], b.rules().subscribers
		for i := range share {
			if q, exists := b.queueByID(share[i].Queue); exists {
				share[i].Subscribers = subscribers[q.Topic.Name]
			}
		}
		plan := shard.PlanTrim{Cuts: share, KeepUnread: options.keepUnread}
		if err := in.Query(ctx, &plan); err != nil {
			return done, err
		}
		trimmed, command, err := b.draftTrim(ctx, plan.Cuts, options)
		if err == nil && !options.preview && len(command.Starts) > 0 {
			err = b.submitTrim(ctx, in, command, trimmed, options.cause)
		}
		if err != nil {
			return done, err
		}
		done = append(done, trimmed...)
	}
	return done, nil
}

func (b *Broker) draftTrim(ctx context.Context, cuts []shard.Cut, options trimOptions) (all []Trimmed, _ *shardpb.Trim, _ error) {
	command := &shardpb.Trim{Starts: map[uint64]int64{}, PastCursors: !options.keepUnread, BlankFrom: map[uint64]int64{}}
	names := b.rules().groupNames
	var routineBytes int64
	for _, cut := range cuts {
		q, exists := b.queueByID(cut.Queue)
		if !exists || options.book != nil && options.book.topics[q.Topic.Name] != q.Topic { // its limit may have been lifted
			continue
		} else if options.book == nil {
			if err := checkTrimmable(q.Topic); err != nil {
				return nil, nil, err
			}
		}
		blankFrom, err := b.blankFrom(ctx, q, cut)
		if err != nil {
			return nil, nil, err
		} else if blankFrom < cut.Offset {
			command.BlankFrom[uint64(cut.Queue)] = blankFrom
		}
		trimmed := Trimmed{Queue: q, From: cut.Start, To: cut.Offset, Bytes: cut.Bytes, Unread: map[string]int64{}}
		for _, at := range cut.Behind {
			if name, exists := names[at.Group]; exists && at.Offset < blankFrom {
				trimmed.Unread[name] = blankFrom - at.Offset
			}
			if at.Unbegun {
				command.Unbegun = append(command.Unbegun, &shardpb.Trim_Reader{Group: uint64(at.Group), Queue: uint64(cut.Queue)})
			}
		}
		if all = append(all, trimmed); cut.Offset > cut.Start {
			command.Starts[uint64(cut.Queue)] = cut.Offset
		}
		if options.routine && !isBrisk(new(b.retentionOf(q.Topic))) {
			routineBytes += cut.Bytes
		} else {
			command.Bytes += cut.Bytes
		}
	}
	if routineBytes >= muchBytes {
		command.Bytes += routineBytes
	}
	return all, command, nil
}

// blankFrom spares a group that has only markers, aborted records and gaps left from being counted as a loser.
func (b *Broker) blankFrom(ctx context.Context, q Queue, cut shard.Cut) (int64, error) {
	blank := cut.Offset
	for i := len(cut.Behind) - 1; i >= 0 && (cut.HasTransactions || q.Topic.Compacts()); i-- {
		next, err := b.nextMessage(ctx, q, cut.Behind[i].Offset)
		if errors.Is(err, ErrUnavailable) || ctx.Err() != nil {
			return 0, errors.Join(err, ctx.Err())
		} else if err != nil || next < cut.Offset { // what cannot be read is taken for a message
			break
		}
		blank = cut.Behind[i].Offset
	}
	return blank, nil
}

// nextMessage looks inside a batch only if compaction may have thinned it.
func (b *Broker) nextMessage(ctx context.Context, q Queue, offset int64) (int64, error) {
	if !q.Topic.Compacts() {
		return b.skipHidden(ctx, q, offset)
	}
	next, _, err := b.Session(auth.Itself("retention")).StoredFrom(ctx, q, offset)
	if errors.Is(err, ErrNoMessage) {
		err = nil
	}
	return next, err
}

// submitTrim replaces the losses that were foreseen with those that the shard counted.
func (b *Broker) submitTrim(ctx context.Context, in *cluster.Shard, command *shardpb.Trim, trimmed []Trimmed, cause string) error {
	result, err := control(ctx, in, &shardpb.Command{Kind: &shardpb.Command_Trim{Trim: command}})
	if err != nil {
		return err
	}
	byQueue := make(map[message.QueueID]Trimmed, len(trimmed))
	for _, q := range trimmed {
		clear(q.Unread)
		byQueue[q.Queue.ID()] = q
	}
	_, losses := shard.TrimOutcome(result)
	names := b.rules().groupNames
	for _, loss := range losses {
		if name, exists := names[loss.Group]; exists {
			q := byQueue[loss.Queue]
			q.Unread[name] = loss.Messages
			b.deletedUnread.Add(uint64(loss.Messages))
			b.losses.add(lossKey{name, q.Queue.Topic.Name, cause}, loss.Messages)
		}
	}
	return nil
}

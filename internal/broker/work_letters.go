package broker

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/shard"
	"github.com/plaitmq/plaitmq/internal/shard/shardpb"
)

// A work queue's dead letters lie in other work queues, perhaps of other shards. So one is first copied back and then
// settled, and its queue remembers the copy for this long, in case the second step has to be repeated.
const redriveWindow = 7 * 24 * time.Hour

// WorkLetters is the dead letters of a work queue.
type WorkLetters struct {
	Of *catalog.Topic
	// In are the work queues that hold them, among other messages.
	In []*catalog.Topic
	// Explain reports whether a message is one of them, and why and after how many tries it died.
	Explain func(*message.Stored) (reason string, tries int, is bool)
	// Revive fills in a record with the message as it was before it died.
	Revive func(*message.Stored, *message.Record) error
}

func (s *Session) eachWorkLetterPage(ctx context.Context, filter DeadLetterFilter, handle func([]DeadLetter) error) error {
	left := filter.limit()
	for _, topic := range filter.Work.In {
		q := Queue{Topic: topic}
		status, err := s.b.queueStatus(ctx, q, shard.QueueStatus{})
		for unread := status.Bounds; err == nil && unread.Start < unread.End && left > 0; {
			if err := filter.reader.MayOnTopic(auth.Read, topic); err != nil { // each time, as a redrive can take hours
				return err
			}
			var page []DeadLetter
			page, err = s.b.readWorkLetters(ctx, q, &unread, &filter)
			if page = page[:min(len(page), left)]; err == nil && len(page) > 0 {
				err, left = handle(page), left-len(page)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// readWorkLetters returns the matches among the next few, and moves unread past those.
func (b *Broker) readWorkLetters(ctx context.Context, q Queue, unread *Bounds, filter *DeadLetterFilter) (page []DeadLetter, err error) {
	settled := shard.AreSettled{LedgerID: shard.LedgerID{Queue: q.ID()}}
	unread.Start, err = b.readOnly(ctx, nil, q, []Bounds{*unread}, deadLetterPage, deadLetterPageBytes, func(m *message.Stored) {
		reason, tries, is := filter.Work.Explain(m)
		if !is || m.StoredAtMs < filter.FromMs || filter.ToMs != 0 && m.StoredAtMs > filter.ToMs {
			return
		}
		found := own(m, q)
		d := DeadLetter{Queue: q, Offset: m.Offset, StoredAtMs: m.StoredAtMs, Topic: filter.Work.Of.Name, Reason: reason, Tries: tries, stored: &found.Stored}
		if filter.matches(&d, d.stored) {
			page, settled.Offsets = append(page, d), append(settled.Offsets, m.Offset)
		}
	})
	if err == nil && len(page) > 0 {
		err = b.shardOf(q).Query(ctx, &settled)
	}
	if err != nil {
		return nil, err
	}
	open := page[:0]
	for i := range page {
		if !settled.Are[i] {
			open = append(open, page[i])
		}
	}
	return open, nil
}

// checkUnconsumed keeps a consumer and an operator from both taking a letter.
func (s *Session) checkUnconsumed(ctx context.Context, holder *catalog.Topic) error {
	depth := shard.Depth{Rules: Source{Topic: holder}.rules(0)}
	err := s.b.shardOf(Queue{Topic: holder}).Query(ctx, &depth)
	if err == nil && (depth.Consumers > 0 || depth.Unsettled > depth.Ready) {
		err = fmt.Errorf("%w: the queue that holds the dead letters (topic %q) is being consumed; stop its consumers first", ErrRefused, holder.Name)
	}
	return err
}

func (s *Session) redriveWork(ctx context.Context, filter DeadLetterFilter, step int, limiter *rate.Limiter, report func(*DeadLetter, error) error) error {
	return s.eachWorkLetterPage(ctx, filter, func(page []DeadLetter) error {
		for letters := range slices.Chunk(page, step) {
			if err := limiter.WaitN(ctx, len(letters)); err != nil {
				return err
			} else if err := filter.mayGoOn("redrive continued"); err != nil {
				return err
			} else if err := s.checkUnconsumed(ctx, letters[0].Queue.Topic); err != nil {
				return err
			} else if err := s.reviveAll(ctx, filter.Work, letters, report); err != nil {
				return err
			}
		}
		return nil
	})
}

func (s *Session) reviveAll(ctx context.Context, work *WorkLetters, letters []DeadLetter, report func(*DeadLetter, error) error) error {
	batch, to, outcomes := Batch{isCopy: true}, Queue{Topic: work.Of}, make([]error, len(letters))
	var record message.Record
	var sent []int
	for i := range letters {
		once := shard.Conditions{ID: shard.HashID(fmt.Append(nil, letters[i].Queue.ID(), letters[i].Offset)), WindowMs: redriveWindow.Milliseconds()}
		if outcomes[i] = work.Revive(letters[i].stored, &record); outcomes[i] == nil {
			once.Terms, outcomes[i] = s.b.admit(to, &record)
		}
		if outcomes[i] == nil {
			batch.add(to, &record, &once)
			sent = append(sent, i)
		}
	}
	offsets, sendErr := s.SendAndWait(ctx, &batch)
	if sendErr == nil && s.b.cluster.Async() { // or a power cut could keep a letter's end and lose its copy
		sendErr = s.b.shardOf(to).Query(ctx, &shard.Flush{})
	}
	var stored []DeadLetter
	for record, i := range sent {
		if _, outcomes[i] = Outcome(offsets, record, sendErr); outcomes[i] == nil && sendErr == nil {
			stored = append(stored, letters[i])
		}
	}
	err := cmp.Or(sendErr, s.b.settleLetters(ctx, stored))
	for i := range letters {
		if outcomes[i] == nil && err != nil {
			outcomes[i] = fmt.Errorf("%w: it was sent, and may still be listed: %s", ErrOutcomeUnknown, err.Error())
		} else if outcomes[i] == nil {
			s.b.holdMetrics.redriven.Inc()
		}
		if err := report(&letters[i], outcomes[i]); err != nil {
			return err
		}
	}
	return err
}

func (s *Session) dropWorkLetters(ctx context.Context, filter DeadLetterFilter, report func(*DeadLetter, error) error) error {
	return s.eachWorkLetterPage(ctx, filter, func(page []DeadLetter) error {
		err := cmp.Or(filter.mayGoOn("dropping of dead letters continued"), s.checkUnconsumed(ctx, page[0].Queue.Topic))
		if err == nil {
			err = s.b.settleLetters(ctx, page)
		}
		for i := 0; i < len(page) && err == nil; i++ {
			err = report(&page[i], nil)
		}
		return err
	})
}

// settleLetters takes some letters of one queue out of it.
func (b *Broker) settleLetters(ctx context.Context, letters []DeadLetter) error {
	if len(letters) == 0 {
		return nil
	}
	q := letters[0].Queue
	change := shard.LedgerID{Queue: q.ID()}.Change(shardpb.LeaseChange_SETTLE)
	for i := range letters {
		change.Ranges, change.Bytes = append(change.Ranges, letters[i].Offset, letters[i].Offset+1), change.Bytes+int64(letters[i].stored.Size())
	}
	_, err := wait(ctx, func(done func([]int64, error)) { b.shardOf(q).Submit(shard.Leases(change), done) })
	return err
}

package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"golang.org/x/time/rate"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/format/rocketmq"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/shard"
	"github.com/plaitmq/plaitmq/internal/shard/shardpb"
)

const (
	deadLetterPage      = 512
	deadLetterPageBytes = 4 << 20
)

// DeadLetterFilter picks among a group's dead letters. Fields that are zero pick all.
type DeadLetterFilter struct {
	// Work, if set, takes the place of Group.
	Work         *WorkLetters
	Group        string
	FromMs, ToMs int64  // of when it became one
	Key          string // or the producer's id
	Reason       string
	Topic        string // that it first came from
	// Where must not block.
	Where    func(*message.Message) bool
	MaxCount int

	reader *Session // is shown none from a topic that it may not read
}

// DeadLetter is one that has been neither redriven nor dropped.
type DeadLetter struct {
	Sample
	Queue              Queue
	Offset, StoredAtMs int64
	Topic, Reason      string
	Tries              int

	sent   rocketmq.Sent   // of a group's
	stored *message.Stored // of a work queue's
}

func (d *DeadLetter) place() message.Place {
	return message.Place{Queue: d.Queue.ID(), Offset: d.Offset}
}

// DeadLetters visits those that match, queue by queue, until visit returns an error.
func (s *Session) DeadLetters(ctx context.Context, filter DeadLetterFilter, visit func(*DeadLetter) error) error {
	filter.reader = s
	if err := s.May(auth.Read, filter.owner()); err != nil {
		return err
	}
	s = s.Vouched()
	return s.eachDeadLetterPage(ctx, filter, func(page []DeadLetter) (err error) {
		for i := 0; i < len(page) && err == nil; i++ {
			err = visit(&page[i])
		}
		return err
	})
}

// Redrive gives dead letters to their group again, with all their tries, at up to
// perSecond; 0 has no limit. Each is marked in the step that stores its copy, so none is
// sent twice: one that another run took first is reported with ErrSettled.
func (s *Session) Redrive(ctx context.Context, filter DeadLetterFilter, perSecond float64, report func(*DeadLetter, error) error) error {
	filter.reader = s
	if err := s.mayEndDeadLetters("redrive begun", filter.owner()); err != nil {
		return err
	}
	s = s.Vouched()
	step, limiter := deadLetterPage, rate.NewLimiter(rate.Inf, 0)
	if perSecond > 0 {
		step = int(min(max(perSecond/20, 1), deadLetterPage))
		limiter = rate.NewLimiter(rate.Limit(perSecond), step)
	}
	s.logChange("redrive begun", filter.subject()...)
	if filter.Work != nil {
		return s.redriveWork(ctx, filter, step, limiter, report)
	}
	return s.eachDeadLetterPage(ctx, filter, func(page []DeadLetter) error {
		target, err := s.redriveTarget(ctx, filter.Group, page[0].Queue)
		for letters := range slices.Chunk(page, step) {
			if err == nil {
				err = limiter.WaitN(ctx, len(letters))
			}
			if err == nil {
				err = filter.mayGoOn("redrive continued")
			}
			if err == nil {
				err = s.redrive(ctx, letters, target, report)
			}
		}
		return err
	})
}

// mayEndDeadLetters wants Read too, as the caller is told of each.
func (s *Session) mayEndDeadLetters(what string, owner auth.Resource) error {
	if err := s.mayChange(what, auth.Manage, owner); err != nil {
		return err
	}
	return s.mayChange(what, auth.Read, owner)
}

// mayGoOn comes before each step, since at a low rate even one page takes minutes.
func (f *DeadLetterFilter) mayGoOn(what string) error {
	return f.reader.mayEndDeadLetters(what, f.owner())
}

func (s *Session) redriveTarget(ctx context.Context, group string, from Queue) (Queue, error) {
	_, err := s.Subscribe(ctx, group, catalog.RetryPrefix+group)
	if err != nil {
		return Queue{}, err
	}
	topic, err := s.GroupTopic(ctx, catalog.RetryPrefix, group)
	if err == nil && topic.ReadQueues <= from.Number {
		topic, err = s.ChangeTopic(ctx, topic.Name, func(spec *TopicSpec) error {
			spec.ReadQueues = max(spec.ReadQueues, from.Number+1)
			return nil
		})
	}
	if err == nil && topic.Shards[from.Number] != from.shard() {
		err = fmt.Errorf("%w: queue %d of %q was placed apart from that of %q; delete the first once it is empty, and it is made anew",
			ErrRefused, from.Number, topic.Name, from.Topic.Name)
	}
	return Queue{topic, from.Number}, err
}

func (s *Session) redrive(ctx context.Context, letters []DeadLetter, target Queue, report func(*DeadLetter, error) error) error {
	var batch Batch
	var record message.Record
	for i := range letters {
		m := letters[i].sent
		m.ReconsumeTimes = 0
		m.Properties.Remove(nil, ReasonHeader, rocketmq.PropertyRetries, rocketmq.PropertyMaxRetries)
		if err := m.Fill(&record); err != nil {
			return err
		}
		batch.add(target, &record, &shard.Conditions{Source: letters[i].place()})
	}
	offsets, sendErr := s.SendAndWait(ctx, &batch)
	for i := range letters {
		_, outcome := Outcome(offsets, i, sendErr)
		if outcome == nil {
			s.b.holdMetrics.redriven.Inc()
		}
		if err := report(&letters[i], outcome); err != nil {
			return err
		}
	}
	return sendErr
}

// DropDeadLetters gives dead letters up, so that retention can take them.
func (s *Session) DropDeadLetters(ctx context.Context, filter DeadLetterFilter, report func(*DeadLetter, error) error) error {
	filter.reader = s
	if err := s.mayEndDeadLetters("dropping of dead letters begun", filter.owner()); err != nil {
		return err
	}
	s = s.Vouched()
	s.logChange("dropping of dead letters begun", filter.subject()...)
	if filter.Work != nil {
		return s.dropWorkLetters(ctx, filter, report)
	}
	return s.eachDeadLetterPage(ctx, filter, func(page []DeadLetter) error {
		if err := filter.mayGoOn("dropping of dead letters continued"); err != nil {
			return err
		}
		items := make([]*shardpb.Settle_Item, len(page))
		for i := range page {
			items[i] = &shardpb.Settle_Item{Action: shardpb.Settle_DROP, Queue: uint64(page[i].Queue.ID()), Offset: page[i].Offset}
		}
		results, err := control(ctx, s.b.shardOf(page[0].Queue), settleCommand(ByOperator, items...))
		for i := 0; i < len(results) && err == nil; i++ {
			if results[i] == 0 {
				err = report(&page[i], nil)
			} else {
				err = report(&page[i], ErrSettled)
			}
		}
		return err
	})
}

// eachDeadLetterPage ends where the queues did when it began, so that a message which
// fails again meanwhile is not taken a second time. A page is of one queue, and not empty.
func (s *Session) eachDeadLetterPage(ctx context.Context, filter DeadLetterFilter, handle func([]DeadLetter) error) error {
	if filter.Work != nil {
		return s.eachWorkLetterPage(ctx, filter, handle)
	}
	topic, err := s.Topic(catalog.DeadLetterPrefix + filter.Group)
	if errors.Is(err, ErrNoTopic) {
		_, err = s.Group(filter.Group)
		return err
	} else if err != nil {
		return err
	}
	ranges := make([]Bounds, len(topic.Queues))
	for number := range ranges {
		if ranges[number], err = s.deadLetterRange(ctx, Queue{topic, number}, filter.FromMs); err != nil {
			return err
		}
	}
	left := filter.limit()
	for number, unread := range ranges {
		for unread.Start < unread.End && left > 0 {
			if err := filter.reader.MayOnTopic(auth.Read, topic); err != nil { // a redrive can take hours
				return err
			}
			page, err := s.readDeadLetters(ctx, Queue{topic, number}, &unread, &filter)
			if page = page[:min(len(page), left)]; err == nil && len(page) > 0 {
				err, left = handle(page), left-len(page)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Session) deadLetterRange(ctx context.Context, q Queue, fromMs int64) (Bounds, error) {
	status, err := s.Status(ctx, q)
	if err != nil {
		return Bounds{}, err
	}
	first := shard.FirstUnsettled{Queue: q.ID(), BeforeMs: math.MaxInt64}
	if err := s.b.shardOf(q).Query(ctx, &first); err != nil {
		return Bounds{}, err
	}
	since, err := s.OffsetAt(ctx, q, fromMs)
	return Bounds{Start: max(first.Offset, since), End: status.End}, err
}

// readDeadLetters returns the matches among the next few, and moves unread past those.
func (s *Session) readDeadLetters(ctx context.Context, q Queue, unread *Bounds, filter *DeadLetterFilter) ([]DeadLetter, error) {
	var read []Found
	request := ReadRequest{Queue: q, Offset: unread.Start, MaxCount: deadLetterPage}
	keep := func(r *message.Stored) {
		if r.Offset < unread.End && r.StoredAtMs <= cmp.Or(filter.ToMs, math.MaxInt64) {
			read = append(read, own(r, q))
		}
	}
	result, err := s.readPage(ctx, request, keep)
	if err != nil {
		return nil, err
	}
	if result.Next == unread.Start && result.Start <= unread.Start { // an open transaction is in the way
		unread.End = unread.Start
	}
	unread.Start = max(result.Next, result.Start)
	var marks shard.GetHolds
	for i := range read {
		marks.Places = append(marks.Places, message.Place{Queue: q.ID(), Offset: read[i].Offset})
	}
	err = s.b.shardOf(q).Query(ctx, &marks)
	var page []DeadLetter
	for i := 0; i < len(read) && err == nil; i++ {
		if marks.Holds[i].State == NoHold {
			page, err = filter.appendMatch(s.b, page, &read[i])
		}
	}
	return page, err
}

// readPage is Read with a limit on bytes that gives way to a single larger message.
func (s *Session) readPage(ctx context.Context, request ReadRequest, visit func(*message.Stored)) (ReadResult, error) {
	for request.MaxBytes = deadLetterPageBytes; ; {
		result, err := s.Read(ctx, request, visit)
		if err != nil || result.NeedBytes <= request.MaxBytes {
			return result, err
		}
		request.MaxBytes = result.NeedBytes
	}
}

func (f *DeadLetterFilter) appendMatch(b *Broker, page []DeadLetter, found *Found) ([]DeadLetter, error) {
	if f.reader.MayReadMessage(found.In.Topic, &found.Stored) != nil {
		return page, nil
	}
	sent, err := b.copyOf(&found.Stored, found.In.Topic)
	if err != nil {
		return nil, err
	}
	d := DeadLetter{
		Queue: found.In, Offset: found.Offset, StoredAtMs: found.StoredAtMs, Tries: int(sent.ReconsumeTimes), sent: sent,
		Topic: string(sent.Properties.Get(rocketmq.PropertyRetryTopic)), Reason: string(sent.Properties.Get(ReasonHeader)),
	}
	if f.matches(&d, &found.Stored) {
		page = append(page, d)
	}
	return page, nil
}

// matches leaves the times to its caller, and gives a letter that matches its sample.
func (f *DeadLetterFilter) matches(d *DeadLetter, stored *message.Stored) bool {
	if f.Topic != "" && f.Topic != d.Topic || f.Reason != "" && f.Reason != d.Reason ||
		f.Key != "" && !hasKey(stored, string(message.FromText([]byte(f.Key)))) {
		return false
	}
	m := decodeAnyhow(stored)
	if f.Where != nil && !f.Where(&m) {
		return false
	}
	d.Sample = sampleOfMessage(m)
	return true
}

func (f *DeadLetterFilter) limit() int { return cmp.Or(f.MaxCount, math.MaxInt) }

func (f *DeadLetterFilter) owner() auth.Resource {
	if f.Work != nil {
		return auth.Topic(f.Work.Of.Name)
	}
	return auth.Group(f.Group)
}

func (f *DeadLetterFilter) subject() []any { return []any{f.owner().Kind.String(), f.owner().Name} }

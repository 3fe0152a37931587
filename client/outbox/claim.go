package outbox

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/plaitmq/plaitmq/client"
)

const (
	// A round stops at whichever of these it reaches first.
	maxTopicsAtOnce, maxRoundBytes = 64, 8 << 20
	// No round begins while claims of this size are on their way.
	maxClaimedBytes = 32 << 20
	// claimBytes is what a claim counts for beside its messages.
	claimBytes = 64 << 10
	// patience is how long other topics wait for a slow one, before that gets its own lane.
	patience = 250 * time.Millisecond
	// askTimeout bounds a question to the broker that a round waits for.
	askTimeout = 2 * time.Second
)

func (t *term) hasRoom() bool {
	bytes := 0
	for _, c := range t.state.claims {
		bytes += claimBytes + c.bytes
	}
	return bytes < maxClaimedBytes
}

// serveFresh reads from the lowest id every time, since a lower one can commit late.
func (t *term) serveFresh(ctx context.Context) error {
	rows, err := t.store.read(ctx, freshLane, t.freshLimit)
	if err != nil || len(rows) == 0 {
		return err
	}
	t.idle = false
	r, read := round{term: t}, len(rows)
	rows = slices.DeleteFunc(rows, func(row row) bool {
		lane := topicLane(row.topic)
		if t.detours[lane] != nil {
			r.edits.move(row.id, lane)
		}
		return t.detours[lane] != nil
	})
	left, err := r.claim(ctx, rows)
	if t.freshLimit = min(2*t.freshLimit, client.MaxStampedMessages); left > 0 {
		t.freshLimit = min(read-left+maxTopicsAtOnce, client.MaxStampedMessages) // so as not to read large rows many times
	}
	if err == nil {
		t.await(r.claims)
	}
	return err
}

func (t *term) serveDetour(ctx context.Context, lane int64) error {
	d := t.detours[lane]
	rows, err := t.store.read(ctx, lane, d.limit)
	if err != nil {
		return err
	} else if len(rows) == 0 {
		delete(t.detours, lane)
		return nil
	}
	d.due, d.limit = time.Now(), min(2*d.limit, client.MaxStampedMessages)
	r := round{term: t}
	_, err = r.claim(ctx, rows)
	d.busy = len(r.claims) > 0
	return err
}

// await gives the claims that take too long their own lanes.
func (t *term) await(claims []*claim) {
	for deadline := time.After(patience); len(claims) > 0; {
		select {
		case o := <-t.outcomes:
			t.arrived, claims = append(t.arrived, o), slices.DeleteFunc(claims, func(c *claim) bool { return c == o.claim })
		case <-deadline:
			for _, c := range claims {
				t.divert(topicLane(c.Topic)).busy = true
			}
			return
		}
	}
}

// round turns rows into claims. It takes each topic's rows in order, and after one that it leaves no other.
type round struct {
	*term
	edits   edits
	claims  []*claim
	parcels map[string]*parcel // by topic
	blocked map[int64]int64    // the lowest id in each key's lane
	voided  map[client.Stamp]client.Voided
}

// parcel is a round's share of one topic.
type parcel struct {
	claim    claim
	messages []client.Routed
	closed   bool
}

// claim starts to send rows, of whose topics no claim is on its way. It returns how many did not fit.
func (r *round) claim(ctx context.Context, rows []row) (left int, err error) {
	left, rows = len(rows), fitting(rows)
	left -= len(rows)
	if rows, err = r.store.load(ctx, rows); err != nil {
		return 0, err
	} else if err := r.findBlocked(ctx, rows); err != nil {
		return 0, err
	}
	asking, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	r.parcels, r.voided = map[string]*parcel{}, map[client.Stamp]client.Voided{}
	for i := range rows {
		if err := r.add(asking, &rows[i]); err != nil {
			return 0, err
		}
	}
	// The clock keeps a database that was restored from using a number again.
	r.state.number = max(r.state.number+1, time.Now().UnixMicro())
	for topic, p := range r.parcels {
		if len(p.messages) > 0 {
			c := p.claim // a copy, which does not keep the messages alive
			c.Topic, c.Number = topic, r.state.number
			r.claims = append(r.claims, &c)
		}
	}
	if len(r.claims) == 0 && r.edits.count() == 0 {
		return left, nil
	}
	r.state.claims = append(r.state.claims, r.claims...)
	if err := r.commit(ctx, &r.edits, len(r.claims) > 0); err != nil {
		return 0, err
	}
	for _, c := range r.claims {
		t, messages := r.term, r.parcels[c.Topic].messages
		t.workers.Go(func() { t.report(t.send(c, messages)) })
	}
	return left, nil
}

// fitting keeps the rows that a round has room for, which include the first.
func fitting(rows []row) []row {
	total, byTopic := int64(0), map[string]int64{}
	return slices.DeleteFunc(rows, func(r row) bool {
		before, known := byTopic[r.topic]
		if total >= maxRoundBytes || !known && len(byTopic) == maxTopicsAtOnce {
			return true
		}
		if byTopic[r.topic] += r.size; known && before+r.size > client.MaxStampedBytes {
			return true
		}
		total += r.size
		return false
	})
}

func (r *round) findBlocked(ctx context.Context, rows []row) (err error) {
	var lanes []int64
	for i := 0; i < len(rows) && r.keysBlocked; i++ {
		if rows[i].key != "" {
			lanes = append(lanes, keyLane(&rows[i]))
		}
	}
	slices.Sort(lanes)
	r.blocked, err = r.store.firstIDs(ctx, slices.Compact(lanes))
	return err
}

func (r *round) add(ctx context.Context, row *row) error {
	p := r.parcels[row.topic]
	if p == nil {
		p = new(parcel)
		r.parcels[row.topic] = p
	}
	if p.closed || r.setAside(row) {
		return nil
	}
	m, err := row.message()
	if err != nil {
		r.fail(row, err)
		return nil
	}
	routed, err := r.Client.Route(ctx, m.Message)
	stored := false
	if m.Attempt != (client.Stamp{}) && err == nil {
		stored, err = r.wasStored(ctx, m)
	}
	switch {
	case errors.Is(err, client.ErrClosed):
		return err
	case isHopeless(err):
		r.fail(row, err)
	case err != nil:
		p.closed = true
		r.postpone(row.topic, err)
	case stored:
		r.edits.deleted = append(r.edits.deleted, row.id)
	case len(p.messages) > 0 && p.claim.bytes+routed.Size() > client.MaxStampedBytes:
		p.closed = true
	default:
		if len(p.messages) == 0 {
			p.claim.firstLane = keyLane(row)
		}
		p.messages, p.claim.bytes = append(p.messages, routed), p.claim.bytes+routed.Size()
		p.claim.IDs, p.claim.Queues = append(p.claim.IDs, row.id), append(p.claim.Queues, routed.Queue)
	}
	return nil
}

// setAside moves a row that has an error, or is behind one that has, to its key's lane.
func (r *round) setAside(row *row) bool {
	if len(r.blocked) == 0 && !row.failed {
		return false
	}
	lane := keyLane(row)
	if first, found := r.blocked[lane]; !found || first > row.id {
		if !row.failed {
			return false
		}
		r.blocked[lane], r.keysBlocked = row.id, true
	}
	r.edits.move(row.id, lane)
	return true
}

func (r *round) fail(row *row, cause error) {
	lane := keyLane(row)
	r.blocked[lane] = row.id
	r.edits.fail(row.id, lane, row.topic, cause)
}

// wasStored settles the send of a message that the Fallback kept.
func (r *round) wasStored(ctx context.Context, m client.Unsent) (_ bool, err error) {
	voided, known := r.voided[m.Attempt]
	if !known {
		if voided, err = r.Client.Void(ctx, m.Topic, m.Attempt); err != nil {
			return false, err
		}
		r.voided[m.Attempt] = voided
	}
	return voided.Latest == m.Attempt.Number && slices.Contains(voided.Stored, m.Queue), nil
}

package load

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

// lender is a Leaser that gives one fixed batch and then nothing more.
type lender struct {
	ctx          context.Context
	numbers      []uint64
	acks         int
	refusesAcks  bool
	answersAfter time.Duration
}

var errAckRefused = errors.New("ack refused")

func (l *lender) ask(int) error     { return nil }
func (l *lender) flush() error      { return nil }
func (l *lender) ack(*leased) error { l.acks++; return nil }

func (l *lender) next() (batch []leased, isAck bool, _ error) {
	switch {
	case l.acks > 0 && l.refusesAcks:
		return nil, true, errAckRefused
	case l.acks > 0:
		l.acks--
		time.Sleep(l.answersAfter)
		return nil, true, nil
	case l.numbers == nil:
		<-l.ctx.Done()
		return nil, false, l.ctx.Err()
	}
	for _, number := range l.numbers {
		batch = append(batch, leased{body: body(testSeed, number)})
	}
	l.numbers = nil
	return batch, false, nil
}

func TestDrain(t *testing.T) {
	const work = 10 * time.Millisecond
	for name, test := range map[string]struct {
		consumers [2]lender
		want      error
		elapsed   time.Duration
	}{
		"a key each":           {[2]lender{{numbers: []uint64{0, 2}}, {numbers: []uint64{1, 3}}}, nil, 2 * work},
		"slow acks":            {[2]lender{{numbers: []uint64{0, 2}}, {numbers: []uint64{1, 3}, answersAfter: work}}, nil, 4 * work},
		"a key backwards":      {[2]lender{{numbers: []uint64{2, 0}}, {numbers: []uint64{1, 3}}}, ErrOutOfOrder, 0},
		"a key in two at once": {[2]lender{{numbers: []uint64{0, 1}}, {numbers: []uint64{2, 3}}}, ErrOutOfOrder, 0},
		"one missing":          {[2]lender{{numbers: []uint64{0, 2}}, {numbers: []uint64{1}}}, ErrMissing, 0},
		"one twice":            {[2]lender{{numbers: []uint64{0, 2}}, {numbers: []uint64{1, 1}}}, ErrRepeated, 0},
		"an ack refused":       {[2]lender{{numbers: []uint64{0, 2}}, {numbers: []uint64{1, 3}, refusesAcks: true}}, errAckRefused, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				dial := func(ctx context.Context, consumer int) (Leaser, error) {
					test.consumers[consumer].ctx = ctx
					return &test.consumers[consumer], nil
				}
				elapsed, err := Drain{Consumers: 2, Batch: 2, Work: work, Keys: 2}.Run(t.Context(), dial, &Ledger{Seed: testSeed}, 4)
				if !errors.Is(err, test.want) || elapsed != test.elapsed {
					t.Fatalf("got %v after %v, want %v after %v", err, elapsed, test.want, test.elapsed)
				}
			})
		})
	}
}

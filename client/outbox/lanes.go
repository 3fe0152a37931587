package outbox

import (
	"context"
	"database/sql"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/plaitmq/plaitmq/client"
)

// Rows that must wait are moved out of the way, so that no poll reads past them. The column lane says where:
//
//	0         fresh rows
//	negative  those of one topic that is slow or refuses, which is then served on its own
//	positive  a failed row, and those behind it with its topic and key
//
// While a lane has rows, later ones of its topic or key join it. That keeps their order.
const freshLane = 0

const (
	firstPause, longestPause = 100 * time.Millisecond, 2 * time.Second
	releasedAtOnce           = 1000
)

func topicLane(topic string) int64 { return -1 - int64(xxhash.Sum64String(topic)>>2) }

// keyLane is a lane of its own for a row without a key, which holds up no other.
func keyLane(r *row) int64 {
	name := r.topic + "\x00k" + r.key
	if r.key == "" {
		name = r.topic + "\x00i" + strconv.FormatInt(r.id, 10)
	}
	return 1 + int64(xxhash.Sum64String(name)>>2)
}

// detour is a topic that is served from its own lane, until that is empty.
type detour struct {
	limit int // of rows in its next claim
	due   time.Time
	pause time.Duration // the last one, or 0 if the topic took its last claim
	busy  bool          // a claim is on its way
}

func (t *term) divert(lane int64) *detour {
	if t.detours[lane] == nil {
		t.detours[lane] = &detour{limit: client.MaxStampedMessages, due: time.Now()}
	}
	return t.detours[lane]
}

// postpone tries a topic again later, with a single row.
func (t *term) postpone(topic string, cause error) {
	d := t.divert(topicLane(topic))
	if t.Stats.Errors.Add(1); d.pause == 0 {
		t.Logger.Warn("the outbox's rows for a topic must wait", "topic", topic, "error", cause)
	}
	d.pause = min(max(2*d.pause, firstPause), longestPause)
	d.due, d.limit = time.Now().Add(d.pause), 1
}

// dueDetour returns the lane that has been due for longest, or freshLane.
func (t *term) dueDetour() (lane int64) {
	earliest := time.Now()
	for l, d := range t.detours {
		if !d.busy && !d.due.After(earliest) {
			lane, earliest = l, d.due
		}
	}
	return lane
}

// findLanes picks up what earlier relays moved aside.
func (t *term) findLanes(ctx context.Context) (err error) {
	for lane := int64(math.MinInt64); lane <= freshLane; {
		if lane, err = t.store.laneAfter(ctx, lane); err != nil {
			return err
		} else if lane < freshLane {
			t.divert(lane)
		}
		t.keysBlocked = lane != math.MaxInt64
	}
	return nil
}

// release moves the first rows of keys that are no longer blocked to their topics' lanes. In the
// fresh lane, later rows could overtake them from there.
func (t *term) release(ctx context.Context) error {
	lanes := t.unblocked[:min(len(t.unblocked), maxListed)]
	var e edits
	count, blocked, last := 0, map[int64]bool{}, int64(math.MaxInt64)
	err := t.store.among("lane", lanes, func(condition string, args []any) error {
		query := "SELECT lane, id, " + t.store.start("topic") + ", error IS NOT NULL FROM " + t.store.byLane + " WHERE " + condition + " ORDER BY lane, id LIMIT ?"
		return t.store.each(ctx, query, append(args, releasedAtOnce), func(result *sql.Rows) error {
			var r row
			var lane int64
			if err := result.Scan(&lane, &r.id, &r.topic, &r.failed); err != nil {
				return err
			}
			if blocked[lane] = blocked[lane] || r.failed; !blocked[lane] {
				e.move(r.id, topicLane(r.topic))
			}
			if count++; count == releasedAtOnce {
				last = lane
			}
			return nil
		})
	})
	if err != nil {
		return err
	}
	unfinished := slices.DeleteFunc(slices.Clone(lanes), func(lane int64) bool { return lane < last || blocked[lane] })
	t.unblocked = append(unfinished, t.unblocked[len(lanes):]...)
	for _, m := range e.moved {
		t.divert(m.lane)
	}
	return t.commit(ctx, &e, false)
}

package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	// A member fetches what its workers will get through in lookAhead, up to maxAhead
	// messages. What has waited for maxUnbegun all the same goes back for others to do.
	lookAhead, maxUnbegun = 50 * time.Millisecond, time.Second
	maxAhead              = 4 * maxReceiveCount
	// With fewer than this ahead, each finished message may call for another.
	fewAhead = 256

	// It asks for no more while the messages that it has not reported take this much.
	maxHeldBytes = 64 << 20

	longestTick = 100 * time.Millisecond
	// farewellTimeout is how long a member that stops tries to deliver its last acks.
	farewellTimeout = 5 * time.Second
)

// member is a consumer in a group. One goroutine, its loop, decides everything. Each call to the
// broker runs in a goroutine of its own, and hands the loop a function with its outcome.
type member struct {
	crew
	name     string
	outcomes chan func()
	// reporting outlasts running.
	reporting context.Context
	joined    sync.Map // of the *node that know it

	loans     []*loan // that are not wholly reported, oldest first
	heldBytes int
	// These are sums over recent messages, which fade.
	handled, handlingTime float64

	receives, asked  int // in flight, and for how many messages
	reports, others  int // calls in flight
	reportedAt       time.Duration
	heardOfAt        time.Duration // by the broker
	lostTokens       []uint32
	refusal          error
	stop             context.CancelFunc
	hasLeft, leaving bool
}

func newMember(base consumption, clientName string) *member {
	host, _ := os.Hostname() // the rest is enough
	name := fmt.Sprintf("%.200s-%d-%.8s", cmp.Or(clientName, host), os.Getpid(), rand.Text())
	return &member{crew: crew{consumption: &base}, name: strings.ToValidUTF8(name, "?"), outcomes: make(chan func())}
}

func (m *member) run(stop context.CancelFunc) error {
	var giveUp context.CancelFunc
	m.reporting, giveUp = context.WithCancel(context.WithoutCancel(m.running))
	defer giveUp()
	m.stop = stop
	m.start()
	defer m.close()
	ticks := time.NewTicker(min(m.Lease/10, longestTick))
	defer ticks.Stop()

	var farewell *time.Timer
	for stopping := m.running.Done(); ; {
		// This comes before the look at the slots, so that no news falls in between.
		m.heeded.Store(m.reports == 0 || m.ahead() < fewAhead)
		idle := m.openChains.Load() == 0
		if m.report(); stopping != nil {
			m.fetch()
		} else if m.leave(); idle && m.hasLeft && len(m.loans)+len(m.lostTokens)+m.reports+m.others == 0 {
			return m.refusal
		} else if idle && farewell == nil {
			farewell = time.AfterFunc(farewellTimeout, giveUp)
			defer farewell.Stop()
		}
		select {
		case <-m.news:
		case outcome := <-m.outcomes:
			outcome()
		case <-ticks.C:
			m.tend()
		case <-stopping:
			stopping = nil
			for _, l := range m.loans {
				m.takeBack(l)
			}
		}
	}
}

// call runs work, and then in the loop what that returns.
func (m *member) call(inFlight *int, work func() (outcome func())) {
	*inFlight++
	go func() {
		outcome := work()
		m.outcomes <- func() {
			*inFlight--
			outcome()
		}
	}()
}

// ahead is how many messages should wait for a worker. It is 0 until the handler's pace is known.
func (m *member) ahead() int {
	if m.handled == 0 {
		return 0
	}
	return int(min(float64(m.Concurrency)*float64(lookAhead)*m.handled/m.handlingTime, maxAhead))
}

// wanted is how many more messages the member has use for. Those behind a running one of their key do not count against it.
func (m *member) wanted() int {
	if m.heldBytes >= maxHeldBytes {
		return 0
	}
	running, waiting := int(m.openChains.Load()), 0
	for _, l := range m.loans {
		chains, messages := l.unclaimed()
		running, waiting = running-chains, waiting+messages
	}
	return m.Concurrency - running + m.ahead() - waiting - m.asked
}

func (m *member) accept(l *loan) {
	l.ctx, l.lose = context.WithCancelCause(m.handling)
	l.arrivedAt = m.now()
	m.leasedAt(l, l.arrivedAt)
	for i := range l.slots {
		m.heldBytes += int(l.slots[i].bytes)
	}
	// It may have been asked for before the handler turned slow.
	useless := m.ahead() == 0 && m.openChains.Load() >= int64(m.Concurrency)
	m.loans = append(m.loans, l)
	if m.offer(l); useless || m.running.Err() != nil {
		m.takeBack(l)
	}
}

func (m *member) leasedAt(l *loan, at time.Duration) {
	l.renewAt = at + m.Lease/3
	l.endsAt.Store(int64(at + m.Lease - m.Lease/20))
}

// tend does what depends on the time.
func (m *member) tend() {
	now := m.now()
	for _, l := range m.loans {
		if chains, _ := l.unclaimed(); int64(now) >= l.endsAt.Load() {
			m.forfeit(l)
		} else if chains > 0 && now-l.arrivedAt > maxUnbegun {
			m.takeBack(l)
			m.handled, m.handlingTime = 0, 0
		}
	}
	m.renew(now)
	m.stayMember(now)
}

func (m *member) forfeit(l *loan) {
	if l.ctx.Err() == nil {
		m.logger.Warn("a lease could not be renewed, so its messages may be delivered again")
	}
	l.lose(ErrLeaseLost)
	l.renewAt = never
	m.takeBack(l)
}

// collect moves finished messages to a report, and learns the handler's pace from them.
func (m *member) collect(into *changeList) {
	var count, took time.Duration
	m.loans = slices.DeleteFunc(m.loans, func(l *loan) bool {
		for i := l.firstOpen; i < len(l.slots) && into.count < maxChanges; i++ {
			s := &l.slots[i]
			f := s.fate.Load()
			if f != unfinished && f != reported {
				into.add(l.bundles[s.bundle], s.offset, f, s.wait)
				s.fate.Store(reported)
				if m.heldBytes -= int(s.bytes); f != released {
					count, took = count+1, took+min(s.took+1, 2*lookAhead) // one slow message says little of the next
				}
			}
			if f != unfinished && i == l.firstOpen {
				l.firstOpen++
			}
		}
		if l.firstOpen < len(l.slots) {
			return false
		}
		l.lose(nil)
		return true
	})
	if count > 0 {
		m.handled, m.handlingTime = m.handled/2+float64(count), m.handlingTime/2+float64(took)
	}
}

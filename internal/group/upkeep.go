package group

import (
	"maps"
	"slices"
	"time"
)

const (
	// lookInterval is how soon a quiet group notices a new leader or a change of catalog.
	lookInterval = 500 * time.Millisecond
	// idleTime is how long a group without members stays in memory.
	idleTime = time.Minute
	// reportAfter is how long a rebalance waits for a member before the log names it.
	reportAfter = 5 * time.Second
)

// run loads the group and keeps its deadlines, until it stops.
func (g *Group) run() {
	defer g.unload()
	if err := g.load(); err != nil {
		if g.usable() {
			g.logger.Warn("group cannot be loaded", "error", err)
		}
		g.fail()
	}
	<-g.turn
	timer := time.NewTimer(0)
	defer timer.Stop()
	var untold *[]string
	for {
		select {
		case <-timer.C:
		case <-g.wake:
		case <-g.ctx.Done():
			return
		}
		var next time.Time
		err := g.change(g.ctx, func() error {
			next = g.keepDeadlines()
			if topics := g.takeReading(); topics != nil {
				untold = topics
			} else if len(g.members)+len(g.invited) == 0 && untold == nil {
				g.coordinator.stopIfIdle(g)
			}
			return nil
		})
		if err != nil {
			return
		}
		if untold != nil && g.home.Reading(g.ctx, *untold) == nil {
			if len(*untold) == 0 && g.change(g.ctx, g.endReading) != nil {
				return
			}
			untold = nil
		}
		timer.Reset(time.Until(next))
	}
}

func (g *Group) unload() {
	g.stop()
	g.turn <- struct{}{} // for good
	c := g.coordinator
	c.bytes.Add(-int64(g.bytes))
	c.members.Add(-int64(len(g.members)))
	c.occupied.Add(-int64(min(len(g.members), 1)))
}

// takeReading returns what Home.Reading should be told, or nil.
func (g *Group) takeReading() *[]string {
	if !g.readingChanged {
		return nil
	}
	if g.readingChanged = false; len(g.members) == 0 {
		return &[]string{}
	}
	reading := map[string]Topic{}
	maps.Copy(reading, g.topics)
	for _, m := range g.members {
		for name := range m.assigned.ByTopic() {
			if g.home.MayRead(m.User, name) { // a classic group's leader can assign any name
				reading[name] = Topic{}
			}
		}
	}
	if len(reading) == 0 {
		return nil
	}
	return new(slices.Sorted(maps.Keys(reading)))
}

func (g *Group) endReading() error {
	if g.reading && len(g.members) == 0 && !g.readingChanged {
		g.reading, g.headerChanged = false, true
	}
	return nil
}

// keepDeadlines does what is due, and returns when to look again.
func (g *Group) keepDeadlines() time.Time {
	now := time.Now()
	maps.DeleteFunc(g.invited, func(_ string, lapsesAt time.Time) bool { return now.After(lapsesAt) })
	var evicted *member
	for _, m := range g.members {
		if deadline, failure := g.deadline(m); failure != "" && !now.Before(deadline) {
			g.logger.Warn("group member is removed", append(m.logAttributes(), "reason", failure)...)
			g.coordinator.evictions.Add(1)
			g.remove(m)
			evicted = m
		}
	}
	if evicted != nil {
		g.regroup("a member was removed: " + evicted.id)
	}
	g.followCatalog()
	g.meetIfAllCame()

	next := now.Add(lookInterval)
	if g.gatherUntil.After(now) {
		next = earlier(next, g.gatherUntil)
	}
	for _, m := range g.members {
		if deadline, failure := g.deadline(m); failure != "" {
			next = earlier(next, deadline)
		}
		g.reportIfAwaited(m, now)
	}
	return next
}

// deadline is when a member will be removed, and why. One that is parked has none.
func (g *Group) deadline(m *member) (at time.Time, failure string) {
	if m.join != nil || m.sync != nil {
		return at, ""
	}
	at = m.seenAt.Add(m.sessionTimeout)
	keepsPlace := g.phase == joining && m.instanceID != ""
	if !m.dueAt.IsZero() && m.dueAt.Before(at) && !keepsPlace {
		return m.dueAt, "it did not do its part of a rebalance within the rebalance timeout"
	}
	return at, "its session timed out"
}

// awaitedFor says what a rebalance needs of a member, or nothing.
func (g *Group) awaitedFor(m *member) string {
	switch {
	case g.phase == joining && m.join == nil:
		return "to join again"
	case g.phase == syncing && m.id == g.leader:
		return "to assign partitions"
	case g.incremental && !m.onTarget() && m.holdsOthers():
		return "to give up partitions"
	}
	return ""
}

func (g *Group) reportIfAwaited(m *member, now time.Time) {
	switch what := g.awaitedFor(m); {
	case what == "":
		m.awaitedSince, m.reported = time.Time{}, false
	case m.awaitedSince.IsZero():
		m.awaitedSince = now
	case !m.reported && now.Sub(m.awaitedSince) >= reportAfter:
		m.reported = true
		deadline, _ := g.deadline(m)
		g.logger.Warn("rebalance is waiting for a member", append(m.logAttributes(), "awaited", what,
			"silent_for", now.Sub(m.seenAt).Round(time.Second), "removed_in", deadline.Sub(now).Round(time.Second))...)
	}
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}

package group

import (
	"fmt"
	"time"
)

// The coordinator sets the pace of incremental members and of share groups.
const (
	DefaultSession  = 45 * time.Second
	DefaultInterval = 2 * time.Second
	MinInterval     = 100 * time.Millisecond

	// A member that is moving partitions is asked back sooner, since each step of a move takes a heartbeat.
	movingInterval = 250 * time.Millisecond
)

// Pace is how long such a member may be silent, and how often it is asked back.
type Pace struct{ Session, Interval time.Duration }

// Check returns an error if members could not keep their sessions at this pace.
func (p Pace) Check() error {
	if p.Session < MinSessionTimeout || p.Session > MaxSessionTimeout {
		return ErrSessionTimeout
	} else if p.Interval < MinInterval || p.Interval >= p.Session {
		return fmt.Errorf("the heartbeat interval is %v, and must be from %v to less than the session timeout of %v", p.Interval, MinInterval, p.Session)
	}
	return nil
}

// pace is the group's own, unless two changes that were each valid have made it unusable.
func (g *Group) pace() Pace {
	if own := g.home.Pace(g.share); own.Check() == nil {
		return own
	}
	return Pace{DefaultSession, DefaultInterval}
}

// keepSession notes a heartbeat, and returns the pace that its answer must give.
func (g *Group) keepSession(m *member) Pace {
	pace := g.pace()
	if m.seenAt = time.Now(); m.sessionTimeout != pace.Session { // only now does it hear of the interval that goes with that
		m.sessionTimeout = pace.Session
		g.touch(m)
	}
	return pace
}

package group

import (
	"cmp"
	"context"
	"maps"
	"slices"
)

// targets is what an incremental group keeps in memory only.
type targets struct {
	// owners has every partition that a member has assigned or is revoking.
	owners   map[Partition]*member
	revision uint64            // of the catalog, when it was last looked at
	stale    bool              // the catalog must be looked at, whatever its revision
	matches  map[string]*match // by the members' patterns
	// withheld has the users, and the topics of their subscriptions that they may not read.
	withheld map[[2]string]bool
	// matching is the one that is being worked on, and stopMatching ends that work.
	matching     *match
	stopMatching context.CancelFunc
}

// audience is the members that have the same subscription and user.
type audience struct {
	topics  []string // those that exist and that the user may read, in order
	members []*member
}

// survey resolves the members' subscriptions against the catalog.
func (g *Group) survey() ([]*audience, map[string]Topic) {
	g.revision, g.stale, g.withheld = g.home.Revision(), false, map[[2]string]bool{}
	matches := map[string]*match{}
	var audiences []*audience
	topics := map[string]Topic{}
	for _, m := range g.sortedMembers() {
		at := slices.IndexFunc(audiences, func(a *audience) bool {
			return a.members[0].User == m.User && a.members[0].pattern == m.pattern && slices.Equal(a.members[0].topics, m.topics)
		})
		if at >= 0 {
			audiences[at].members = append(audiences[at].members, m)
			continue
		}
		var matched []string
		if m.pattern != "" {
			matches[m.pattern] = cmp.Or(matches[m.pattern], g.matches[m.pattern], &match{})
			matched = matches[m.pattern].topics
		}
		a := &audience{members: []*member{m}}
		for _, name := range sortedSet(slices.Concat(m.topics, matched)) {
			if topic, exists := g.home.Topic(name); exists && g.home.MayRead(m.User, name) {
				topics[name], a.topics = topic, append(a.topics, name)
			} else if exists {
				g.withheld[[2]string{m.User, name}] = true
			}
		}
		audiences = append(audiences, a)
	}
	g.keepMatches(matches)
	return audiences, topics
}

// followCatalog rebalances if the group was paused or resumed, or its topics changed.
func (g *Group) followCatalog() {
	const pauseChanged, topicsChanged = "it was paused or resumed", "its topics changed"
	switch {
	case len(g.members) == 0:
	case g.share:
		if g.topicsChanged() {
			g.reshare(topicsChanged)
		}
	case !g.incremental:
		if g.phase == settled && g.paused != g.pausedNow() {
			g.callMeeting(pauseChanged)
		}
	case g.paused != g.pausedNow():
		g.retarget(pauseChanged)
	case g.topicsChanged():
		g.retarget(topicsChanged)
	}
}

func (g *Group) topicsChanged() bool {
	if !g.stale && g.revision == g.home.Revision() {
		return false
	}
	withheld := g.withheld
	_, topics := g.survey()
	return !maps.Equal(topics, g.topics) || !maps.Equal(withheld, g.withheld)
}

// retarget starts a new epoch, with a target for each member.
func (g *Group) retarget(reason string) {
	audiences, topics := g.survey()
	g.noteRecreated(topics)
	g.readingChanged = g.readingChanged || !maps.Equal(topics, g.topics)
	g.nextEpoch()
	g.topics, g.paused, g.protocol, g.headerChanged = topics, g.pausedNow(), g.electAssignor(), true
	var shares map[*member][]Partition
	if !g.paused {
		shares = assignors[g.protocol](audiences, topics)
	}
	for _, m := range g.members {
		if target := NewPartitions(shares[m]); !slices.Equal(target, m.target) {
			m.target = target
			g.touch(m)
		}
		if m.away { // it reads nothing, so nobody need wait for it
			g.advance(m, &Partitions{}, true)
		}
	}
	g.noteRebalance(reason)
}

// noteRecreated makes sure that members hear of a topic that was deleted and created
// again. They know it by its id, so to them it is another.
func (g *Group) noteRecreated(topics map[string]Topic) {
	for name, old := range g.topics {
		if now, exists := topics[name]; exists && now.ID != old.ID {
			for _, m := range g.members {
				m.informed = false
			}
			return
		}
	}
}

func (g *Group) electAssignor() string {
	votes := map[string]int{}
	for _, m := range g.members {
		votes[m.assignor]++
	}
	if votes[rangeAssignor] > votes[uniformAssignor] {
		return rangeAssignor
	}
	return uniformAssignor
}

// rank orders members so that a static one keeps its place through a restart.
func rank(a, b *member) int {
	return cmp.Compare(cmp.Or(a.instanceID, a.id), cmp.Or(b.instanceID, b.id))
}

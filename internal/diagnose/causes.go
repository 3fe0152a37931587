package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/group"
	"github.com/plaitmq/plaitmq/internal/presence"
)

// inquiry takes each lagging queue to have one cause: the first rule that claims it.
type inquiry struct {
	*facts
	claimed map[*broker.Situation]bool
}

func (f *facts) causes() (causes []*pb.Cause) {
	q := inquiry{f, map[*broker.Situation]bool{}}
	for _, rule := range []func() *pb.Cause{
		q.noLeader, q.paused, q.banned, q.unreadable, q.broadcast, q.noMembers, q.unreadTopic, q.rebalance, q.disagreement,
		q.lettersWait, q.rateLimit, q.stuck, q.openTransaction, q.slow,
	} {
		if cause := rule(); cause != nil {
			causes = append(causes, cause)
		}
	}
	if len(causes) == 0 {
		return []*pb.Cause{q.allIsWell()}
	}
	slices.SortStableFunc(causes, func(a, b *pb.Cause) int { return cmp.Compare(rank(a), rank(b)) })
	return causes
}

func rank(cause *pb.Cause) int {
	if cause.GetStalls() {
		return 0
	}
	return 1
}

// claimed is the lagging queues that a rule explains.
type claimed struct {
	// oldest has the oldest head.
	oldest   *broker.Situation
	queues   int
	messages int64
	// still means that in one of them nothing was finished for as long as the patience.
	still bool
}

// claim returns nil if no lagging queue that is left passes the test.
func (q inquiry) claim(test func(*broker.Situation) bool) *claimed {
	c := &claimed{}
	c.oldest = q.oldest(func(at *broker.Situation) bool {
		if q.claimed[at] || !test(at) {
			return false
		}
		q.claimed[at] = true
		c.queues, c.messages, c.still = c.queues+1, c.messages+at.Messages, c.still || q.idle(at) >= q.patience
		return true
	})
	if c.oldest == nil {
		return nil
	}
	return c
}

func (q inquiry) noLeader() *pb.Cause {
	if len(q.silent) == 0 {
		return nil
	}
	var names []string
	for _, id := range q.silent {
		names = append(names, fmt.Sprint("shard-", id))
	}
	if q.Group != nil && slices.Contains(q.silent, q.Group.Shard) {
		q.claim(always) // its members are not known
	}
	return &pb.Cause{
		Kind: "no_leader", Stalls: true, Sentence: sayf("%s needs %s, where this node can reach no leader", q.Subject, some(names)),
		Remedies: []*pb.Remedy{look("doctor", "names the nodes that are down; once a majority is back, reading goes on by itself")},
	}
}

func (q inquiry) paused() *pb.Cause {
	if q.pause == nil {
		return nil
	}
	q.claim(always)
	sentence := sayf("%s was paused by %.300q %s ago, until it is resumed", q.Subject, q.pause.By, span(q.since(q.pause.SinceMs)))
	if q.pause.UntilMs != 0 {
		sentence = sayf("%s was paused by %.300q %s ago, for another %s", q.Subject, q.pause.By, span(q.since(q.pause.SinceMs)), span(time.UnixMilli(q.pause.UntilMs).Sub(q.now)))
	}
	if q.pause.Reason != "" {
		sentence += sayf(": %q", q.pause.Reason)
	}
	return &pb.Cause{Kind: "paused", Stalls: true, Sentence: sentence, Remedies: []*pb.Remedy{run(q.about(q.Kind()+" resume"), "ends the pause")}}
}

func (q inquiry) banned() *pb.Cause {
	c := q.claim(func(at *broker.Situation) bool { return q.Group != nil && broker.IsBanned(q.Group, at.In.Topic.Name) })
	if c == nil {
		return nil
	}
	topic := c.oldest.In.Topic.Name
	return &pb.Cause{
		Kind: "banned", Stalls: true, Sentence: sayf("%s is banned from reading topic %q", q.Subject, topic), Message: q.head(c.oldest),
		Remedies: []*pb.Remedy{run(Command("group update", []string{q.Group.Name}, "--unban", topic), "lifts the ban")},
	}
}

func (q inquiry) unreadable() *pb.Cause {
	c := q.claim(func(at *broker.Situation) bool {
		return at.In.Topic.Work == nil && (!at.In.Topic.Readable || at.In.Number >= at.In.Topic.ReadQueues && q.idle(at) >= q.patience)
	})
	if c == nil {
		return nil
	}
	topic := c.oldest.In.Topic
	cause := &pb.Cause{
		Kind: "unreadable", Stalls: true, Sentence: sayf("topic %q is not readable", topic.Name), Message: q.head(c.oldest),
		Remedies: []*pb.Remedy{run(Command("topic update", []string{topic.Name}, "--readable"), "lets every group read it")},
	}
	if topic.Readable {
		cause.Sentence = sayf("queue %d of topic %q has messages, but consumers are told of only its first %d", c.oldest.In.Number, topic.Name, topic.ReadQueues)
		cause.Remedies = []*pb.Remedy{run(Command("topic update", []string{topic.Name}, "--queues", strconv.Itoa(len(topic.Queues)), "--write-queues", strconv.Itoa(topic.WriteQueues)), "tells them of all")}
	}
	return cause
}

func (q inquiry) broadcast() *pb.Cause {
	if len(q.connected) < q.members() || len(q.connected) == 0 || slices.ContainsFunc(q.connected, func(m presence.Member) bool { return !m.Broadcast }) {
		return nil
	}
	q.claim(always)
	return &pb.Cause{Kind: "broadcast", Sentence: sayf("the members of %s broadcast: each keeps its own position, so the broker cannot tell how far behind it is", q.Subject)}
}

func (q inquiry) noMembers() *pb.Cause {
	c := q.claim(func(*broker.Situation) bool { return q.members() == 0 })
	if c == nil {
		return nil
	}
	cause := &pb.Cause{Kind: "no_members", Message: q.head(c.oldest), Remedies: []*pb.Remedy{
		advise("start its consumers; if they run, see their logs for a wrong address, name or login"),
	}}
	cause.Sentence = sayf("%s has no consumer, and %s", q.Subject, wait(c.messages))
	var doneAtMs int64
	for i := range q.situations {
		doneAtMs = max(doneAtMs, q.situations[i].DoneAtMs)
	}
	if cause.Stalls = c.still; q.since(doneAtMs) < q.patience {
		cause.Sentence += sayf("; it last moved %s ago, so they have just left, or read without joining", span(q.since(doneAtMs)))
	}
	if q.Work != nil {
		cause.Remedies = append(cause.Remedies, run(q.about("queue delete", "--yes"), "for a queue that nobody needs: deletes it with its messages"))
	} else {
		cause.Remedies = append(cause.Remedies, run(Command("group delete", []string{q.Group.Name}, "--yes"), "for a group that will not return: it loses its cursors"))
	}
	return cause
}

func wait(messages int64) string {
	if messages == 1 {
		return "1 message waits"
	}
	return fmt.Sprint(messages, " messages wait")
}

func (q inquiry) unreadTopic() *pb.Cause {
	// A Kafka member that subscribes by a pattern shows its topics only once it has been assigned some.
	c := q.claim(func(at *broker.Situation) bool { return !q.isRead(at) && q.Group != nil && !q.isRebalancing() })
	if c == nil {
		return nil
	}
	topic := c.oldest.In.Topic.Name
	return &pb.Cause{
		Kind: "no_members", Stalls: c.still, Message: q.head(c.oldest),
		Sentence: sayf("no member of %s subscribes to topic %q, and %s", q.Subject, topic, wait(c.messages)),
		Remedies: []*pb.Remedy{
			advise("start a member that subscribes to %q", topic),
			run(Command("group seek", []string{q.Group.Name, topic}, "--to", "last", "--yes"), "for a topic that it has given up: skips those messages"),
		},
	}
}

func (f *facts) isRebalancing() bool {
	return len(f.coordinated.Members) > 0 && f.coordinated.State != group.Stable
}

func (q inquiry) rebalance() *pb.Cause {
	if !q.isRebalancing() {
		return nil
	}
	cause := &pb.Cause{Kind: "rebalance", Sentence: sayf("%s is rebalancing", q.Subject), Remedies: []*pb.Remedy{
		advise("if rebalances keep coming, look for a member that restarts, or takes longer than its max.poll.interval.ms over a batch"),
	}}
	// Members of the newer protocol go on with the partitions that stay theirs.
	c := q.claim(func(at *broker.Situation) bool { return !q.coordinated.Incremental || q.idle(at) >= q.patience })
	cause.Stalls = c != nil && c.still
	if at := slices.IndexFunc(q.coordinated.Members, func(m group.Member) bool { return m.AwaitedFor != "" }); at >= 0 {
		m := &q.coordinated.Members[at]
		cause.Member = involveKafka(m)
		cause.Sentence += sayf(", and waits for %s %s", describeMember(cause.Member), m.AwaitedFor)
		cause.Remedies = slices.Insert(cause.Remedies, 0, advise("stop %s, or wait for its timeout; the others then go on", describeMember(cause.Member)))
	}
	return cause
}

func (q inquiry) disagreement() *pb.Cause {
	if len(q.disagreements) == 0 {
		return nil
	}
	d := q.disagreements[0]
	c := q.claim(func(at *broker.Situation) bool {
		return slices.ContainsFunc(q.disagreements, func(d presence.Disagreement) bool { return d.Topic == at.In.Topic.Name })
	})
	cause := &pb.Cause{Kind: "disagreement", Stalls: c != nil && c.still, Remedies: []*pb.Remedy{
		advise("give every member the same subscriptions: finish the deploy, or move those that differ to a group of their own; nothing is lost meanwhile"),
		run(Command("group show", []string{q.Group.Name}), "lists every member with its subscriptions"),
	}}
	if c != nil {
		cause.Message = q.head(c.oldest)
		d = q.disagreements[slices.IndexFunc(q.disagreements, func(d presence.Disagreement) bool { return d.Topic == c.oldest.In.Topic.Name })]
	}
	var odd string
	if len(d.Choices) > 1 {
		choices := slices.SortedStableFunc(slices.Values(d.Choices), func(a, b presence.Choice) int { return cmp.Compare(len(a.Members), len(b.Members)) })
		few, most := choices[0], choices[len(choices)-1]
		odd = few.Members[0]
		cause.Sentence = sayf("the members of %s disagree on topic %q: %.200q wants %.200q, and %.200q wants %.200q",
			q.Subject, d.Topic, odd, few.Expression, most.Members[0], most.Expression)
	} else {
		odd = d.Unsubscribed[0]
		cause.Sentence = sayf("the members of %s disagree on topic %q: %.200q does not subscribe to it, so its share of the queues is not read", q.Subject, d.Topic, odd)
	}
	cause.Member = &pb.InvolvedMember{Name: text(odd)} // it may have left
	if at := slices.IndexFunc(q.connected, func(m presence.Member) bool { return m.ClientID == odd }); at >= 0 {
		cause.Member = involve(q.connected[at])
	}
	return cause
}

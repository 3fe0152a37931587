package diagnose

import (
	"slices"
	"strconv"
	"time"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/group"
	"github.com/plaitmq/plaitmq/internal/presence"
)

// These are the causes that hold up a reader which is there and may read.

// A message that has been tried so often is taken to fail, however briefly it has stood.
const failingTries = 3

func (q inquiry) lettersWait() *pb.Cause {
	c := q.claim(func(at *broker.Situation) bool { return at.Choked })
	if c == nil {
		return nil
	}
	return &pb.Cause{
		Kind: "dead_letters_wait", Stalls: true, Sentence: sayf("%s delivers nothing, as %d of its dead letters wait for a queue to take them", q.Subject, c.oldest.Dying),
		Remedies: []*pb.Remedy{advise("bind a queue that has room to its dead-letter exchange; the node's log says what is in the way")},
	}
}

func (q inquiry) rateLimit() *pb.Cause {
	for _, rate := range q.rates {
		if !rate.Read.AtLimit {
			continue
		}
		c := q.claim(func(at *broker.Situation) bool {
			if rate.Kind == catalog.TopicSubject {
				return rate.Name == at.In.Topic.Name
			}
			return q.isClient(rate.Name, at)
		})
		if c == nil {
			continue
		}
		return &pb.Cause{
			Kind: "rate_limit", Message: q.head(c.oldest),
			Sentence: sayf("%s is held to the rate limit on reads of %s %q", q.Subject, rate.Kind, rate.Name),
			Remedies: []*pb.Remedy{
				run(Command("limit set "+rate.Kind.String(), []string{q.limitName(rate.Subject)}, "--read", "0", "--read-messages", "0"), "lifts the limit on reads"),
				look("limit list", "shows the limits, and who is slowed"),
			},
		}
	}
	return nil
}

// isClient reports whether rate limits know any member by a name.
func (f *facts) isClient(name string, at *broker.Situation) bool {
	return f.Group != nil && name == f.Group.Name || name == at.Holder.Client ||
		slices.ContainsFunc(f.coordinated.Members, func(m group.Member) bool { return m.ClientID == name }) ||
		slices.ContainsFunc(f.connected, func(m presence.Member) bool { return m.Protocol == "native" && hostOf(m.Remote) == name })
}

func (q inquiry) openTransaction() *pb.Cause {
	var withheld int64
	var blocker *broker.KafkaTransaction
	var where *broker.Situation
	for i := range q.situations {
		at := &q.situations[i]
		if at.Withheld == 0 || at.Messages > 0 {
			continue // it has yet to reach the transaction
		}
		withheld += at.Withheld
		first := slices.IndexFunc(q.transactions, func(t broker.KafkaTransaction) bool {
			return slices.ContainsFunc(t.Queues, func(in broker.Queue) bool { return in.ID() == at.Queue })
		})
		if first >= 0 && (blocker == nil || q.transactions[first].Age > blocker.Age) {
			blocker, where = &q.transactions[first], at
		} else if where == nil {
			where = at
		}
	}
	if where == nil {
		return nil
	}
	cause := &pb.Cause{
		Kind: "open_transaction", Message: q.head(where),
		Sentence: sayf("%s cannot read past an open Kafka transaction in queue %d of topic %q, behind which %s", q.Subject, where.In.Number, where.In.Topic.Name, wait(withheld)),
		Remedies: []*pb.Remedy{look("txn list --kind kafka", "lists the open transactions")},
	}
	if cause.Stalls = blocker != nil && blocker.Age >= q.patience; blocker == nil || blocker.ID == "" {
		return cause
	}
	cause.Sentence = sayf("%s cannot read past Kafka transaction %.300q, which has been open for %s in queue %d of topic %q, and %s",
		q.Subject, blocker.ID, span(blocker.Age), where.In.Number, where.In.Topic.Name, wait(withheld))
	cause.Remedies = transactionRemedies(blocker)
	return cause
}

// limitName is that of the limit which holds a subject back: its own, or else the one for every client.
func (f *facts) limitName(subject broker.Subject) string {
	if own := f.limits[subject]; own[catalog.ReadBytes] == 0 && own[catalog.ReadMessages] == 0 {
		return broker.AnyClient
	}
	return subject.Name
}

func (q inquiry) stuck() *pb.Cause {
	c := q.claim(func(at *broker.Situation) bool {
		if at.Tries >= failingTries {
			return true
		}
		// A head that only waits its turn, behind higher priorities, is not stuck.
		taken := !at.Lends || at.Holder.HasHead || at.Tries > 0 || q.idle(at) >= q.patience
		return taken && q.stood(at) >= q.patience && q.settledIn()
	})
	if c == nil {
		return nil
	}
	at := c.oldest
	cause := &pb.Cause{Kind: "stuck_message", Stalls: c.still, Member: q.memberAt(at), Message: q.head(at)}
	who, stood := describeMember(cause.Member), span(q.stood(at))
	restart := advise("see the log of %s for what it is doing; if it hangs, restart it", who)
	cause.Remedies = []*pb.Remedy{restart, q.giveUp(at)}
	switch {
	case !at.Lends:
		cause.Sentence = sayf("%s has not moved past %s for %s, although %s reads that queue", q.Subject, q.place(at), stood, who)
	case at.Tries > 1 || at.Tries == 1 && at.Token == 0:
		cause.Sentence = sayf("%s has been trying %s for %s, and it has been delivered %s without success", q.Subject, q.place(at), stood, count(at.Tries, "time"))
		cause.Remedies[0] = advise("see the log of %s for why it fails", who)
	case at.Holder.HasHead || at.HiddenUntilMs > q.now.UnixMilli():
		cause.Sentence = sayf("%s has waited %s for %s to acknowledge %s", q.Subject, stood, who, q.place(at))
	default:
		cause.Kind, cause.Remedies = "stuck_member", []*pb.Remedy{restart}
		cause.Sentence = sayf("%s has %s, and none has taken a message for %s", q.Subject, count(q.members(), "consumer"), span(q.idle(at)))
		if at.Holder.Loans > 0 {
			cause.Sentence += sayf("; %s has %d unacknowledged", who, at.Holder.Loans)
		}
	}
	if at.HeldBack > 0 && cause.GetKind() == "stuck_message" {
		cause.Kind, cause.Stalls = "stuck_key", q.stood(at) >= q.patience
		atLeast := map[bool]string{true: "at least "}[at.MoreHeldBack]
		cause.Sentence += sayf("; %s%s behind it for its key", atLeast, wait(int64(at.HeldBack)))
	}
	if c.queues > 1 {
		cause.Sentence += sayf(" (and likewise in %s)", count(c.queues-1, "other queue"))
	}
	return cause
}

func (f *facts) place(at *broker.Situation) string {
	if f.Work != nil {
		return sayf("the message at offset %d", at.Head)
	}
	return sayf("offset %d in queue %d of topic %q", at.Head, at.In.Number, at.In.Topic.Name)
}

func (f *facts) giveUp(at *broker.Situation) *pb.Remedy {
	flags := []string{"--offset", strconv.FormatInt(at.Head, 10), "--yes"}
	if f.Work == nil {
		flags = append([]string{"--topic", at.In.Topic.Name, "--queue", strconv.Itoa(at.In.Number)}, flags...)
	}
	effect := "makes it a dead letter, which can be redriven later, and goes on with the next"
	if !at.Lends && len(f.coordinated.Members) > 0 {
		effect += "; stop the members first, as Kafka's keep their own positions"
	}
	return run(f.about("dlq add", flags...), "%s", effect)
}

func (q inquiry) slow() *pb.Cause {
	c := q.claim(func(at *broker.Situation) bool { return q.age(at) >= q.patience })
	if c == nil {
		return nil
	}
	var done, arrived float64
	for i := range q.situations {
		done, arrived = done+q.situations[i].DonePerSecond, arrived+q.situations[i].ArrivedPerSecond
	}
	cause := &pb.Cause{Kind: "slow", Message: q.head(c.oldest), Remedies: []*pb.Remedy{advise("add consumers, or make them faster")}}
	switch left, drains := q.timeToDrain(); {
	case done == 0 && !q.settledIn():
		cause.Remedies = nil
		cause.Sentence = sayf("%s is %s behind, and its consumers changed only %s ago; ask again shortly", q.Subject, span(q.age(c.oldest)), span(q.now.Sub(q.joinedAt)))
		return cause
	case drains:
		cause.Sentence = sayf("%s is merely slow: it finishes %s while %s arrive, and will catch up in about %s",
			q.Subject, perSecond(done), perSecond(arrived), span(max(left, time.Second)))
	case done > arrived:
		cause.Sentence = sayf("%s is merely slow: it finishes %s while %s arrive, but is not catching up in every queue", q.Subject, perSecond(done), perSecond(arrived))
	default:
		cause.Sentence = sayf("%s is merely slow: it finishes %s while %s arrive, and so is not catching up", q.Subject, perSecond(done), perSecond(arrived))
	}
	if topic := c.oldest.In.Topic; !c.oldest.Lends {
		if cause.Member = q.memberAt(c.oldest); len(q.readersOf(c.oldest)) >= topic.ReadQueues {
			cause.Remedies = []*pb.Remedy{
				advise("make its consumers faster; more would be idle, as topic %q has only %s", topic.Name, count(topic.ReadQueues, "queue")),
				run(Command("topic update", []string{topic.Name}, "--queues", strconv.Itoa(2*len(topic.Queues))),
					"lets more consumers share new messages; keys then go to other queues, so their order breaks once"),
			}
		}
	}
	return cause
}

func (q inquiry) allIsWell() *pb.Cause {
	at := q.oldest(always)
	switch {
	case at != nil:
		return &pb.Cause{Kind: "keeping_up", Sentence: sayf("%s is keeping up: its oldest unfinished message is %s old", q.Subject, span(q.age(at)))}
	case q.members() == 0:
		return &pb.Cause{Kind: "caught_up", Sentence: sayf("%s has nothing to read, and no consumer", q.Subject)}
	}
	return &pb.Cause{Kind: "caught_up", Sentence: sayf("%s has finished everything that was sent to it", q.Subject)}
}

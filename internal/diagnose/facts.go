package diagnose

import (
	"cmp"
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"time"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/group"
	"github.com/plaitmq/plaitmq/internal/presence"
)

// facts is what is known of a subject at one moment. Its causes follow from it alone.
type facts struct {
	Subject
	now      time.Time
	patience time.Duration

	situations []broker.Situation
	silent     []catalog.ShardID
	pause      *broker.Pause

	// A group's members are known to presence, to Kafka's coordinator, or to the desks that lend to AMQP's consumers.
	connected     []presence.Member
	coordinated   group.Description
	disagreements []presence.Disagreement
	// joinedAt is the latest change among them.
	joinedAt time.Time

	transactions []broker.KafkaTransaction
	rates        []broker.Rate
	limits       catalog.Limits
	// takerOf is who was given a queue's head, if that is known. It is costly.
	takerOf func(*broker.Situation) (member, address string)
}

func (s *Service) gather(ctx context.Context, subject Subject, patience time.Duration) (_ *facts, err error) {
	f := &facts{Subject: subject, patience: patience, pause: s.Broker.PauseOfReader(subject.Reader)}
	f.takerOf = func(at *broker.Situation) (string, string) { return s.Broker.TakerOf(ctx, at) }
	bounded, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	if f.situations, f.silent, err = s.Broker.Situations(bounded, subject.Reader); err != nil {
		return nil, err
	}
	if g := subject.Group; g != nil {
		f.connected = s.Presence.Members(g.Name)
		f.disagreements, f.joinedAt = s.Presence.Disagreements(g.Name), s.Presence.LastJoin(g.Name)
		if !slices.Contains(f.silent, g.Shard) {
			if f.coordinated, err = s.session.Membership(ctx, g); errors.Is(err, broker.ErrUnavailable) {
				f.silent = append(f.silent, g.Shard)
			} else if err != nil {
				return nil, err
			}
		}
	}
	f.noteJoin(f.coordinated.EpochAtMs)
	withheld := false
	for i := range f.situations {
		f.noteJoin(f.situations[i].SeatedAtMs)
		withheld = withheld || f.situations[i].Withheld > 0
	}
	if withheld {
		bounded, cancel := context.WithTimeout(ctx, askTimeout)
		defer cancel()
		f.transactions, _ = s.session.KafkaTransactions(bounded) // the cause is then told without its name
	}
	if s.Broker.HasLimits() {
		f.rates, f.limits = s.session.Rates(ctx), s.session.Limits()
	}
	f.now = s.Broker.Now()
	return f, nil
}

// hideFrom takes out the topics and transactions that a caller may not see.
func (f *facts) hideFrom(caller *broker.Session) {
	hidden := func(on auth.Resource) bool { return caller.May(auth.See, on) != nil }
	f.situations = slices.DeleteFunc(f.situations, func(at broker.Situation) bool { return hidden(auth.Topic(at.In.Topic.Name)) })
	f.disagreements = slices.DeleteFunc(slices.Clone(f.disagreements), func(d presence.Disagreement) bool { return hidden(auth.Topic(d.Topic)) })
	for i := range f.transactions {
		if hidden(auth.Transaction(f.transactions[i].ID)) {
			f.transactions[i].ID = ""
		}
	}
}

func (f *facts) noteJoin(atMs int64) {
	if at := time.UnixMilli(atMs); atMs != 0 && at.After(f.joinedAt) {
		f.joinedAt = at
	}
}

func (f *facts) since(atMs int64) time.Duration { return max(f.now.Sub(time.UnixMilli(atMs)), 0) }

// age is that of a queue's head.
func (f *facts) age(at *broker.Situation) time.Duration {
	if at.Messages == 0 || at.HeadAtMs == 0 {
		return 0
	}
	return f.since(at.HeadAtMs)
}

// stood is how long the head has been the head.
func (f *facts) stood(at *broker.Situation) time.Duration {
	return min(f.age(at), f.since(at.MovedAtMs))
}

// idle is how long the reader has had something to do in a queue, and has finished nothing.
func (f *facts) idle(at *broker.Situation) time.Duration { return min(f.age(at), f.since(at.DoneAtMs)) }

// settledIn reports whether the present members have had time to get going.
func (f *facts) settledIn() bool { return f.now.Sub(f.joinedAt) >= f.patience }

// oldest returns the queue with the oldest head among those that have one and pass a test, or nil.
func (f *facts) oldest(test func(*broker.Situation) bool) (found *broker.Situation) {
	for i := range f.situations {
		if at := &f.situations[i]; at.Messages > 0 && test(at) {
			if found == nil || f.age(at) > f.age(found) {
				found = at
			}
		}
	}
	return found
}

func always(*broker.Situation) bool { return true }

func (f *facts) lag(test func(*broker.Situation) bool) (messages int64) {
	for i := range f.situations {
		if test(&f.situations[i]) {
			messages += f.situations[i].Messages
		}
	}
	return messages
}

func (f *facts) members() int {
	seated := 0
	for i := range f.situations {
		seated = max(seated, f.situations[i].Consumers)
	}
	return seated + len(f.connected) + len(f.coordinated.Members)
}

// isRead reports whether any member wants a queue's topic.
func (f *facts) isRead(at *broker.Situation) bool {
	return at.Consumers > 0 || len(f.readersOf(at)) > 0
}

// readersOf lists the members that want a queue's topic, other than AMQP's. Those that lease get their group's retries unasked.
func (f *facts) readersOf(at *broker.Situation) (readers []*pb.InvolvedMember) {
	topic := at.In.Topic.Name
	retries := f.Group != nil && topic == catalog.RetryPrefix+f.Group.Name
	for _, m := range f.connected {
		if _, wants := m.Subscriptions[topic]; (wants || retries) && !m.Broadcast && !m.Standby {
			readers = append(readers, involve(m))
		}
	}
	for i := range f.coordinated.Members {
		m := &f.coordinated.Members[i]
		if slices.Contains(m.Topics, topic) || retries && f.coordinated.Share ||
			slices.ContainsFunc(m.Partitions, func(p group.Partition) bool { return p.Topic == topic }) {
			readers = append(readers, involveKafka(m))
		}
	}
	return readers
}

func involve(m presence.Member) *pb.InvolvedMember {
	return &pb.InvolvedMember{Name: text(m.ClientID), Address: m.Remote, Protocol: m.Protocol}
}

func involveKafka(m *group.Member) *pb.InvolvedMember {
	return &pb.InvolvedMember{Name: text(cmp.Or(m.InstanceID, m.ClientID, m.MemberID)), Address: text(m.Host), Protocol: "kafka"}
}

// memberAt is who has a queue's head, or nil if that cannot be told.
func (f *facts) memberAt(at *broker.Situation) *pb.InvolvedMember {
	if at.Holder.Remote != "" && (at.Holder.HasHead || at.Token == 0) {
		return &pb.InvolvedMember{Name: text(at.Holder.Name), Address: at.Holder.Remote, Protocol: "amqp"}
	}
	for i := range f.coordinated.Members {
		if m := &f.coordinated.Members[i]; !f.coordinated.Share && slices.Contains(m.Partitions, group.Partition{Topic: at.In.Topic.Name, Number: int32(at.In.Number)}) {
			return involveKafka(m)
		}
	}
	readers := f.readersOf(at)
	if len(readers) == 1 && at.Token == 0 { // a lease outlasts its holder
		return readers[0]
	} else if i := slices.IndexFunc(readers, func(m *pb.InvolvedMember) bool { return at.LockOwner != "" && m.GetName() == at.LockOwner }); i >= 0 {
		return readers[i]
	}
	name, address := f.takerOf(at)
	if i := slices.IndexFunc(readers, func(m *pb.InvolvedMember) bool { return m.GetName() == name }); i >= 0 && name != "" {
		return &pb.InvolvedMember{Name: readers[i].GetName(), Address: text(address), Protocol: readers[i].GetProtocol()}
	} else if address != "" {
		return &pb.InvolvedMember{Name: text(name), Address: text(address)}
	}
	return nil
}

func hostOf(address string) string {
	if host, _, err := net.SplitHostPort(address); err == nil {
		return host
	}
	return strings.TrimPrefix(address, "/") // as Kafka writes a host
}

package admin

import (
	"fmt"
	"slices"
	"strings"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/diagnose"
	"github.com/plaitmq/plaitmq/internal/exchange"
)

// Of each kind of remedy, those for so many of the worst cases are offered.
const remediesOfAKind = 2

type remedyList []*pb.Remedy

func (l *remedyList) add(words string, names []string, flags string, frees int64, effect string, arguments ...any) {
	*l = append(*l, &pb.Remedy{Command: diagnose.Command(words, names, strings.Fields(flags)...), FreesBytes: frees, Effect: fmt.Sprintf(effect, arguments...)})
}

// remedies puts those that lose least first.
func remedies(session *broker.Session, report *broker.DiskReport, growing []*broker.TopicUsage, queues []*pb.Pin) []*pb.Remedy {
	var list remedyList
	for _, topic := range first(growing, 1) {
		list.add("limit set topic", []string{topic.Name}, "--send "+sizeWord(int64(topic.BytesPerSecond/2)), 0,
			"holds its producers to half of its growth, at once; loses nothing")
	}
	named := slices.DeleteFunc(slices.Clone(report.Clients), func(c broker.ClientGrowth) bool { return c.Name == broker.OtherClients })
	for _, client := range first(named, 1) {
		list.add("limit set client", []string{client.Name}, "--send "+sizeWord(int64(client.BytesPerSecond/2)), 0,
			"halves what it sends, at once; loses nothing")
	}
	var trimmable []*broker.TopicUsage
	for i := 0; i < len(report.Topics) && len(trimmable) < remediesOfAKind; i++ {
		if topic := &report.Topics[i]; topic.Bytes > 0 && session.CanTrim(topic.Name) {
			trimmable = append(trimmable, topic)
		}
	}
	for _, topic := range trimmable {
		if topic.ReadBytes > 0 {
			list.add("topic trim", []string{topic.Name}, "--before last --keep-unread --yes", topic.ReadBytes,
				"deletes what every group has read; it cannot be read again")
		}
	}
	list.addForGroups(report.Pins)
	for _, topic := range first(growing, 1) {
		if !topic.HasSize && topic.Bytes > 0 && session.CanTrim(topic.Name) {
			list.add("topic update", []string{topic.Name}, "--retention-size "+sizeWord(topic.LargestQueueBytes)+" --yes", 0,
				"stops each queue at the size of the largest; from then on the oldest messages go, read or not")
		}
	}
	for _, topic := range trimmable {
		var most int64
		for _, backlog := range topic.Unread {
			most = max(most, backlog.Messages)
		}
		if most > 0 {
			list.add("topic trim", []string{topic.Name}, "--before last --yes", topic.Bytes,
				"deletes all its %d messages, of which a group has yet to read %d", topic.Messages, most)
		}
	}
	for _, pin := range first(queues, remediesOfAKind) {
		list.add("queue purge", []string{pin.GetOwner().GetQueue()}, "--yes", pin.GetBytes(), "drops the messages that wait in it for a consumer")
		if remedy, vhost := list[len(list)-1], pin.GetOwner().GetVhost(); vhost != exchange.DefaultVirtualHost {
			remedy.Command = slices.Insert(remedy.Command, 2, "--vhost", vhost)
		}
	}
	list.addForHolds(report)
	return list
}

func (l *remedyList) addForGroups(pins []broker.Pin) {
	var groups []string
	for _, pin := range first(pins, remediesOfAKind) {
		if pin.OldBytes == 0 {
			break
		}
		shared := ""
		if pin.SoleBytes < pin.OldBytes {
			shared = "; other groups hold the same messages"
		}
		l.add("group seek", []string{pin.Group, pin.Topic}, "--to last --yes", pin.SoleBytes, "the group skips %d unread messages%s", pin.Messages, shared)
		groups = append(groups, pin.Group)
	}
	for _, group := range slices.Compact(groups) {
		var sum broker.Backlog
		for _, pin := range pins {
			if pin.Group == group {
				sum = sum.Add(pin.Backlog)
			}
		}
		l.add("group delete", []string{group}, "--yes", sum.SoleBytes, "for a group that will not return: it loses its cursors and at least %d unread messages", sum.Messages)
	}
}

// addForHolds promises no space now, since what is settled is kept for a while.
func (l *remedyList) addForHolds(report *broker.DiskReport) {
	const later = "; %s goes once they have been settled for as long as the retention"
	offered := 0
	for _, pin := range describePins(report, 0) {
		if offered++; pin.GetOldBytes() == 0 || offered > remediesOfAKind {
			return
		} else if pin.GetKind() == pinByDeadLetters {
			l.add("dlq drop", []string{pin.GetGroup()}, "--yes", 0, "gives up %d dead letters"+later, pin.GetMessages(), sizeWord(pin.GetBytes()))
			continue
		}
		topic := &report.Topics[slices.IndexFunc(report.Topics, func(t broker.TopicUsage) bool { return t.Name == pin.GetTopic() })]
		if topic.Timers > 0 {
			l.add("timer list", nil, "--topic "+topic.Name, 0, "shows %d timers, for `timer cancel`"+later, topic.Timers, sizeWord(pin.GetOldBytes()))
		}
		if topic.Halves > 0 {
			l.add("txn list", nil, "--topic "+topic.Name, 0, "shows %d half messages, for `txn commit` or `txn rollback`"+later, topic.Halves, sizeWord(pin.GetOldBytes()))
		}
	}
}

// sizeWord rounds up, to a size that a flag takes.
func sizeWord(bytes int64) string {
	units := []string{"KiB", "MiB", "GiB"}
	count := max((bytes+1023)/1024, 1)
	for ; count >= 10*1024 && len(units) > 1; units = units[1:] {
		count = (count + 1023) / 1024
	}
	return fmt.Sprint(count, units[0])
}

package checker

import (
	"cmp"
	"time"

	"github.com/plaitmq/plaitmq/test/faults/history"
)

// The broker counts a lease's time in whole milliseconds, from when its command was stamped.
const leaseSlack = 50 * time.Millisecond

func isLeased(queue string) bool {
	return history.TopicOf(queue) == history.LeasedTopic || history.TopicOf(queue) == history.FIFOTopic
}

func allByMessage(ops []*history.Op) map[string][]*history.Op {
	messages := map[string][]*history.Op{}
	for _, op := range ops {
		messages[op.Message] = append(messages[op.Message], op)
	}
	return messages
}

// deadLetters counts the copies of each message of a leased topic.
func (run *Run) deadLetters() map[string]int {
	copies := map[string]int{}
	for queue, messages := range run.Served {
		if topic := history.TopicOf(queue); topic == history.DeadLettersOf(history.LeasedTopic) || topic == history.DeadLettersOf(history.FIFOTopic) {
			for _, name := range messages {
				copies[name]++
			}
		}
	}
	return copies
}

func checkSettled(run *Run, v *Verdict) {
	tried, acked, dead := allByMessage(run.attempted(history.Ack)), allByMessage(run.acknowledged(history.Ack)), run.deadLetters()
	for _, op := range run.acknowledged(history.Send) {
		name := op.Message
		if isLeased(op.Queue) && v.fails(dead[name] == 0 && len(tried[name]) > 0 || dead[name] == 1 && len(acked[name]) == 0) {
			v.report("%s has %d dead letters, and %d acks of which %d were acknowledged", name, dead[name], len(tried[name]), len(acked[name]))
		}
	}
}

func checkLeases(run *Run, v *Verdict) {
	acked := allByMessage(run.acknowledged(history.Ack))
	for name, leases := range allByMessage(run.acknowledged(history.Lease)) {
		for i, lease := range leases {
			for _, other := range leases[:i] {
				if v.fails(lease.End+leaseSlack >= other.Start+other.Hidden || other.End+leaseSlack >= lease.Start+lease.Hidden) {
					v.report("%s got %s at %s, and %s at %s", other.Client, name, other.End, lease.Client, lease.End)
				}
			}
			for _, ack := range acked[name] {
				if v.fails(lease.Start <= ack.End) {
					v.report("%s got %s at %s, which was acked by %s", lease.Client, name, lease.Start, ack.End)
				}
			}
		}
	}
}

func checkStaleAcks(run *Run, v *Verdict) {
	for _, op := range run.attempted(history.StaleAck) {
		if v.fails(!op.OK()) {
			v.report("%s took a late ack of %s at %s", op.Node, op.Message, op.End)
		}
	}
}

// checkFIFO cannot tell when a dead letter died.
func checkFIFO(run *Run, v *Verdict) {
	inFront, firstAck, dead := map[string]string{}, map[string]time.Duration{}, run.deadLetters()
	for queue, messages := range run.Served {
		last := map[string]string{}
		for _, name := range messages {
			if history.TopicOf(queue) == history.FIFOTopic {
				inFront[name], last[history.KeyOf(name)] = last[history.KeyOf(name)], name
			}
		}
	}
	for _, op := range run.attempted(history.Ack) {
		firstAck[op.Message] = min(cmp.Or(firstAck[op.Message], never), op.Start)
	}
	lent := map[[2]string]bool{} // by answer and message
	for _, op := range run.acknowledged(history.Lease) {
		front := inFront[op.Message]
		if front != "" && v.fails(lent[[2]string{op.Transaction, front}] || dead[front] > 0 || cmp.Or(firstAck[front], never) <= op.End) {
			v.report("%s got %s at %s, before anybody had acked %s", op.Client, op.Message, op.End, front)
		}
		lent[[2]string{op.Transaction, op.Message}] = true
	}
}

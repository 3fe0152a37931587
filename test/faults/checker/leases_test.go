package checker

import (
	"strings"
	"testing"
	"time"

	"github.com/plaitmq/plaitmq/test/faults/history"
)

// A FIFO queue has two messages of one key. Each step is an action and a message, at intervals of three
// seconds: l leases, + leases in the same answer, ~ leases at the same time as the last step, a acks,
// ? acks without an answer, s acks too late, and d makes a dead letter.
func TestRulesForLeases(t *testing.T) {
	for _, c := range []struct{ name, broken, steps string }{
		{"one by one", "", "l0 a0 l1 a1"},
		{"together, and again", "", "l0 +1 l0 +1 a0 ?1"},
		{"a dead letter", "", "l0 l0 d0 l1 a1"},
		{"an ack that did nothing", "", "l0 ?0 l0 a0 l1 a1"},
		{"a loss", "one dead letter", "l0 a0 l1"},
		{"two dead letters", "one dead letter", "l0 d0 d0 l1 a1"},
		{"acked and dead", "one dead letter", "l0 a0 d0 l1 a1"},
		{"two holders", "two leases", "l0 ~0 a0 l1 a1"},
		{"an ack that was forgotten", "two leases", "l0 a0 l0 l1 a1"},
		{"a late ack", "receipt", "l0 s0 l0 a0 l1 a1"},
		{"out of turn", "FIFO", "l0 l1 a0 a1"},
	} {
		t.Run(c.name, func(t *testing.T) {
			run, queue := sound(), history.QueueName(history.FIFOTopic, 0)
			names := []string{history.Addressed("k.0", queue), history.Addressed("k.1", queue)}
			add := func(o *history.Op) *history.Op {
				o.Queue = queue
				run.add(o)
				return o
			}
			add(op(history.Send, 1, 0, names[0]))
			add(op(history.Send, 3, 1, names[1]))
			run.storeIn(queue, names...)
			var dead []string
			second, answer := 10, ""
			for step := range strings.FieldsSeq(c.steps) {
				offset := int64(step[1] - '0')
				if step[0] != '+' {
					answer += "."
				}
				if step[0] != '+' && step[0] != '~' {
					second += 3
				}
				switch step[0] {
				case 'a':
					add(op(history.Ack, second, offset, names[offset]))
				case '?':
					add(failed(op(history.Ack, second, offset, names[offset])))
				case 's':
					add(op(history.StaleAck, second, offset, names[offset]))
				case 'd':
					dead = append(dead, names[offset])
				default:
					lease := add(op(history.Lease, second, offset, names[offset]))
					lease.Transaction, lease.Hidden = answer, 2*time.Second
				}
			}
			run.storeIn(history.QueueName(history.DeadLettersOf(history.FIFOTopic), 0), dead...)
			requireBroken(t, run, c.broken)
		})
	}
}

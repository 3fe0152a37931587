// Package checker judges a history and the state that it ended in. It may import
// history, and does no I/O.
package checker

import (
	"fmt"
	"time"

	"github.com/plaitmq/plaitmq/test/faults/history"
)

// Run is everything that is judged.
type Run struct {
	Ops []*history.Op
	// Served has each queue's messages by offset, as the cluster served them at the end.
	Served map[string][]string
	// Copies has the same for each node, from its own files.
	Copies map[string]map[string][]string
	// Floors is how many acknowledged operations each workload needs for the run to count.
	Floors map[string]int
}

const (
	replicas  = 3
	lockLease = 60 * time.Second
	// Violations of a rule beyond this many are only counted.
	maxExamples = 5
)

// Lost is the rule that a sync which lies must break.
const Lost = "no acknowledged message is lost or moved"

var rules = []struct {
	name  string
	check func(*Run, *Verdict)
}{
	{Lost, checkAcknowledged},
	{"no message appears that was never sent", checkInvented},
	{"a message that was sent once is stored once", checkRepeated},
	{"a queue keeps the order of its sends", checkOrder},
	{"a connection's sends are stored in order", checkStreams},
	{"a key stays in its queue", checkKeys},
	{"every read saw the message that its offset holds", checkReads},
	{"three replicas hold the same message at each offset", checkCopies},
	{"each group gets everything, first in order", checkDeliveries},
	{"no queue is locked by two at once", checkLocks},
	{"no cursor moves back", checkCursors},
	{"a half message is stored once if it was committed, and else never", checkHalves},
	{"no half message stays undecided", checkUndecided},
	{"a timer is stored once, or never if it was cancelled", checkTimers},
	{"a message that was sent back comes back once", checkSendBacks},
	{"no held message is read early", checkEarly},
	{"a topic that deduplicates stores each id once, where every answer says", checkDeduplicated},
	{"nothing that was aborted is seen", checkAborted},
	{"the pipeline keeps its totals, for every reader", checkTotals},
	{"an AMQP queue gives out all that was confirmed for it, and nothing strange", checkConfirmed},
	{"nothing is queued or dead-lettered twice", checkTallies},
	{"what is not marked as redelivered was never delivered before", checkRedelivered},
	{"a single active consumer gets a channel's messages in order", checkChannels},
	{"each leased message is acked, or becomes one dead letter", checkSettled},
	{"no message is on two leases at once, or leased after its ack", checkLeases},
	{"a receipt is refused once its time is up", checkStaleAcks},
	{"a FIFO group is lent each key in order", checkFIFO},
	{"every workload made progress", checkProgress},
}

// Verdict is what one rule found.
type Verdict struct {
	Rule       string
	Checked    int
	Violations int
	Examples   []string
}

// fails counts one check, and reports whether it failed.
func (v *Verdict) fails(holds bool) bool {
	v.Checked++
	return !holds
}

func (v *Verdict) report(format string, args ...any) {
	if v.Violations++; len(v.Examples) < maxExamples {
		v.Examples = append(v.Examples, fmt.Sprintf(format, args...))
	}
}

// Check applies every rule.
func Check(run *Run) []Verdict {
	verdicts := make([]Verdict, len(rules))
	for i, rule := range rules {
		verdicts[i].Rule = rule.name
		rule.check(run, &verdicts[i])
	}
	return verdicts
}

func checkProgress(run *Run, v *Verdict) {
	done := map[string]int{}
	for _, op := range run.Ops {
		if op.OK() {
			done[op.Workload]++
		}
	}
	for workload, floor := range run.Floors {
		if v.fails(done[workload] >= floor) {
			v.report("%s had %d operations acknowledged, and needs %d", workload, done[workload], floor)
		}
	}
}

func (run *Run) where(keep func(*history.Op) bool) (ops []*history.Op) {
	for _, op := range run.Ops {
		if keep(op) {
			ops = append(ops, op)
		}
	}
	return ops
}

func (run *Run) attempted(kind history.Kind) []*history.Op {
	return run.where(func(op *history.Op) bool { return op.Kind == kind })
}

func (run *Run) acknowledged(kind history.Kind) []*history.Op {
	return run.where(func(op *history.Op) bool { return op.Kind == kind && op.OK() })
}

func byQueue(ops []*history.Op) map[string][]*history.Op {
	queues := map[string][]*history.Op{}
	for _, op := range ops {
		queues[op.Queue] = append(queues[op.Queue], op)
	}
	return queues
}

func at(messages []string, offset int64) string {
	if offset < 0 || offset >= int64(len(messages)) {
		return "nothing"
	}
	return messages[offset]
}

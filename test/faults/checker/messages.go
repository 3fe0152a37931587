package checker

import (
	"cmp"
	"slices"

	"github.com/plaitmq/plaitmq/test/faults/history"
)

func checkAcknowledged(run *Run, v *Verdict) {
	for _, op := range run.acknowledged(history.Send) {
		if held := at(run.Served[op.Queue], op.Offset); v.fails(held == op.Message) {
			v.report("%s was acknowledged at %s for %s offset %d, which holds %s", op.Message, op.End, op.Queue, op.Offset, held)
		}
	}
}

func (run *Run) sends() map[string]*history.Op {
	sends := map[string]*history.Op{}
	for _, op := range run.attempted(history.Send) {
		sends[op.Message] = op
	}
	return sends
}

// checkInvented need not look at reads and copies, which must agree with what is served.
func checkInvented(run *Run, v *Verdict) {
	sent, sentBack := map[string]bool{}, map[inTopic]bool{}
	for _, op := range run.Ops {
		switch op.Kind {
		case history.Send, history.Prepare, history.Schedule, history.SendOnce, history.Emit:
			if sent[op.Message] = true; isLeased(op.Queue) {
				sentBack[inTopic{history.DeadLettersOf(history.TopicOf(op.Queue)), op.Message}] = true
			}
		case history.SendBack:
			sentBack[placeOf(op)] = true
		}
	}
	for queue, messages := range run.Served {
		for offset, name := range messages {
			if name != history.Gap && v.fails(sent[name] && cmp.Or(history.AddressOf(name), queue) == queue || sentBack[inTopic{history.TopicOf(queue), name}]) {
				v.report("%s offset %d holds %s, which nobody sent there", queue, offset, name)
			}
		}
	}
}

func checkRepeated(run *Run, v *Verdict) {
	sends, seen := run.sends(), map[string]bool{}
	for queue, messages := range run.Served {
		for offset, name := range messages {
			op := sends[name]
			if op == nil || op.Retries || cmp.Or(history.AddressOf(name), queue) != queue { // a copy elsewhere is a send-back, or invented
				continue
			}
			if v.fails(!seen[name]) {
				v.report("%s is stored again at %s offset %d", name, queue, offset)
			}
			seen[name] = true
		}
	}
}

// checkOrder requires a send to lie behind all that were acknowledged before it began.
func checkOrder(run *Run, v *Verdict) {
	for queue, sends := range byQueue(run.acknowledged(history.Send)) {
		slices.SortFunc(sends, func(a, b *history.Op) int { return cmp.Compare(a.Offset, b.Offset) })
		latest := sends[0]
		for _, op := range sends {
			if v.fails(op.End >= latest.Start) {
				v.report("in %s, %s at offset %d was acknowledged before %s at offset %d was sent", queue, op.Message, op.Offset, latest.Message, latest.Offset)
			}
			if op.Start > latest.Start {
				latest = op
			}
		}
	}
}

// checkStreams also covers sends that failed: one may be missing, but may not land late.
func checkStreams(run *Run, v *Verdict) {
	sends := run.sends()
	for queue, messages := range run.Served {
		last := map[string]*history.Op{}
		for offset, name := range messages {
			op := sends[name]
			if op == nil || op.Stream == "" {
				continue
			}
			if before := last[op.Stream]; v.fails(before == nil || before.Start <= op.Start) {
				v.report("%s offset %d holds %s, behind %s, which was sent after it", queue, offset, name, before.Message)
			}
			last[op.Stream] = op
		}
	}
}

func checkKeys(run *Run, v *Verdict) {
	queues := map[string]string{}
	for _, op := range run.acknowledged(history.Send) {
		if op.Key == "" {
			continue
		}
		if before := cmp.Or(queues[op.Key], op.Queue); v.fails(before == op.Queue) {
			v.report("key %s went from %s to %s at %s", op.Key, before, op.Queue, op.End)
		}
		queues[op.Key] = op.Queue
	}
}

func checkReads(run *Run, v *Verdict) {
	for _, op := range slices.Concat(run.acknowledged(history.Read), run.acknowledged(history.Lease), run.acknowledged(history.Deliver)) {
		if held := at(run.Served[op.Queue], op.Offset); v.fails(held == op.Message) {
			v.report("%s read %s at %s from %s offset %d, which holds %s", op.Client, op.Message, op.End, op.Queue, op.Offset, held)
		}
	}
}

func checkCopies(run *Run, v *Verdict) {
	holders := map[string]int{}
	for node, queues := range run.Copies {
		for queue, copied := range queues {
			holders[queue]++
			served := run.Served[queue]
			for offset := range int64(max(len(served), len(copied))) {
				if v.fails(at(copied, offset) == at(served, offset)) {
					v.report("%s holds %s at %s offset %d, where %s is served", node, at(copied, offset), queue, offset, at(served, offset))
					break
				}
			}
		}
	}
	for queue, messages := range run.Served {
		if len(messages) > 0 && v.fails(holders[queue] >= replicas) {
			v.report("%s is on %d nodes", queue, holders[queue])
		}
	}
}

// checkDeliveries allows repeats, which follow a rebalance or a lost commit. It ends at
// the last acknowledged message, as a failed send may land after the group has stopped.
func checkDeliveries(run *Run, v *Verdict) {
	deliveries, ends := byQueue(run.acknowledged(history.Deliver)), map[string]int64{}
	for _, op := range run.acknowledged(history.Send) {
		ends[op.Queue] = max(ends[op.Queue], op.Offset+1)
		if _, found := deliveries[op.Queue]; op.Key != "" && !found {
			deliveries[op.Queue] = nil
		}
	}
	for queue, ops := range deliveries {
		slices.SortStableFunc(ops, func(a, b *history.Op) int { return cmp.Compare(a.Start, b.Start) })
		next := int64(0)
		for _, op := range ops {
			if v.fails(op.Offset <= next) {
				v.report("%s got %s offset %d at %s, when %d was due", op.Client, queue, op.Offset, op.Start, next)
			}
			next = max(next, op.Offset+1)
		}
		if v.fails(next >= ends[queue]) {
			v.report("the group stopped at offset %d of %d in %s", next, ends[queue], queue)
		}
	}
}

package rocketmq

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
)

// lane is what clients see as one broker: a brokerName with a port of its own on
// every node. They number a topic's queues from 0 within each lane, and many name no
// broker in a request, so a queue id means what the connection's port says.
type lane int

// LaneEndpoint is the key under which a node must publish the address of a lane's listener.
func LaneEndpoint(number int) string {
	if number == 0 {
		return "rocketmq-broker"
	}
	return "rocketmq-broker-" + strconv.Itoa(number)
}

func (l lane) name() string { return broker.LaneName(int(l)) }

// below counts the lane's queues among the first of a topic.
func (l lane) below(topic *catalog.Topic, first int) int {
	count, _ := slices.BinarySearch(topic.Lanes[l], first)
	return count
}

func (l lane) readQueues(topic *catalog.Topic) int  { return l.below(topic, topic.ReadQueues) }
func (l lane) writeQueues(topic *catalog.Topic) int { return l.below(topic, topic.WriteQueues) }

// firstLane is the one that a topic's route begins with.
func firstLane(topic *catalog.Topic) lane {
	return lane(slices.IndexFunc(topic.Lanes[:], func(numbers []int) bool { return len(numbers) > 0 }))
}

func (l lane) queue(topic *catalog.Topic, id int64) (broker.Queue, error) {
	numbers := topic.Lanes[l]
	if id < 0 || id >= int64(len(numbers)) {
		return broker.Queue{}, fmt.Errorf("%w: topic %q has %d queues on %s, and no queue %d",
			broker.ErrNoQueue, topic.Name, len(numbers), l.name(), id)
	}
	return broker.Queue{Topic: topic, Number: numbers[id]}, nil
}

// checkReadCount refuses a queue that routes no longer offer to consumers.
func checkReadCount(q broker.Queue) error {
	if q.Number < q.Topic.ReadQueues {
		return nil
	}
	l := lane(q.Lane())
	return fmt.Errorf("%w: topic %q has %d read queues on %s, and queue %d is not one of them",
		broker.ErrNoQueue, q.Topic.Name, l.readQueues(q.Topic), l.name(), queueID(q))
}

// queueToWrite takes any id, since a producer may hold an older route or the one that
// it borrowed to create the topic, or be repeating a send that it made to another lane.
func (l lane) queueToWrite(topic *catalog.Topic, id int64) broker.Queue {
	if id < 0 {
		id = int64(broker.PickQueue(topic, "").Number)
	}
	if count := l.writeQueues(topic); count > 0 {
		return broker.Queue{Topic: topic, Number: topic.Lanes[l][id%int64(count)]}
	}
	return broker.Queue{Topic: topic, Number: int(id % int64(topic.WriteQueues))}
}

// queueID is a queue's number within its lane.
func queueID(q broker.Queue) int { return lane(q.Lane()).below(q.Topic, q.Number) }

// queuesFor is the least that a topic, which may be nil, must have for every lane to
// offer perLane queues. One that was made before the cluster grew has its first
// queues all on one lane, so that lane can end up with more.
func queuesFor(topic *catalog.Topic, perLane, lanes int) int {
	if topic == nil || perLane < 1 {
		return perLane * lanes
	}
	existing, missing := 0, 0
	for _, numbers := range topic.Lanes[:lanes] {
		if len(numbers) < perLane {
			missing += perLane - len(numbers) // new queues go to the lanes that have fewest
		} else {
			existing = max(existing, numbers[perLane-1]+1)
		}
	}
	if missing > 0 {
		return len(topic.Queues) + missing
	}
	return existing
}

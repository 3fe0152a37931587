package rocketmq5

import (
	"cmp"
	"net/netip"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
	pb "github.com/plaitmq/plaitmq/internal/rocketmq5/messagingpb"
)

// The queues in a route only tell a client where to call: the server chooses the queue of each
// send, and a receive draws on them all. So a route need not list a large topic in full.
const maxListedQueues = 256

// typeAttribute holds a topic to one type of message.
const typeAttribute = "message.type"

var everyType = []pb.MessageType{pb.MessageType_NORMAL, pb.MessageType_FIFO, pb.MessageType_DELAY, pb.MessageType_TRANSACTION}

func acceptedTypes(topic *catalog.Topic) []pb.MessageType {
	if wanted := topic.Attributes[typeAttribute]; wanted != "" {
		for i, kind := range everyType {
			if strings.EqualFold(wanted, pb.MessageType_name[int32(kind)]) {
				return everyType[i : i+1]
			}
		}
	}
	return everyType
}

func (c *call) queryRoute(request *pb.QueryRouteRequest) error {
	topic, endpoints, err := c.locate(request.GetTopic(), request.GetEndpoints())
	if err != nil {
		return err
	}
	response := &pb.QueryRouteResponse{Status: statusOK}
	for number := range min(max(topic.ReadQueues, topic.WriteQueues), maxListedQueues) {
		response.MessageQueues = append(response.MessageQueues, describeQueue(request.GetTopic(), broker.Queue{Topic: topic, Number: number}, endpoints))
	}
	return c.reply(response)
}

// A push consumer keeps one receive open for each assignment. In a FIFO group each brings
// one key, so it needs several to keep its threads busy.
const fifoAssignments = 8

func (c *call) queryAssignment(request *pb.QueryAssignmentRequest) error {
	topic, endpoints, err := c.locate(request.GetTopic(), request.GetEndpoints())
	if err != nil {
		return err
	}
	name, err := groupName(request.GetGroup())
	if err != nil {
		return err
	}
	if err := cmp.Or(c.session.May(auth.Read, auth.Group(name)), c.session.MayOnTopic(auth.Read, topic)); err != nil {
		return err
	}
	group, err := c.session.EnsureGroup(c.ctx, name)
	if err != nil {
		return invalidAs(pb.Code_ILLEGAL_CONSUMER_GROUP, err)
	} else if !topic.Readable {
		return refuse(pb.Code_FORBIDDEN, "topic %q is not readable", topic.Name)
	}
	first, end := -1, 0 // as on RocketMQ, -1 stands for any queue
	if broker.IsFIFO(group) {
		first, end = 0, fifoAssignments
	}
	response := &pb.QueryAssignmentResponse{Status: statusOK}
	for id := first; id < end; id++ {
		queue := describeQueue(request.GetTopic(), broker.Queue{Topic: topic}, endpoints)
		// A consumer drops what it holds when an assignment changes in any way.
		queue.Id, queue.Permission, queue.AcceptMessageTypes = int32(id), pb.Permission_READ_WRITE, everyType
		response.Assignments = append(response.Assignments, &pb.Assignment{MessageQueue: queue})
	}
	return c.reply(response)
}

// locate sends a client to the addresses that it dialled. Any node serves any queue, and
// an SDK does not start until it has reached every endpoint that it is told of.
func (c *call) locate(name *pb.Resource, dialled *pb.Endpoints) (*catalog.Topic, *pb.Endpoints, error) {
	if size := proto.Size(dialled); size > maxEndpointBytes {
		return nil, nil, refuse(pb.Code_BAD_REQUEST, "%d bytes of endpoints, limit %d", size, maxEndpointBytes)
	} else if len(dialled.GetAddresses()) == 0 {
		dialled = c.ownEndpoint()
	}
	topic, err := c.topic(nameOf(name))
	if err == nil {
		err = c.awaitRoomToReply()
	}
	return topic, dialled, err
}

func (c *call) ownEndpoint() *pb.Endpoints {
	host, scheme := c.conn.local.Addr().String(), pb.AddressScheme_IPv4
	if entry, ok := c.server.options.Advertise.For(c.conn.remote.Addr()); ok {
		host = entry.Host
	}
	if ip, err := netip.ParseAddr(host); err != nil {
		scheme = pb.AddressScheme_DOMAIN_NAME
	} else if ip.Is6() {
		scheme = pb.AddressScheme_IPv6
	}
	return &pb.Endpoints{Scheme: scheme, Addresses: []*pb.Address{{Host: host, Port: int32(c.conn.local.Port())}}}
}

func describeQueue(name *pb.Resource, q broker.Queue, endpoints *pb.Endpoints) *pb.MessageQueue {
	permission := pb.Permission_NONE
	switch read, write := q.Topic.Readable && q.Number < q.Topic.ReadQueues, q.Topic.Writable && q.Number < q.Topic.WriteQueues; {
	case read && write:
		permission = pb.Permission_READ_WRITE
	case read:
		permission = pb.Permission_READ
	case write:
		permission = pb.Permission_WRITE
	}
	return &pb.MessageQueue{
		Topic: name, Id: int32(q.Number), Permission: permission, AcceptMessageTypes: acceptedTypes(q.Topic),
		Broker: &pb.Broker{Name: broker.LaneName(q.Lane()), Endpoints: endpoints},
	}
}

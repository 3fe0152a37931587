package workload

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/plaitmq/plaitmq/internal/rocketmq5/messagingpb"
	"github.com/plaitmq/plaitmq/test/faults/history"
	"github.com/plaitmq/plaitmq/test/faults/nodes"
)

const (
	popRequest, ackRequest = 200050, 200051
	noSuchMessage          = 208
	// The second is the least that gRPC allows.
	popHidden, receiveHidden = 2 * time.Second, 10 * time.Second
)

// popFrom takes from all the queues of a lane. The group has the topic's name.
func popFrom(lane laneQueue, orderly bool) lender {
	return func(ctx context.Context, node *nodes.Node) (batch []leased, _ error) {
		common := fmt.Sprintf(`"consumerGroup":%[1]q,"topic":%[1]q`, lane.Topic)
		answer, err := exchange(ctx, node.Lane(lane.lane()), popRequest, fmt.Sprintf(
			`%s,"queueId":"-1","maxMsgNums":"%d","invisibleTime":"%d","pollTime":"%d","bornTime":"%d","initMode":"0","order":"%t"`,
			common, leaseBatch, popHidden.Milliseconds(), leaseWait.Milliseconds(), time.Now().UnixMilli(), orderly), nil)
		if err != nil {
			return nil, err
		}
		lease := fmt.Sprintf("%d %d %d", answer.Number(`"popTime":`), answer.Number(`"invisibleTime":`), answer.Number(`"reviveQid":`))
		eachRecord(lane, answer.Body, func(m pulled) {
			fields := fmt.Sprintf(`%s,"queueId":"%[2]d","offset":"%[3]d","extraInfo":"%[3]d %[4]s 0 %[5]s %[2]d %[3]d"`, common, m.from.ID, m.offset, lease, lane.BrokerName)
			batch = append(batch, leased{m.offset, m.name, popHidden, func(ctx context.Context, node *nodes.Node) error {
				answer, err := exchange(ctx, node.Lane(lane.lane()), ackRequest, fields, nil)
				if err != nil && answer.Code() == noSuchMessage {
					return errStale
				}
				return err
			}})
		})
		return batch, nil
	}
}

// withGRPC has a connection of its own, so that no call waits for gRPC's back-off.
func withGRPC(ctx context.Context, node *nodes.Node, use func(context.Context, *grpc.ClientConn) error) error {
	conn, err := grpc.NewClient("passthrough:///"+node.GRPC(), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	if err != nil {
		return err
	}
	defer conn.Close()
	return use(metadata.AppendToOutgoingContext(ctx, pb.ClientIDKey, "faults"), conn)
}

func statusError(status *pb.Status) error {
	switch status.GetCode() {
	case pb.Code_OK:
		return nil
	case pb.Code_INVALID_RECEIPT_HANDLE:
		return errStale
	default:
		return fmt.Errorf("refused: %v", status)
	}
}

// receiveFrom is a simple consumer. The group has the topic's name.
func receiveFrom(q laneQueue) lender {
	name := &pb.Resource{Name: q.Topic}
	request := &pb.ReceiveMessageRequest{
		Group: name, MessageQueue: &pb.MessageQueue{Topic: name, Id: int32(q.ID), Broker: &pb.Broker{Name: q.BrokerName}},
		FilterExpression: &pb.FilterExpression{Type: pb.FilterType_TAG, Expression: "*"}, BatchSize: leaseBatch,
		InvisibleDuration: durationpb.New(receiveHidden), LongPollingTimeout: durationpb.New(leaseWait),
	}
	return func(ctx context.Context, node *nodes.Node) (batch []leased, _ error) {
		err := withGRPC(ctx, node, func(ctx context.Context, conn *grpc.ClientConn) error {
			stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, pb.ReceiveMessage)
			if err == nil {
				err = errors.Join(stream.SendMsg(request), stream.CloseSend())
			}
			for err == nil {
				var part pb.ReceiveMessageResponse
				if err = stream.RecvMsg(&part); part.GetMessage() != nil {
					properties := part.GetMessage().GetSystemProperties()
					batch = append(batch, leased{properties.GetQueueOffset(), history.NameOf(part.GetMessage().GetBody()), receiveHidden, ackOverGRPC(name, properties)})
				}
			}
			return err
		})
		if !errors.Is(err, io.EOF) {
			return nil, err
		}
		return batch, nil
	}
}

func ackOverGRPC(name *pb.Resource, m *pb.SystemProperties) func(context.Context, *nodes.Node) error {
	request := &pb.AckMessageRequest{Group: name, Topic: name, Entries: []*pb.AckMessageEntry{{MessageId: m.GetMessageId(), ReceiptHandle: m.GetReceiptHandle()}}}
	return func(ctx context.Context, node *nodes.Node) error {
		return withGRPC(ctx, node, func(ctx context.Context, conn *grpc.ClientConn) error {
			var response pb.AckMessageResponse
			err := conn.Invoke(ctx, pb.AckMessage, request, &response)
			return cmp.Or(err, statusError(response.GetStatus()))
		})
	}
}

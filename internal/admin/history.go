package admin

import (
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/broker"
)

func describeHistory(steps []broker.Throughput) *pb.History {
	history := &pb.History{Step: durationpb.New(broker.HistoryStep)}
	for _, step := range steps {
		history.Steps = append(history.Steps, &pb.Throughput{
			MessagesIn: step.MessagesIn, MessagesOut: step.MessagesOut, BytesIn: step.BytesIn, BytesOut: step.BytesOut,
		})
	}
	return history
}

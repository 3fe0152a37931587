package admin

import (
	"context"
	"errors"
	"fmt"
	"strings"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
)

func (*service) ResetOffsets(ctx context.Context, request *pb.ResetOffsetsRequest) (*pb.ResetOffsetsResponse, error) {
	session := sessionOf(ctx)
	group, topic, err := groupAndTopic(session, request.GetGroup(), request.GetTopic())
	if err != nil {
		return nil, err
	}
	targets, err := targetsOf(ctx, topic, request.GetTo(), request.GetPositions())
	if err != nil {
		return nil, err
	}
	response := &pb.ResetOffsetsResponse{Applied: !request.GetPreview(), Topic: topic.Name}
	for _, target := range targets {
		status, err := session.Status(ctx, target.Queue)
		if err != nil {
			return nil, err
		} else if request.To == nil && (target.Offset < status.Start || target.Offset > status.End) {
			return nil, invalid("offset %d is outside queue %d, which runs from %d to %d", target.Offset, target.Queue.Number, status.Start, status.End)
		}
		cursor, err := session.Cursor(ctx, group, target.Queue)
		if err != nil {
			return nil, err
		}
		number := int32(target.Queue.Number)
		response.Moves = append(response.Moves, &pb.CursorMove{Queue: number, From: cursorOffset(cursor)})
		response.Undo = append(response.Undo, &pb.Position{Queue: number, Offset: max(cursor.Offset, status.Start)})
	}
	if request.GetPreview() {
		err = session.CheckSeek(ctx, group)
	} else {
		targets, err = session.Seek(ctx, group, targets)
	}
	if errors.Is(err, broker.ErrOutcomeUnknown) {
		return nil, fmt.Errorf("%w; the offsets were %s", err, formatPositions(response.Undo))
	} else if err != nil {
		return nil, err
	}
	for i, move := range response.Moves {
		distance := targets[i].Offset - response.Undo[i].Offset
		move.To, move.Replayed, move.Skipped = targets[i].Offset, max(-distance, 0), max(distance, 0)
	}
	return response, nil
}

func targetsOf(ctx context.Context, topic *catalog.Topic, point *pb.Point, positions []*pb.Position) ([]broker.Position, error) {
	if len(positions) == 0 {
		return locate(ctx, topic, len(topic.Queues), point)
	} else if point != nil {
		return nil, invalid("give a point or positions, not both")
	}
	return resolvePositions(topic, positions...)
}

func formatPositions(positions []*pb.Position) string {
	pairs := make([]string, len(positions))
	for i, at := range positions {
		pairs[i] = fmt.Sprintf("%d=%d", at.GetQueue(), at.GetOffset())
	}
	return strings.Join(pairs, ",")
}

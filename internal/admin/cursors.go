package admin

import (
	"context"

	"golang.org/x/sync/errgroup"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
)

// Writes for several queues run together so that they share a sync.
const concurrentQueues = 64

func (*service) Begin(ctx context.Context, request *pb.BeginRequest) (*pb.BeginResponse, error) {
	session := sessionOf(ctx)
	topic, err := session.Topic(request.GetTopic())
	if err != nil {
		return nil, err
	}
	positions, err := locate(ctx, topic, topic.ReadQueues, request.GetFrom())
	if err != nil {
		return nil, err
	}
	if request.GetGroup() != "" {
		group, err := session.Subscribe(ctx, request.GetGroup(), topic.Name)
		if err != nil {
			return nil, err
		}
		err = replaceOffsets(positions, func(at broker.Position) (int64, error) {
			return beginCursor(ctx, group, at, request.GetFrom())
		})
		if err != nil {
			return nil, err
		}
	}
	ends, err := locate(ctx, topic, topic.ReadQueues, &pb.Point{Kind: &pb.Point_Last{Last: true}})
	return &pb.BeginResponse{Positions: describePositions(positions), Ends: describePositions(ends)}, err
}

// beginCursor returns the group's cursor, first placing it if there is none. at is where from lies.
func beginCursor(ctx context.Context, group *catalog.Group, at broker.Position, from *pb.Point) (int64, error) {
	session := sessionOf(ctx)
	switch {
	case from.GetFirst():
		return session.Begin(ctx, group, at.Queue, broker.FromFirst)
	case from.GetLast():
		return session.Begin(ctx, group, at.Queue, broker.FromLast)
	}
	cursor, err := session.Cursor(ctx, group, at.Queue)
	if err != nil || cursor.Exists {
		return cursor.Offset, err
	}
	return at.Offset, session.Commit(ctx, group, at.Queue, at.Offset, broker.EitherWay)
}

func (*service) Commit(ctx context.Context, request *pb.CommitRequest) (*pb.CommitResponse, error) {
	session := sessionOf(ctx)
	group, topic, err := groupAndTopic(session, request.GetGroup(), request.GetTopic())
	if err != nil {
		return nil, err
	}
	positions, err := resolvePositions(topic, request.GetPositions()...)
	if err != nil {
		return nil, err
	}
	err = replaceOffsets(positions, func(at broker.Position) (int64, error) {
		if err := session.Commit(ctx, group, at.Queue, at.Offset, broker.EitherWay); err != nil {
			return 0, err
		}
		cursor, err := session.Cursor(ctx, group, at.Queue)
		return cursor.Offset, err
	})
	return &pb.CommitResponse{Cursors: describePositions(positions)}, err
}

func groupAndTopic(session *broker.Session, groupName, topicName string) (*catalog.Group, *catalog.Topic, error) {
	group, err := session.Group(groupName)
	if err != nil {
		return nil, nil, err
	}
	topic, err := session.Topic(topicName)
	return group, topic, err
}

// checkPoint returns 0 for one that is not a time.
func checkPoint(point *pb.Point) (timeMs int64, err error) {
	if timeMs, err = milliseconds(point.GetTime()); err == nil && timeMs == 0 && !point.GetFirst() && !point.GetLast() {
		err = invalid(`give a point: {"first": true}, {"last": true} or {"time": "2026-01-31T12:00:00Z"}`)
	}
	return timeMs, err
}

// locate returns where point lies in each of a topic's first count queues.
func locate(ctx context.Context, topic *catalog.Topic, count int, point *pb.Point) ([]broker.Position, error) {
	timeMs, err := checkPoint(point)
	if err != nil {
		return nil, err
	}
	session := sessionOf(ctx)
	positions := make([]broker.Position, count)
	for number := range positions {
		at := &positions[number]
		at.Queue = broker.Queue{Topic: topic, Number: number}
		if timeMs != 0 {
			at.Offset, err = session.OffsetAt(ctx, at.Queue, timeMs)
		} else {
			var status broker.QueueStatus
			status, err = session.Status(ctx, at.Queue)
			if at.Offset = status.End; point.GetFirst() {
				at.Offset = status.Start
			}
		}
		if err != nil {
			return nil, err
		}
	}
	return positions, nil
}

// replaceOffsets sets each position's offset to what write returns for it.
func replaceOffsets(positions []broker.Position, write func(broker.Position) (int64, error)) error {
	var writers errgroup.Group
	writers.SetLimit(concurrentQueues)
	for i := range positions {
		writers.Go(func() (err error) {
			positions[i].Offset, err = write(positions[i])
			return err
		})
	}
	return writers.Wait()
}

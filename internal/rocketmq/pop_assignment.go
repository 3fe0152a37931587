package rocketmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
)

const (
	modePull, modePop = "PULL", "POP"
	// modeAttribute, followed by a topic, is set on a group whose members are told to pop that topic.
	modeAttribute = "rocketmq.mode."
)

type assignment struct {
	Queue queueName `json:"messageQueue"`
	Mode  string    `json:"mode"`
}

func (c *conn) setConsumeMode(ctx context.Context, r *request) (response, error) {
	var body struct {
		Topic string `json:"topic"`
		Group string `json:"consumerGroup"`
		Mode  string `json:"mode"`
	}
	if err := r.decodeBody(&body); err != nil {
		return response{}, err
	}
	if body.Mode != modePop && body.Mode != modePull {
		return response{}, fmt.Errorf("%w: the mode is %.50q; give %s or %s", errBadRequest, body.Mode, modePop, modePull)
	}
	if err := cmp.Or(c.mayManage("group set", auth.Group(body.Group)), checkPoppable(body.Topic)); err != nil {
		return response{}, err
	}
	if _, err := c.session.Topic(body.Topic); err != nil {
		return response{}, err
	}
	if _, err := c.ensureGroup(ctx, body.Group); err != nil {
		return response{}, err
	}
	edit := broker.AttributeEdit{Set: map[string]string{modeAttribute + body.Topic: modePop}}
	if body.Mode == modePull {
		edit = broker.AttributeEdit{Removed: []string{modeAttribute + body.Topic}}
	}
	if err := c.session.EditGroupAttributes(ctx, body.Group, edit); err != nil {
		return response{}, err
	}
	for _, member := range c.server.options.Presence.Connected(body.Group) {
		member.Peer.GroupChanged(body.Group)
	}
	return response{}, nil
}

// assignQueues answers for all lanes, as a client asks only one.
func (c *conn) assignQueues(ctx context.Context, r *request) (response, error) {
	var body struct {
		Topic    string `json:"topic"`
		Group    string `json:"consumerGroup"`
		ClientID string `json:"clientId"`
		Strategy string `json:"strategyName"`
		Model    string `json:"messageModel"`
	}
	if err := r.decodeBody(&body); err != nil {
		return response{}, err
	}
	if err := c.session.May(auth.Read, auth.Group(body.Group)); err != nil {
		return response{}, err
	}
	assignments := []assignment{}
	switch topic, err := c.session.Topic(body.Topic); {
	case errors.Is(err, broker.ErrNoTopic) && strings.HasPrefix(body.Topic, retryPrefix), c.isForeignRetryTopic(body.Topic):
		// A client that is told to pull also subscribes to RocketMQ's topic for POP's retries.
	case err != nil:
		return response{}, err
	case body.Model == "BROADCASTING":
		assignments = queuesToPull(topic)
	case c.isPopped(body.Group, topic):
		assignments = lanesToPop(topic)
	default:
		ids, err := c.clientIDs(ctx, body.Group)
		if err != nil {
			return response{}, err
		}
		slices.Sort(ids)
		if assignments, err = shareOf(queuesToPull(topic), slices.Index(ids, body.ClientID), len(ids), body.Strategy); err != nil {
			return response{}, err
		}
	}
	return jsonResponse(object{"messageQueueAssignments": assignments})
}

func (c *conn) isPopped(groupName string, topic *catalog.Topic) bool {
	group := c.session.KnownGroup(groupName)
	return group != nil && group.Attributes[modeAttribute+topic.Name] == modePop
}

// lanesToPop lets every member take from every queue, which the id -1 stands for.
func lanesToPop(topic *catalog.Topic) []assignment {
	all := []assignment{}
	for l := range lane(catalog.MaxLanes) {
		if l.readQueues(topic) > 0 {
			all = append(all, assignment{queueName{l.name(), -1, topic.Name}, modePop})
		}
	}
	return all
}

// queuesToPull is in the order in which clients sort queues.
func queuesToPull(topic *catalog.Topic) []assignment {
	all := []assignment{}
	for l := range lane(catalog.MaxLanes) {
		for id := range int64(l.readQueues(topic)) {
			all = append(all, assignment{queueName{l.name(), id, topic.Name}, modePull})
		}
	}
	return all
}

// shareOf divides as the clients' own strategies do, so that members which ask and members
// which do not can share a group. place is below 0 for a client that is no member.
func shareOf(all []assignment, place, members int, strategy string) ([]assignment, error) {
	if strategy != "AVG" && strategy != "AVG_BY_CIRCLE" {
		return nil, fmt.Errorf("%w: the strategy %.50q; use AVG or AVG_BY_CIRCLE, or let the client divide the queues", errUnsupported, strategy)
	}
	share := []assignment{}
	each, extra := len(all)/members, len(all)%members
	for i, queue := range all {
		inTurn := strategy == "AVG_BY_CIRCLE" && i%members == place
		inRun := strategy == "AVG" && place >= 0 && place*each+min(place, extra) <= i && i < (place+1)*each+min(place+1, extra)
		if inTurn || inRun {
			share = append(share, queue)
		}
	}
	return share, nil
}

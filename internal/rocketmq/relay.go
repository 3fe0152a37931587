package rocketmq

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/plaitmq/plaitmq/internal/auth"
	format "github.com/plaitmq/plaitmq/internal/format/rocketmq"
	"github.com/plaitmq/plaitmq/internal/presence"
	"github.com/plaitmq/plaitmq/internal/rocketmq/remoting"
)

// These requests of a tool are answered by a consumer, on whichever node it is connected. They reach
// into another's process, so they are for those who manage its group.

func (c *conn) mayAsk(group string) error { return c.session.May(auth.Manage, auth.Group(group)) }

func (c *conn) askConsumer(ctx context.Context, group, clientID string, q question) ([]byte, error) {
	encoded, err := json.Marshal(q)
	if err == nil {
		encoded, err = c.server.options.Presence.Ask(ctx, &presence.Question{Protocol: protocol, Group: group, ClientID: clientID, Body: encoded})
	}
	if errors.Is(err, presence.ErrNotConnected) && slices.ContainsFunc(c.server.options.Presence.Members(group), func(m presence.Member) bool {
		return m.ClientID == clientID && m.Protocol != protocol
	}) {
		return nil, fmt.Errorf("%w: client %q does not speak remoting, and cannot be asked", errUnsupported, clientID)
	}
	var a answer
	if err == nil {
		err = json.Unmarshal(encoded, &a)
	}
	if err == nil && a.Code != codeSuccess {
		err = fmt.Errorf("client %q of group %q: %w", clientID, group, &a)
	}
	return a.Body, err
}

func (c *conn) runningInfo(ctx context.Context, r *request) (response, error) {
	group, clientID := r.text("consumerGroup"), r.text("clientId")
	if r.err != nil {
		return response{}, r.err
	} else if err := c.mayAsk(group); err != nil {
		return response{}, err
	}
	body, err := c.askConsumer(ctx, group, clientID, question{Code: requestClientInfo, Fields: map[string]string{
		"consumerGroup": group, "clientId": clientID, "jstackEnable": strconv.FormatBool(r.fields["jstackEnable"] == "true"),
	}})
	return response{body: body}, err
}

// consumeDirectly has a consumer handle one message. It moves no position, and a failure is not retried.
func (c *conn) consumeDirectly(ctx context.Context, r *request) (response, error) {
	group, clientID, id := r.text("consumerGroup"), r.text("clientId"), r.text("msgId")
	if r.err != nil {
		return response{}, r.err
	} else if err := c.mayAsk(group); err != nil {
		return response{}, err
	}
	locator, ok := format.LocatorOfID(id)
	if !ok {
		return response{}, fmt.Errorf("%w: msgId %.100q is not an offset message id", errBadRequest, id)
	}
	// The consumer's node reads it as the consumer. Both must be allowed to.
	if c.server.requiresLogin {
		found, err := c.findByLocator(ctx, locator)
		if c.server.budgets.replies.Give(found.reserved); err != nil {
			return response{}, err
		}
	}
	body, err := c.askConsumer(ctx, group, clientID, question{Code: requestConsume, Locator: &locator, Fields: map[string]string{
		"consumerGroup": group, "clientId": clientID, "msgId": id,
	}})
	return response{body: body}, c.session.Audited(err, "message handed to a consumer", "group", group, "client_id", clientID, "id", id)
}

// consumerPositions leaves out the members that do not answer soon, unless none does.
func (c *conn) consumerPositions(ctx context.Context, r *request) (response, error) {
	group, topic, only := r.text("group"), r.text("topic"), r.fields["clientAddr"]
	if r.err != nil {
		return response{}, r.err
	} else if err := cmp.Or(c.mayAsk(group), c.session.May(auth.See, auth.Topic(topic))); err != nil {
		return response{}, err
	}
	var ids []string
	for _, m := range c.server.options.Presence.Members(group) {
		if isRocketMQ(m) && (only == "" || only == m.ClientID) {
			ids = append(ids, m.ClientID)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, c.server.limits.hold)
	defer cancel()
	var mu sync.Mutex
	var table oddObject
	var asking errgroup.Group
	asking.SetLimit(maxSideBySide)
	for _, id := range slices.Compact(ids) {
		asking.Go(func() error {
			body, err := c.askConsumer(ctx, group, id, question{Code: requestPositions, Fields: map[string]string{"group": group, "topic": topic}})
			mu.Lock()
			defer mu.Unlock()
			if err == nil && len(table.entries) <= remoting.MaxFrameBytes { // beyond that, the reply is refused anyway
				table.add(id, positionsIn(body))
			}
			return err
		})
	}
	if err := asking.Wait(); len(table.entries) == 0 {
		return response{}, cmp.Or(err, fmt.Errorf("group %q: %w", group, errNoMembers))
	}
	return table.as("consumerTable").response()
}

// positionEntry matches a queue and its offset, in a table that is not JSON.
var positionEntry = regexp.MustCompile(`(\{[^{}]*\})\s*:\s*(-?\d+)`)

// positionsIn writes a consumer's table anew, so that no client's text can shape another's entry.
func positionsIn(body []byte) *oddObject {
	var table oddObject
	for _, entry := range positionEntry.FindAllSubmatch(body, maxBodyObjects) {
		var queue queueName
		if offset, err := strconv.ParseInt(string(entry[2]), 10, 64); err == nil && json.Unmarshal(entry[1], &queue) == nil {
			table.add(queue, offset)
		}
	}
	return &table
}

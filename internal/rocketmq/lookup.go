package rocketmq

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/plaitmq/plaitmq/internal/broker"
	format "github.com/plaitmq/plaitmq/internal/format/rocketmq"
)

// lookupBytes is room for the largest message, which also bounds a lookup by key.
func (c *conn) lookupBytes() int {
	return c.server.options.Broker.MaxMessageBytes() + 2*format.MaxPropertiesBytes
}

// lookUp reserves memory for find's results and their copies, and makes them records.
func (c *conn) lookUp(find func() ([]broker.Found, error)) (result response, err error) {
	reservation := 3 * c.lookupBytes()
	if err := c.reserve(c.server.budgets.replies, reservation); err != nil {
		return result, err
	}
	result.reserved = reservation
	found, err := find()
	if err != nil {
		return result, err
	}
	for i := range found {
		var payload format.Payload
		place := c.placeIn(found[i].In)
		if err := parseStored(&found[i].Stored, &payload, &place); err != nil {
			return result, err
		}
		result.body = payload.AppendRecord(result.body, &place)
	}
	return result, nil
}

func (c *conn) findByKey(ctx context.Context, r *request) (response, error) {
	topicName := r.text("topic")
	query := broker.KeyRequest{
		Key:      r.text("key"),
		FromMs:   r.numberOr("beginTimestamp", 0),
		ToMs:     r.numberOr("endTimestamp", 0),
		MaxCount: int(min(max(r.numberOr("maxNum", maxLookupMessages), 1), maxLookupMessages)),
		MaxBytes: c.lookupBytes(),
	}
	if r.err != nil {
		return response{}, r.err
	}
	if index := r.fields["indexType"]; index != "" && index != "K" && index != "U" {
		return response{}, fmt.Errorf("%w: a lookup by index type %.20q; keys and message ids are indexed", errUnsupported, index)
	}
	var err error
	if query.Topic, err = c.session.Topic(topicName); err != nil {
		return response{}, err
	}
	query.Queues = append([]int{}, query.Topic.Lanes[c.lane]...) // tools ask every lane, and merge
	result, err := c.lookUp(func() ([]broker.Found, error) { return c.session.FindByKey(ctx, query) })
	if err == nil && len(result.body) == 0 {
		err = fmt.Errorf("%w: no message in topic %q has key %q", errNotFound, topicName, query.Key)
	}
	// The index is never behind. Java insists on both fields and uses only the first.
	result.fields = map[string]string{
		"indexLastUpdateTimestamp": strconv.FormatInt(time.Now().UnixMilli(), 10), "indexLastUpdatePhyoffset": "0",
	}
	return result, err
}

func (c *conn) findByID(ctx context.Context, r *request) (response, error) {
	locator := r.number("offset")
	if r.err != nil {
		return response{}, r.err
	}
	return c.findByLocator(ctx, locator)
}

func (c *conn) findByLocator(ctx context.Context, locator int64) (response, error) {
	return c.lookUp(func() ([]broker.Found, error) {
		found, err := c.session.FindByLocator(ctx, locator)
		return []broker.Found{found}, err
	})
}

package rocketmq

import (
	"context"
	"fmt"
)

// The NameServer's key-value settings are stored and shown. Routes ignore even those of
// ORDER_TOPIC_CONFIG, which keep a topic's queues in place while a broker is down: here
// they always are, and a stale setting would send producers to queues that are closed.

func (c *conn) putValue(ctx context.Context, r *request) (response, error) {
	namespace, key := r.text("namespace"), r.text("key")
	if r.err != nil {
		return response{}, r.err
	}
	return response{}, c.session.PutValue(ctx, namespace, key, r.fields["value"])
}

func (c *conn) deleteValue(ctx context.Context, r *request) (response, error) {
	namespace, key := r.text("namespace"), r.text("key")
	if r.err != nil {
		return response{}, r.err
	}
	return response{}, c.session.DeleteValue(ctx, namespace, key)
}

func (c *conn) value(_ context.Context, r *request) (response, error) {
	namespace, key := r.text("namespace"), r.text("key")
	if r.err != nil {
		return response{}, r.err
	}
	text, found := c.session.Value(namespace, key)
	if !found {
		return response{}, fmt.Errorf("%w: no setting %q in %q", errNotFound, key, namespace)
	}
	return response{fields: map[string]string{"value": text}}, nil
}

func (c *conn) values(_ context.Context, r *request) (response, error) {
	namespace := r.text("namespace")
	if r.err != nil {
		return response{}, r.err
	}
	table := c.session.Values(namespace)
	if len(table) == 0 {
		return response{}, fmt.Errorf("%w: no settings in %q", errNotFound, namespace)
	}
	return jsonResponse(object{"table": table})
}

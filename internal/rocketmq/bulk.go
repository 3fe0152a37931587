package rocketmq

import (
	"context"
	"encoding/json"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
)

// eachOnce changes the items side by side, so that they share syncs. It changes none unless
// all pass check. Each is a change of its own, so after a later failure some may have been made.
func eachOnce[T any](ctx context.Context, items []T, nameOf func(T) string, check func(T) error, change func(context.Context, T) error) error {
	if len(items) == 0 || len(items) > maxListed {
		return fmt.Errorf("%w: a list of %d items; give 1 to %d", errBadRequest, len(items), maxListed)
	}
	seen := map[string]bool{}
	for _, item := range items {
		name := nameOf(item)
		if seen[name] {
			return fmt.Errorf("%w: %.300q is listed twice; nothing was changed", errBadRequest, name)
		} else if err := check(item); err != nil {
			return fmt.Errorf("nothing was changed, because of %.300q: %w", name, err)
		}
		seen[name] = true
	}
	var changes errgroup.Group
	changes.SetLimit(maxSideBySide)
	for _, item := range items {
		changes.Go(func() error {
			if err := change(ctx, item); err != nil {
				return fmt.Errorf("others may have been changed, but %q failed: %w", nameOf(item), err)
			}
			return nil
		})
	}
	return changes.Wait()
}

func (c *conn) putTopics(ctx context.Context, r *request) (response, error) {
	var body struct {
		Topics []json.RawMessage `json:"topicConfigList"`
	}
	if err := r.decodeBody(&body); err != nil {
		return response{}, err
	}
	configs, err := decodeEach(body.Topics, topicConfig{ReadQueues: 16, WriteQueues: 16, Perm: permRead | permWrite})
	if err != nil {
		return response{}, err
	}
	return response{}, eachOnce(ctx, configs, func(t topicConfig) string { return t.Name }, func(t topicConfig) error {
		if err := c.mayManage("topic set", auth.Topic(t.Name)); err != nil {
			return err
		}
		old, spec := c.session.KnownTopic(t.Name), broker.NewTopicSpec(t.Name, 1)
		if old != nil {
			spec = broker.SpecOf(old)
		}
		if err := t.applyTo(old, &spec, len(c.server.options.Broker.Lanes())); err != nil {
			return err
		}
		return spec.Check()
	}, c.storeTopic)
}

func (c *conn) putGroups(ctx context.Context, r *request) (response, error) {
	var body struct {
		Groups []json.RawMessage `json:"groupConfigList"`
	}
	if err := r.decodeBody(&body); err != nil {
		return response{}, err
	}
	configs, err := decodeEach(body.Groups, defaultGroupConfig)
	if err != nil {
		return response{}, err
	}
	return response{}, eachOnce(ctx, configs, func(g groupConfig) string { return g.Name }, func(g groupConfig) error {
		edit := broker.AttributeEdit{Set: map[string]string{broker.RetryDelaysAttribute: g.Waits.delays()}, CheckOnly: true}
		return c.session.EditGroupAttributes(ctx, g.Name, edit)
	}, c.storeGroup)
}

// decodeEach gives what an item leaves out the value that it has in standard.
func decodeEach[T any](texts []json.RawMessage, standard T) ([]T, error) {
	items := make([]T, len(texts))
	for i, text := range texts {
		items[i] = standard
		if err := json.Unmarshal(text, &items[i]); err != nil {
			return nil, fmt.Errorf("%w: item %d of the list: %w", errBadRequest, i+1, err)
		}
	}
	return items, nil
}

func (c *conn) deleteTopics(ctx context.Context, r *request) (response, error) {
	var body struct {
		Names []string `json:"topicList"`
	}
	if err := r.decodeBody(&body); err != nil {
		return response{}, err
	}
	return response{}, c.deleteEach(ctx, auth.TopicKind, body.Names, c.dropTopic)
}

func (c *conn) deleteGroups(ctx context.Context, r *request) (response, error) {
	var body struct {
		Names []string `json:"groupNameList"`
	}
	if err := r.decodeBody(&body); err != nil {
		return response{}, err
	}
	return response{}, c.deleteEach(ctx, auth.GroupKind, body.Names, c.dropGroup)
}

func (c *conn) deleteEach(ctx context.Context, kind auth.Kind, names []string, drop func(context.Context, string) error) error {
	return eachOnce(ctx, names, func(name string) string { return name }, func(name string) error {
		return c.mayManage(kind.String()+" deleted", auth.Resource{Kind: kind, Name: name})
	}, drop)
}

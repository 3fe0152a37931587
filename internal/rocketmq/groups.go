package rocketmq

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strconv"

	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
)

const (
	retryPrefix = catalog.RetryPrefix
	// settingsAttribute is where a group keeps its groupSettings.
	settingsAttribute = "rocketmq.settings"
)

// groupSettings are kept and shown, and do not change what the broker does.
type groupSettings struct {
	Broadcast   bool `json:"consumeBroadcastEnable"`
	RetryQueues int  `json:"retryQueueNums"`
}

type groupConfig struct {
	Name       string       `json:"groupName"`
	Enabled    bool         `json:"consumeEnable"`
	MaxRetries int64        `json:"retryMaxTimes"`
	Orderly    bool         `json:"consumeMessageOrderly"`
	Waits      *retryPolicy `json:"groupRetryPolicy,omitempty"`
	groupSettings
}

var defaultGroupConfig = groupConfig{Enabled: true, MaxRetries: broker.DefaultMaxRetries, groupSettings: groupSettings{Broadcast: true, RetryQueues: 1}}

func (c *conn) ensureGroup(ctx context.Context, name string) (*catalog.Group, error) {
	group, err := c.session.EnsureGroup(ctx, name)
	if err != nil {
		return nil, err
	}
	return group, c.ensureRetryTopic(ctx, name)
}

// ensureRetryTopic makes the topic that every push consumer subscribes to, and by
// whose route mqadmin finds the group. It has a queue on every lane.
func (c *conn) ensureRetryTopic(ctx context.Context, group string) error {
	topic, err := c.session.GroupTopic(ctx, retryPrefix, group)
	if err != nil {
		return err
	}
	least := queuesFor(topic, 1, len(c.server.options.Broker.Lanes()))
	if min(topic.ReadQueues, topic.WriteQueues) >= least {
		return nil
	}
	_, err = c.session.Vouched().ChangeTopic(ctx, topic.Name, func(spec *broker.TopicSpec) error {
		spec.ReadQueues, spec.WriteQueues = max(spec.ReadQueues, least), max(spec.WriteQueues, least)
		return nil
	})
	return err
}

func (c *conn) putGroup(ctx context.Context, r *request) (response, error) {
	config := defaultGroupConfig
	if err := r.decodeBody(&config); err != nil {
		return response{}, err
	}
	return response{}, c.storeGroup(ctx, config)
}

func (c *conn) storeGroup(ctx context.Context, config groupConfig) error {
	spec := broker.GroupSpec{Name: config.Name, Paused: !config.Enabled, Attributes: map[string]string{}}
	if err := c.session.Sync(ctx); err != nil {
		return err
	}
	if old := c.session.KnownGroup(config.Name); old != nil {
		spec.StrictLast = old.StrictLast
		maps.Copy(spec.Attributes, old.Attributes)
	}
	settings, err := json.Marshal(config.groupSettings)
	if err != nil {
		return err
	}
	spec.Attributes[settingsAttribute] = string(settings)
	if delete(spec.Attributes, broker.FIFOAttribute); config.Orderly {
		spec.Attributes[broker.FIFOAttribute] = "true"
	}
	// mqadmin sends the default when it is given none, which must not overrule the consumers.
	if delete(spec.Attributes, broker.MaxRetriesAttribute); config.MaxRetries != broker.DefaultMaxRetries && config.MaxRetries >= 0 {
		spec.Attributes[broker.MaxRetriesAttribute] = strconv.FormatInt(config.MaxRetries, 10)
	}
	if delays := config.Waits.delays(); delays != "" {
		spec.Attributes[broker.RetryDelaysAttribute] = delays
	}
	if _, err := c.session.PutGroup(ctx, spec); err != nil {
		return err
	}
	return c.ensureRetryTopic(ctx, config.Name)
}

func (c *conn) deleteGroup(ctx context.Context, r *request) (response, error) {
	name := r.text("groupName")
	if r.err != nil {
		return response{}, r.err
	}
	return response{}, c.dropGroup(ctx, name)
}

func (c *conn) dropGroup(ctx context.Context, name string) error {
	if err := c.session.DeleteGroup(ctx, name); !errors.Is(err, broker.ErrNoGroup) {
		return err
	}
	return nil
}

func (c *conn) describeGroup(group *catalog.Group) (groupConfig, error) {
	config := defaultGroupConfig
	config.Name, config.Enabled, config.Orderly = group.Name, c.session.PauseOf(group) == nil, broker.IsFIFO(group)
	if policy, err := broker.ParseRetryPolicy(group.Attributes); err == nil {
		if config.Waits = describeDelays(policy.Delays); policy.Max >= 0 {
			config.MaxRetries = policy.Max
		}
	}
	if text, ok := group.Attributes[settingsAttribute]; ok {
		if err := json.Unmarshal([]byte(text), &config.groupSettings); err != nil {
			return config, fmt.Errorf("group %q, attribute %s: %w; run updateSubGroup", group.Name, settingsAttribute, err)
		}
	}
	return config, nil
}

func (c *conn) namedGroup(r *request, field string) (*catalog.Group, error) {
	name := r.text(field)
	if r.err != nil {
		return nil, r.err
	}
	return c.session.Group(name)
}

func (c *conn) groupConfig(_ context.Context, r *request) (response, error) {
	group, err := c.namedGroup(r, "group")
	if err != nil {
		return response{}, err
	}
	config, err := c.describeGroup(group)
	if err != nil {
		return response{}, err
	}
	return jsonResponse(config)
}

func (c *conn) groupConfigs(context.Context, *request) (response, error) {
	table, bans := object{}, object{}
	for _, group := range c.session.Groups() {
		config, err := c.describeGroup(group)
		if err != nil {
			return response{}, err
		}
		table[group.Name] = config
		if topics := broker.BannedTopics(group); topics != nil {
			banned := object{}
			for _, topic := range topics {
				banned[topic] = permRead
			}
			bans[group.Name] = banned
		}
	}
	return jsonResponse(object{"subscriptionGroupTable": table, "forbiddenTable": bans})
}

// groupBan shows whether a group may read a topic, after changing that if the request says so.
func (c *conn) groupBan(ctx context.Context, r *request) (response, error) {
	topic := r.text("topic")
	group, err := c.namedGroup(r, "group")
	if err != nil {
		return response{}, err
	}
	switch readable := r.fields["readable"]; readable {
	case "":
	case "true", "false":
		if group, err = c.session.SetBan(ctx, group, topic, readable == "false"); err != nil {
			return response{}, err
		}
	default:
		return response{}, fmt.Errorf("%w: readable is %q; give true or false", errBadRequest, readable)
	}
	return jsonResponse(object{"group": group.Name, "topic": topic, "readable": !broker.IsBanned(group, topic)})
}

package kafka

import (
	"context"
	"maps"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/group"
)

// groupSettings are kept in the group's attributes of the same names.
var groupSettings = settingTable{owner: "group", source: kmsg.ConfigSourceGroupConfig, rows: append([]setting{
	{broker.HeartbeatIntervalAttribute, "group.consumer.heartbeat.interval.ms", kmsg.ConfigTypeInt,
		millisecondsRule(group.DefaultInterval, group.MinInterval, "how often a member of the consumer protocol is asked back, which must be within its session")},
	{broker.SessionTimeoutAttribute, "group.consumer.session.timeout.ms", kmsg.ConfigTypeInt,
		millisecondsRule(group.DefaultSession, group.MinSessionTimeout, "how long a member of the consumer protocol may be silent before it is removed")},
}, shareSettings...)}

func millisecondsRule(standard, least time.Duration, why string) rule {
	return rangeRule(standard.Milliseconds(), least.Milliseconds(), group.MaxSessionTimeout.Milliseconds(), why)
}

// groupAttributes returns none for a group that does not exist, whose defaults Kafka describes.
func (c *conn) groupAttributes(name string) map[string]string {
	if g := c.session.KnownGroup(name); g != nil {
		return g.Attributes
	}
	return nil
}

func (c *conn) changeGroupSettings(ctx context.Context, name string, change configChange) error {
	if err := c.mayManage("group set", auth.Group(name)); err != nil {
		return refusedAs(kerr.GroupAuthorizationFailed, err)
	} else if err := c.session.Sync(ctx); err != nil {
		return err
	}
	attributes := map[string]string{}
	maps.Copy(attributes, c.groupAttributes(name))
	edit, err := groupSettings.apply(attributes, change)
	if err != nil {
		return err
	} else if err := broker.PaceOf(attributes).Check(); err != nil {
		return explained(kerr.InvalidConfig, "%s and %s: %v", broker.HeartbeatIntervalAttribute, broker.SessionTimeoutAttribute, err)
	} else if err := broker.SharePaceOf(attributes).Check(); err != nil {
		return explained(kerr.InvalidConfig, "%s and %s: %v", broker.ShareHeartbeatIntervalAttribute, broker.ShareSessionTimeoutAttribute, err)
	}
	return c.session.EditGroupAttributes(ctx, name, edit)
}

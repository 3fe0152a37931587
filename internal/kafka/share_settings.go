package kafka

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/group"
)

const (
	minLockTime   = time.Second
	maxLockTime   = 12 * time.Hour
	maxDeliveries = 32767 // which is what a reply can count to
)

// The settings that a ShareFetch reads.
var (
	shareStartSetting = setting{"share.auto.offset.reset", "", kmsg.ConfigTypeString, rule{
		standard: always("latest"), accepted: "latest, earliest, or by_duration:PnDTnHnMnS",
		why: "where a share group begins in a partition that it has not read",
		accepts: func(value string, _ broker.Guarantees) bool {
			_, valid := parseShareStart(value)
			return valid
		},
	}}
	deliveryLimitSetting = setting{"share.delivery.count.limit", "group.share.delivery.count.limit", kmsg.ConfigTypeInt,
		rangeRule(5, 1, maxDeliveries, "a record that was delivered this often becomes a dead letter, unless the group has `--retry-max`")}
	lockTimeSetting = setting{"share.record.lock.duration.ms", "group.share.record.lock.duration.ms", kmsg.ConfigTypeInt,
		rangeRule(30000, minLockTime.Milliseconds(), maxLockTime.Milliseconds(), "how long a member of a share group has a record to itself")}
	renewalSetting = setting{"share.renew.acknowledge.enable", "", kmsg.ConfigTypeBoolean,
		oneOf("whether a member of a share group may renew a lock", "true", "false")}
)

var shareSettings = []setting{
	shareStartSetting,
	deliveryLimitSetting,
	{broker.ShareHeartbeatIntervalAttribute, "group.share.heartbeat.interval.ms", kmsg.ConfigTypeInt,
		millisecondsRule(group.DefaultInterval, group.MinInterval, "how often a member of a share group is asked back, which must be within its session")},
	{"share.isolation.level", "", kmsg.ConfigTypeString, only("read_committed", "a share group is never given a record of an open or aborted transaction")},
	lockTimeSetting,
	renewalSetting,
	{broker.ShareSessionTimeoutAttribute, "group.share.session.timeout.ms", kmsg.ConfigTypeInt,
		millisecondsRule(group.DefaultSession, group.MinSessionTimeout, "how long a member of a share group may be silent before it is removed")},
}

func rangeRule(standard, from, to int64, why string) rule {
	return rule{
		standard: always(strconv.FormatInt(standard, 10)), accepted: fmt.Sprintf("%d to %d", from, to), why: why,
		accepts: func(value string, _ broker.Guarantees) bool {
			return numberIn(value) >= float64(from) && numberIn(value) <= float64(to)
		},
	}
}

// shareRules are a group's settings, parsed.
type shareRules struct {
	start      broker.ShareStart
	lockTime   time.Duration
	deliveries int64
	renews     bool
}

func shareRulesOf(g *catalog.Group) shareRules {
	value := func(s *setting) string {
		text, _ := s.valueFor(g.Attributes, broker.Guarantees{})
		return text
	}
	start, _ := parseShareStart(value(&shareStartSetting))
	return shareRules{
		start: start, lockTime: time.Duration(numberIn(value(&lockTimeSetting))) * time.Millisecond,
		deliveries: int64(numberIn(value(&deliveryLimitSetting))), renews: value(&renewalSetting) == "true",
	}
}

// byDuration matches the durations of ISO 8601 that have a fixed length.
var byDuration = regexp.MustCompile(`^by_duration:(?i)P(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?)?$`)

func parseShareStart(text string) (_ broker.ShareStart, valid bool) {
	switch text {
	case "latest":
		return broker.ShareStart{From: broker.FromLast}, true
	case "earliest":
		return broker.ShareStart{From: broker.FromFirst}, true
	}
	counts := byDuration.FindStringSubmatch(text)
	if counts == nil || strings.Join(counts[1:], "") == "" {
		return broker.ShareStart{}, false
	}
	const century = 100 * 365 * 24 * time.Hour
	var total float64
	for i, unit := range []time.Duration{24 * time.Hour, time.Hour, time.Minute, time.Second} {
		total += numberIn(counts[1+i]) * float64(unit)
	}
	return broker.ShareStart{From: broker.FromLast, Within: time.Duration(min(total, float64(century)))}, true
}

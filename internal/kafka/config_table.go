package kafka

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
	format "github.com/plaitmq/plaitmq/internal/format/kafka"
)

// settingTable has the settings of one kind of resource.
type settingTable struct {
	owner  string            // for errors
	source kmsg.ConfigSource // of a value that was set
	rows   []setting
}

// find returns nil if there is none of that name.
func (t *settingTable) find(name string) *setting {
	if at := slices.IndexFunc(t.rows, func(s setting) bool { return s.name == name }); at >= 0 {
		return &t.rows[at]
	}
	return nil
}

// setting is one of Kafka's. Its owner keeps it in the attribute of that name.
type setting struct {
	name    string
	synonym string // the broker setting that gives its default
	kind    kmsg.ConfigType
	rule
}

// rule says which values we honour, or could ignore without any user seeing it.
type rule struct {
	standard func(broker.Guarantees) string // what holds when the setting is absent
	accepts  func(value string, held broker.Guarantees) bool
	accepted string // accepts, in words
	why      string
}

const (
	unlimited       = "9223372036854775807"
	compressionType = format.CodecAttribute

	noSegments    = "partitions share one log, whose files --segment-size sets"
	noLevels      = "each codec runs at its default level"
	noTiers       = "there is no tiered storage"
	noThrottles   = "replication is not throttled by topic"
	noTimeWindow  = "timestamps are not checked against the clock"
	noConversions = "clients that need an older record format are not served"
)

var topicSettings = settingTable{owner: "topic", source: kmsg.ConfigSourceDynamicTopicConfig, rows: []setting{
	{catalog.CleanupPolicyAttribute, "log.cleanup.policy", kmsg.ConfigTypeList, cleanupRule},
	{"compression.gzip.level", "compression.gzip.level", kmsg.ConfigTypeInt, inert("-1", -1, noLevels)},
	{"compression.lz4.level", "compression.lz4.level", kmsg.ConfigTypeInt, inert("9", 1, noLevels)},
	{compressionType, "compression.type", kmsg.ConfigTypeString,
		oneOf("Kafka batches are stored with that codec", append([]string{"producer"}, format.CodecNames...)...)},
	{"compression.zstd.level", "compression.zstd.level", kmsg.ConfigTypeInt, inert("3", -131072, noLevels)},
	{broker.DedupWindowAttribute, "", kmsg.ConfigTypeLong, dedupRule},
	{broker.TombstoneLifeAttribute, "log.cleaner.delete.retention.ms", kmsg.ConfigTypeLong, compacting("86400000", 0, "a tombstone stays this long after its first pass")},
	{"errors.deadletterqueue.group.enable", "", kmsg.ConfigTypeBoolean, only("false", "each share group has a dead-letter topic of its own, %DLQ% and its name")},
	{"file.delete.delay.ms", "log.segment.delete.delay.ms", kmsg.ConfigTypeLong, inert("60000", 0, noSegments)},
	{"flush.messages", "log.flush.interval.messages", kmsg.ConfigTypeLong, flushRule(1)},
	{"flush.ms", "log.flush.interval.ms", kmsg.ConfigTypeLong, flushRule(0)},
	{"follower.replication.throttled.replicas", "", kmsg.ConfigTypeList, only("", noThrottles)},
	{"index.interval.bytes", "log.index.interval.bytes", kmsg.ConfigTypeInt, inert("4096", 0, "every batch is indexed")},
	{"leader.replication.throttled.replicas", "", kmsg.ConfigTypeList, only("", noThrottles)},
	{"local.retention.bytes", "log.local.retention.bytes", kmsg.ConfigTypeLong, inert("-2", -2, noTiers)},
	{"local.retention.ms", "log.local.retention.ms", kmsg.ConfigTypeLong, inert("-2", -2, noTiers)},
	{broker.MaxLagAttribute, "log.cleaner.max.compaction.lag.ms", kmsg.ConfigTypeLong, compacting(unlimited, 1, "a pass starts once a dirty message is this old")},
	{"max.decompressed.message.bytes", "max.decompressed.message.bytes", kmsg.ConfigTypeInt,
		onlyFlag(func(held broker.Guarantees) int64 { return int64(held.MaxMessageBytes) }, "--max-message-size",
			"every topic has the same limit on a decompressed record")},
	{catalog.MaxRecordBytesAttribute, "message.max.bytes", kmsg.ConfigTypeInt,
		upTo(func(held broker.Guarantees) int { return held.MaxMessageBytes }, "--max-message-size",
			"a larger batch or message is refused, in every protocol")},
	{"message.downconversion.enable", "log.message.downconversion.enable", kmsg.ConfigTypeBoolean, inert("false", 0, noConversions)},
	{"message.timestamp.after.max.ms", "log.message.timestamp.after.max.ms", kmsg.ConfigTypeLong, only(unlimited, noTimeWindow)},
	{"message.timestamp.before.max.ms", "log.message.timestamp.before.max.ms", kmsg.ConfigTypeLong, only(unlimited, noTimeWindow)},
	{"message.timestamp.difference.max.ms", "log.message.timestamp.difference.max.ms", kmsg.ConfigTypeLong, only(unlimited, noTimeWindow)},
	{catalog.TimestampTypeAttribute, "log.message.timestamp.type", kmsg.ConfigTypeString,
		oneOf("a message has its producer's time or the broker's, in every protocol", catalog.CreateTime, catalog.LogAppendTime)},
	{broker.DirtyRatioAttribute, "log.cleaner.min.cleanable.ratio", kmsg.ConfigTypeDouble, compacting("0.5", 0, "a pass waits until this share of a partition is dirty")},
	{broker.MinLagAttribute, "log.cleaner.min.compaction.lag.ms", kmsg.ConfigTypeLong, compacting("0", 0, "a younger message is left alone")},
	{"min.insync.replicas", "min.insync.replicas", kmsg.ConfigTypeInt,
		upTo(func(held broker.Guarantees) int { return held.Replicas/2 + 1 }, "a majority of the replicas",
			"a majority of the replicas acknowledges every send")},
	{"preallocate", "log.preallocate", kmsg.ConfigTypeBoolean, inert("false", 0, noSegments)},
	{"remote.copy.lag.bytes", "log.remote.copy.lag.bytes", kmsg.ConfigTypeLong, inert("-1", -1, noTiers)},
	{"remote.copy.lag.ms", "log.remote.copy.lag.ms", kmsg.ConfigTypeLong, inert("0", -1, noTiers)},
	{"remote.log.copy.disable", "", kmsg.ConfigTypeBoolean, inert("false", 0, noTiers)},
	{"remote.log.delete.on.disable", "", kmsg.ConfigTypeBoolean, inert("false", 0, noTiers)},
	{"remote.storage.enable", "", kmsg.ConfigTypeBoolean, only("false", noTiers)},
	{catalog.RetentionBytesAttribute, "log.retention.bytes", kmsg.ConfigTypeLong,
		limitRule(always("-1"), "a partition's oldest messages are deleted to keep it within that size, read or not")},
	{catalog.KeepUnreadAttribute, "", kmsg.ConfigTypeBoolean,
		oneOf("with true, retention.ms and retention.bytes spare what a subscribed group has not read", "false", "true")},
	{catalog.RetentionMsAttribute, "log.retention.ms", kmsg.ConfigTypeLong,
		limitRule(func(held broker.Guarantees) string { return strconv.FormatInt(held.Retention.Milliseconds(), 10) },
			"once it is set, messages are deleted that long after they were stored, read or not; until then --retention holds, and spares unread ones")},
	{broker.SegmentBytesAttribute, "log.segment.bytes", kmsg.ConfigTypeInt, compacting("1073741824", 14, "this much that is dirty, or 16 MiB, is worth a pass")},
	{"segment.index.bytes", "log.index.size.max.bytes", kmsg.ConfigTypeInt, inert("10485760", 4, noSegments)},
	{"segment.jitter.ms", "log.roll.jitter.ms", kmsg.ConfigTypeLong, inert("0", 0, noSegments)},
	{broker.SegmentAgeAttribute, "log.roll.ms", kmsg.ConfigTypeLong, compacting("604800000", 1, "what has been dirty this long, or an hour, is worth a pass")},
	{"unclean.leader.election.enable", "unclean.leader.election.enable", kmsg.ConfigTypeBoolean,
		only("false", "only a replica that has every acknowledged send can lead")},
}}

func always(value string) func(broker.Guarantees) string {
	return func(broker.Guarantees) string { return value }
}

// only is for a setting of which we do one value.
func only(standard, why string) rule {
	return rule{
		standard: always(standard), accepted: fmt.Sprintf("only %q", standard), why: why,
		accepts: func(value string, _ broker.Guarantees) bool { return value == standard },
	}
}

// onlyFlag is for a setting that one flag decides for all topics.
func onlyFlag(value func(broker.Guarantees) int64, flag, why string) rule {
	standard := func(held broker.Guarantees) string { return strconv.FormatInt(value(held), 10) }
	return rule{
		standard: standard, accepted: "only the value of " + flag, why: why,
		accepts: func(value string, held broker.Guarantees) bool { return value == standard(held) },
	}
}

// oneOf is for a setting of which we do every value. The first is the standard.
func oneOf(why string, values ...string) rule {
	return rule{
		standard: always(values[0]), accepted: "one of " + strings.Join(values, ", "), why: why,
		accepts: func(value string, _ broker.Guarantees) bool { return slices.Contains(values, value) },
	}
}

// inert is for a setting that is stored and shown, and tunes something that we do not have.
func inert(standard string, least float64, why string) rule {
	return rule{
		standard: always(standard), accepted: "any valid value", why: "it has no effect: " + why,
		accepts: func(value string, _ broker.Guarantees) bool { return numberIn(value) >= least },
	}
}

// compacting is for a setting that matters only on a compacted topic.
func compacting(standard string, least float64, effect string) rule {
	r := inert(standard, least, "")
	r.why = "under compaction " + effect
	return r
}

func upTo(most func(broker.Guarantees) int, mostInWords, why string) rule {
	return rule{
		standard: func(held broker.Guarantees) string { return strconv.Itoa(most(held)) },
		accepted: "1 to " + mostInWords, why: why,
		accepts: func(value string, held broker.Guarantees) bool {
			return numberIn(value) >= 1 && numberIn(value) <= float64(most(held))
		},
	}
}

func limitRule(standard func(broker.Guarantees) string, why string) rule {
	return rule{
		standard: standard, accepted: "0 or more, or -1 for no limit", why: why,
		accepts: func(value string, _ broker.Guarantees) bool { return numberIn(value) >= catalog.Unlimited },
	}
}

// flushRule takes the value with which Kafka syncs every send.
func flushRule(everySend int) rule {
	return rule{
		standard: func(held broker.Guarantees) string {
			if held.Synced {
				return strconv.Itoa(everySend)
			}
			return unlimited
		},
		accepts: func(value string, held broker.Guarantees) bool {
			return value == unlimited || held.Synced && numberIn(value) >= float64(everySend)
		},
		accepted: "any valid value, but no limit under --flush async",
		why:      "under --flush sync every send is synced before it is acknowledged",
	}
}

var cleanupRule = rule{
	standard: always(catalog.DeletePolicy), accepted: "delete, compact or both", why: "messages go by retention, by compaction, or by both",
	accepts: func(value string, _ broker.Guarantees) bool {
		_, _, valid := catalog.ParseCleanupPolicy(value)
		return valid
	},
}

// dedupRule is for a setting that Kafka does not have.
var dedupRule = rule{
	standard: always("0"), accepted: "0 (off) to 604800000",
	why: "a message id of RocketMQ or the native API is stored once within that time; Kafka's records are not compared",
	accepts: func(value string, _ broker.Guarantees) bool {
		spec := broker.NewTopicSpec("any", 1)
		spec.Attributes[broker.DedupWindowAttribute] = value
		return spec.Check() == nil
	},
}

// numberIn returns 0 for a value that is no number.
func numberIn(value string) float64 {
	number, _ := strconv.ParseFloat(value, 64)
	return number
}

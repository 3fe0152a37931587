package kafka

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/plaitmq/plaitmq/internal/broker"
)

func (w *wire) editConfigs(validateOnly bool, edits ...configEdit) kmsg.IncrementalAlterConfigsResponseResource {
	w.t.Helper()
	return ask[*kmsg.IncrementalAlterConfigsResponse](w, &kmsg.IncrementalAlterConfigsRequest{
		Version: 1, ValidateOnly: validateOnly,
		Resources: []kmsg.IncrementalAlterConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "t", Configs: edits}},
	}).Resources[0]
}

func (w *wire) configs(kind kmsg.ConfigResourceType, name string, settings ...string) kmsg.DescribeConfigsResponseResource {
	w.t.Helper()
	return ask[*kmsg.DescribeConfigsResponse](w, &kmsg.DescribeConfigsRequest{
		Version: 4, IncludeSynonyms: true,
		Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kind, ResourceName: name, ConfigNames: settings}},
	}).Resources[0]
}

func TestASettingIsHonouredOrRefusedByName(t *testing.T) {
	s := startServer(t)
	w := s.dial()
	s.createTopic("t", 1)
	for setting, shown := range map[string]string{ // nothing is shown of a refused one
		"cleanup.policy= delete,delete": "delete", "cleanup.policy=compact": "compact", "cleanup.policy=delete, compact": "compact,delete", "cleanup.policy=": "",
		"retention.ms=604800000": "604800000", "retention.ms=-1": "-1", "retention.ms=1000": "1000", "retention.ms=-2": "",
		"retention.bytes=-1": "-1", "retention.bytes=1000000": "1000000", "retention.bytes=-2": "", "retention.keep.unread=TRUE": "true",
		"segment.bytes=+2000000": "2000000", "segment.bytes=1": "", "segment.bytes=big": "", "segment.bytes=4294967296": "",
		"min.insync.replicas=1": "1", "min.insync.replicas=2": "", "min.insync.replicas=0": "",
		"unclean.leader.election.enable=FALSE": "false", "unclean.leader.election.enable=true": "", "preallocate=yes": "",
		"min.cleanable.dirty.ratio=0.10": "0.1", "min.cleanable.dirty.ratio=NaN": "",
		"max.message.bytes=4194304": "4194304", "max.message.bytes=4194305": "",
		"dedup.window.ms=604800000": "604800000", "dedup.window.ms=604800001": "", "dedup.window.ms=-1": "",
		"flush.messages=10": "10", "compression.type=brotli": "", "no.such.setting=1": "",
	} {
		name, value, _ := strings.Cut(setting, "=")
		for _, validateOnly := range []bool{true, false} {
			before := s.session.KnownTopic("t")
			got := w.editConfigs(validateOnly, configEdit{Name: name, Value: &value})
			if changed := s.session.KnownTopic("t") != before; changed != (shown != "" && !validateOnly) {
				t.Errorf("%s, with validate_only %v: changed is %v", setting, validateOnly, changed)
			}
			if shown != "" {
				expectCode(t, setting, got.ErrorCode, nil)
			} else if got.ErrorCode != kerr.InvalidConfig.Code || !strings.Contains(*got.ErrorMessage, name) {
				t.Errorf("%s was not refused by name: %+v", setting, got)
			}
		}
		synonyms := 2
		if name == broker.DedupWindowAttribute || name == "retention.keep.unread" { // they have no broker setting
			synonyms = 1
		}
		if got := w.configs(kmsg.ConfigResourceTypeTopic, "t", name).Configs; shown != "" &&
			(len(got) != 1 || *got[0].Value != shown || got[0].Source != kmsg.ConfigSourceDynamicTopicConfig || len(got[0].ConfigSynonyms) != synonyms) {
			t.Errorf("%s is described as %+v", setting, got)
		}
	}
}

// Web consoles send back all that they were shown.
func TestEverySettingTakesTheValueThatIsShownForIt(t *testing.T) {
	for _, held := range []broker.Guarantees{{Replicas: 1, MaxMessageBytes: 1, Synced: true}, {Replicas: 3, MaxMessageBytes: 1 << 20}} {
		for _, setting := range slices.Concat(topicSettings.rows, groupSettings.rows, brokerSettings.rows) {
			if usual, err := setting.check(setting.standard(held), held); err != nil || usual != setting.standard(held) {
				t.Errorf("%s: %q, %v", setting.name, usual, err)
			}
		}
	}
}

func TestFlushSettingsAreRefusedUnlessSendsAreSynced(t *testing.T) {
	for _, name := range []string{"flush.messages", "flush.ms"} {
		if _, err := topicSettings.find(name).check("1", broker.Guarantees{Synced: false}); err == nil {
			t.Errorf("%s=1 is accepted under async flush", name)
		}
	}
}

func TestEditsOfSettings(t *testing.T) {
	s := startServer(t)
	w := s.dial()
	spec := broker.NewTopicSpec("t", 1)
	spec.Attributes = map[string]string{"owner": "billing", "min.insync.replicas": "5", "segment.ms": "9"}
	must(s.session.CreateTopic(t.Context(), spec))
	if got := w.configs(kmsg.ConfigResourceTypeTopic, "t", "min.insync.replicas").Configs[0]; *got.Value != "1" {
		t.Errorf("a stored value that does not hold is shown: %s", *got.Value)
	}
	expect := func(what string, want map[string]string) {
		t.Helper()
		if got := s.session.KnownTopic("t").Attributes; !maps.Equal(got, want) {
			t.Errorf("after %s: %v, want %v", what, got, want)
		}
	}
	fine := configEdit{Name: "preallocate", Value: new("true")}
	for what, test := range map[string]struct {
		edit configEdit
		code *kerr.Error
	}{
		"null":               {configEdit{Name: "segment.ms"}, kerr.InvalidRequest},
		"a repeat":           {fine, kerr.InvalidRequest},
		"an unknown op":      {configEdit{Name: "segment.ms", Op: 9, Value: new("1")}, kerr.InvalidRequest},
		"append to a number": {configEdit{Name: "segment.ms", Op: kmsg.IncrementalAlterConfigOpAppend, Value: new("1")}, kerr.InvalidConfig},
		"append a stranger":  {configEdit{Name: "cleanup.policy", Op: kmsg.IncrementalAlterConfigOpAppend, Value: new("squeeze")}, kerr.InvalidConfig},
		"subtract delete":    {configEdit{Name: "cleanup.policy", Op: kmsg.IncrementalAlterConfigOpSubtract, Value: new("delete")}, kerr.InvalidConfig},
	} {
		expectCode(t, what, w.editConfigs(false, fine, test.edit).ErrorCode, test.code)
		expect(what, spec.Attributes)
	}
	w.editConfigs(false, configEdit{Name: "min.insync.replicas", Op: kmsg.IncrementalAlterConfigOpDelete},
		configEdit{Name: "owner", Op: kmsg.IncrementalAlterConfigOpDelete},
		configEdit{Name: "cleanup.policy", Op: kmsg.IncrementalAlterConfigOpSubtract, Value: new("compact")})
	expect("an edit", map[string]string{"owner": "billing", "segment.ms": "9", "cleanup.policy": "delete"})

	limit := []kmsg.AlterConfigsRequestResourceConfig{{Name: "max.message.bytes", Value: new("100")}}
	got := ask[*kmsg.AlterConfigsResponse](w, &kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "t", Configs: limit},
		{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "absent", Configs: limit},
		{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: "1", Configs: limit},
	}}).Resources
	expect("a replacement", map[string]string{"owner": "billing", "max.message.bytes": "100"})
	expectCode(t, "an unknown topic", got[1].ErrorCode, kerr.UnknownTopicOrPartition)
	expectCode(t, "a broker", got[2].ErrorCode, kerr.InvalidRequest)

	for length, code := range map[int]*kerr.Error{32: nil, 33: kerr.MessageTooLarge} { // 100 and 101 bytes
		expectCode(t, "a batch at the limit or past it", w.produce("t", sealed(newBatch(strings.Repeat("x", length)))).ErrorCode, code)
	}
}

func TestABrokerDescribesOnlyItself(t *testing.T) {
	w := startServer(t).dial()
	if got := w.configs(kmsg.ConfigResourceTypeBroker, "1", "log.retention.ms").Configs; len(got) != 1 || *got[0].Value != "604800000" || !got[0].ReadOnly {
		t.Errorf("log.retention.ms is %+v", got)
	}
	expectCode(t, "all brokers", w.configs(kmsg.ConfigResourceTypeBroker, "").ErrorCode, nil)
	expectCode(t, "another broker", w.configs(kmsg.ConfigResourceTypeBroker, "2").ErrorCode, kerr.InvalidRequest)
	expectCode(t, "loggers", w.configs(kmsg.ConfigResourceTypeBrokerLogger, "1").ErrorCode, kerr.InvalidRequest)
	expectCode(t, "an unknown topic", w.configs(kmsg.ConfigResourceTypeTopic, "absent").ErrorCode, kerr.UnknownTopicOrPartition)
}

// set takes name=value, or a name alone to delete it.
func (w *wire) set(kind kmsg.ConfigResourceType, name string, validateOnly bool, settings ...string) int16 {
	w.t.Helper()
	resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kind, ResourceName: name}
	for _, setting := range settings {
		name, value, given := strings.Cut(setting, "=")
		edit := configEdit{Name: name, Value: &value}
		if !given {
			edit.Op = kmsg.IncrementalAlterConfigOpDelete
		}
		resource.Configs = append(resource.Configs, edit)
	}
	return ask[*kmsg.IncrementalAlterConfigsResponse](w, &kmsg.IncrementalAlterConfigsRequest{
		Version: 1, ValidateOnly: validateOnly, Resources: []kmsg.IncrementalAlterConfigsRequestResource{resource},
	}).Resources[0].ErrorCode
}

func (w *wire) expectSetting(kind kmsg.ConfigResourceType, name, setting, value string, source kmsg.ConfigSource) {
	w.t.Helper()
	if got := w.configs(kind, name, setting).Configs[0]; *got.Value != value || got.Source != source {
		w.t.Errorf("%s of %q is %s from %v, want %s from %v", setting, name, *got.Value, got.Source, value, source)
	}
}

func TestOnlyInertBrokerSettingsCanBeChanged(t *testing.T) {
	const kind, threads = kmsg.ConfigResourceTypeBroker, "background.threads"
	w := startServer(t).dial()
	expectCode(t, "one that would matter", w.set(kind, "1", false, threads+"=9", "log.retention.ms=5"), kerr.InvalidRequest)
	expectCode(t, "a bad value", w.set(kind, "1", false, threads+"=0"), kerr.InvalidConfig)
	for _, name := range []string{"2", "0", "-1", "x"} {
		expectCode(t, "broker "+name, w.set(kind, name, false, threads+"=9"), kerr.InvalidRequest)
	}
	expectCode(t, "a check", w.set(kind, "1", true, threads+"=9"), nil)
	w.expectSetting(kind, "1", threads, "10", kmsg.ConfigSourceDefaultConfig)

	expectCode(t, "one broker", w.set(kind, "1", false, threads+"=9"), nil)
	expectCode(t, "all brokers", w.set(kind, "", false, threads+"=7"), nil)
	w.expectSetting(kind, "1", threads, "9", kmsg.ConfigSourceDynamicBrokerConfig)
	w.expectSetting(kind, "", threads, "7", kmsg.ConfigSourceDynamicDefaultBrokerConfig)
	ask[*kmsg.AlterConfigsResponse](w, &kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{{ResourceType: kind, ResourceName: "1"}}})
	w.expectSetting(kind, "1", threads, "7", kmsg.ConfigSourceDynamicDefaultBrokerConfig)
}

func TestAGroupsSettingsSetItsMembersPace(t *testing.T) {
	const kind, session, interval = kmsg.ConfigResourceTypeGroupConfig, broker.SessionTimeoutAttribute, broker.HeartbeatIntervalAttribute
	s := startServer(t)
	w := s.dial()
	for _, setting := range []string{session + "=999", session + "=2000", interval + "=45000", interval + "=0", "share.isolation.level=read_uncommitted"} {
		expectCode(t, setting, w.set(kind, "g", false, setting), kerr.InvalidConfig)
	}
	expectCode(t, "no name", w.set(kind, "", false, session+"=50000"), kerr.InvalidRequest)
	expectCode(t, "a check", w.set(kind, "g", true, session+"=50000"), nil)
	expectCode(t, "a delete", w.set(kind, "g", false, session), nil)
	w.expectSetting(kind, "g", session, "45000", kmsg.ConfigSourceDefaultConfig)
	if s.session.KnownGroup("g") != nil {
		t.Error("a group was created though nothing was set")
	}

	must(s.session.PutGroup(t.Context(), broker.GroupSpec{Name: "plain", Attributes: map[string]string{"owner": "billing"}}))
	expectCode(t, "both", w.set(kind, "g", false, session+"=50000", interval+"=700"), nil)
	w.expectSetting(kind, "g", session, "50000", kmsg.ConfigSourceGroupConfig)
	beat := ask[*kmsg.ConsumerGroupHeartbeatResponse](w, &kmsg.ConsumerGroupHeartbeatRequest{Version: 1, Group: "g", MemberID: "m", SubscribedTopicNames: []string{"t"}})
	if beat.HeartbeatIntervalMillis != 700 {
		t.Errorf("a member was told %+v", beat)
	}
	var listed []string
	for _, r := range ask[*kmsg.ListConfigResourcesResponse](w, &kmsg.ListConfigResourcesRequest{Version: 1, ResourceTypes: []int8{int8(kind), 4}}).ConfigResources {
		listed = append(listed, r.Name)
	}
	if fmt.Sprint(listed) != "[1 g]" {
		t.Errorf("the brokers, and the groups with settings, are %v", listed)
	}
}

package rocketmq

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/broker/brokertest"
	"github.com/plaitmq/plaitmq/internal/presence"
)

func TestValuesAreStoredAndLeaveRoutesAlone(t *testing.T) {
	s := startServer(t)
	s.createTopic("t")
	names, name := s.dialNameServer(), fields{"namespace": "ORDER_TOPIC_CONFIG", "key": "t"}
	route := string(names.call(105, fields{"topic": "t"}, nil, codeSuccess).Body)
	names.call(101, name, nil, codeNotFound)
	names.call(100, with(fields{"value": "elsewhere:99"}, name), nil, codeSuccess)
	names.call(100, fields{"namespace": "other", "key": "t", "value": "1"}, nil, codeSuccess)
	names.call(100, with(fields{"value": strings.Repeat("x", 16<<10+1)}, name), nil, codeSystemError)
	names.call(100, fields{"namespace": "a\x00b", "key": "t", "value": "1"}, nil, codeSystemError)
	equal(t, "list", string(names.call(219, name, nil, codeSuccess).Body), `{"table":{"t":"elsewhere:99"}}`)
	equal(t, "route", string(names.call(105, fields{"topic": "t"}, nil, codeSuccess).Body), route)

	names.call(102, name, nil, codeSuccess)
	names.call(102, name, nil, codeSuccess)
	names.call(219, name, nil, codeNotFound)
}

func TestPermissionsAndBansHoldForPopsAndParkedPulls(t *testing.T) {
	s := startServer(t)
	c, put := s.dial(), fields{"topic": "t", "readQueueNums": 2, "writeQueueNums": 2, "perm": 6}
	ban := fields{"group": "g", "topic": "t"}
	c.call(17, put, nil, codeSuccess)
	c.heartbeat("id", codeSuccess, pushConsumer("g", "t", "*"))
	for offset, step := range []struct {
		code         int32
		change, undo fields
		want         int32
	}{
		{17, with(with(fields{}, put), fields{"perm": 2}), put, codeDenied},
		{17, with(with(fields{}, put), fields{"readQueueNums": 1}), put, codeSystemError},
		{353, with(fields{"readable": false}, ban), with(fields{"readable": true}, ban), codeDenied},
	} {
		pull := with(pullFields("g", "t", offset, pullLongPolls), fields{"queueId": 1})
		parked := c.post(11, pull, nil)
		s.awaitParked(1)
		c.call(step.code, step.change, nil, codeSuccess)
		c.call(requestSendShort, with(sendFields("t"), fields{"e": 1}), []byte("kept"), codeSuccess)
		c.reply(parked, step.want)
		c.call(requestPop, popFields(fields{"queueId": 1}), nil, step.want)
		c.call(step.code, step.undo, nil, codeSuccess)
		equal(t, "once it is undone", bodies(c.call(11, pull, nil, codeSuccess)), "kept")
	}
	c.call(17, with(put, fields{"perm": 8}), nil, codeSystemError)
}

func TestABanIsOfOneGroupAndTopicAndOutlastsAnUpdate(t *testing.T) {
	s, _ := startWithThreeMessages(t)
	c := s.dial()
	c.call(353, fields{"group": "g", "topic": "t", "readable": false}, nil, codeNoGroup)
	c.call(225, nil, []byte(`{"groupConfigList":[{"groupName":"g"},{"groupName":"other"}]}`), codeSuccess)
	c.call(353, fields{"group": "g", "topic": "t", "readable": false}, nil, codeSuccess)
	c.call(200, nil, []byte(`{"groupName":"g"}`), codeSuccess)
	contains(t, c.call(353, fields{"group": "g", "topic": "t"}, nil, codeSuccess).Body, `"readable":false`)
	contains(t, c.call(201, nil, nil, codeSuccess).Body, `"forbiddenTable":{"g":{"t":4}}`)
	c.call(11, pullFields("g", "t", 0, pullHasFilter), nil, codeDenied)
	c.call(11, pullFields("g", "%RETRY%g", 0, pullHasFilter), nil, codeNothingNew)
	c.call(11, pullFields("other", "t", 0, pullHasFilter), nil, codeSuccess)
}

func TestAChangeOfPermissionTakesNoQueueFromAnotherLane(t *testing.T) {
	t.Parallel()
	n := startNodes(t, 3)[0]
	for i := range 3 { // each begins on another lane
		topic := must(n.session.CreateTopic(t.Context(), broker.NewTopicSpec(fmt.Sprint("t", i), 4)))
		count := lane(0).readQueues(topic)
		n.dial().call(17, fields{"topic": topic.Name, "readQueueNums": count, "writeQueueNums": count, "perm": 4}, nil, codeSuccess)
		if topic = must(n.session.Topic(topic.Name)); min(topic.ReadQueues, topic.WriteQueues) < 4 || topic.Writable {
			t.Errorf("%d queues on the first lane: %+v", count, topic)
		}
	}
}

func TestAListWithABadItemChangesNothing(t *testing.T) {
	s := startServer(t)
	c := s.dial()
	for _, bad := range []string{`{"topicName":"a"}`, `{"topicName":"b c"}`, `{"topicName":"b","readQueueNums":0}`, `{"topicName":"b","attributes":{"+retention.ms":"x"}}`, `7`} {
		c.call(18, nil, []byte(`{"topicConfigList":[{"topicName":"a"},`+bad+`]}`), codeSystemError)
	}
	for _, bad := range []string{`{}`, `{"groupName":"b\n"}`, `{"groupName":"b","groupRetryPolicy":{"customizedRetryPolicy":{"next":[0]}}}`} {
		c.call(225, nil, []byte(`{"groupConfigList":[{"groupName":"a"},`+bad+`]}`), codeSystemError)
	}
	c.call(5002, nil, must(json.Marshal(object{"topicList": make([]string, maxListed+1)})), codeSystemError)
	equal(t, "topics and groups", len(s.session.Topics())+len(s.session.Groups()), 0)

	c.call(18, nil, []byte(`{"topicConfigList":[{"topicName":"a","order":true,"attributes":{"+x":"1","y":"2"}},{"topicName":"b"}]}`), codeSuccess)
	equal(t, "settings", string(c.call(351, fields{"topic": "a"}, nil, codeSuccess).Body),
		`{"topicName":"a","readQueueNums":16,"writeQueueNums":16,"perm":6,"order":true,"attributes":{"x":"1","y":"2"}}`)
	c.call(225, nil, []byte(`{"groupConfigList":[{"groupName":"a"},{"groupName":"b"}]}`), codeSuccess)
	c.call(5002, nil, []byte(`{"topicList":["a","b","gone","%RETRY%a","%RETRY%b"]}`), codeSuccess)
	c.call(5003, nil, []byte(`{"groupNameList":["a","b","gone"]}`), codeSuccess)
	equal(t, "topics and groups", len(s.session.Topics())+len(s.session.Groups()), 0)
}

func TestARetryPolicyBecomesTheGroupsDelays(t *testing.T) {
	c := startServer(t).dial()
	for _, step := range [][2]string{
		{`{"type":"CUSTOMIZED","customizedRetryPolicy":{"next":[1000,60000]}}`, "[1000,60000]"},
		{`{"type":"CUSTOMIZED"}`, "[1000,60000]"},
		{`{"type":"EXPONENTIAL","exponentialRetryPolicy":{"initial":100,"max":1000,"multiplier":3}}`, "[100,300,900,1000]"},
		{`{"type":"EXPONENTIAL","exponentialRetryPolicy":{"initial":7,"max":9,"multiplier":9223372036854775807}}`, "[7,9]"},
	} {
		c.call(200, nil, []byte(`{"groupName":"g","groupRetryPolicy":`+step[0]+`}`), codeSuccess)
		contains(t, c.call(352, fields{"group": "g"}, nil, codeSuccess).Body, `"next":`+step[1])
	}
}

func TestWhatToolsShowOfAGroupsPositions(t *testing.T) {
	s, q := startWithThreeMessages(t)
	c := s.dial()
	c.commit(1)
	c.call(15, with(queueFields("g", "%RETRY%g"), fields{"commitOffset": 0}), nil, codeSuccess)
	c.call(314, fields{"srcGroup": "g", "destGroup": "copy", "topic": "absent"}, nil, codeNoTopic)
	c.call(314, fields{"srcGroup": "g", "destGroup": "copy"}, nil, codeSuccess)
	equal(t, "offsets", string(c.call(43, nil, nil, codeSuccess).Body), `{"offsetTable":{"%RETRY%g@g":{"0":0},"t@copy":{"0":1},"t@g":{"0":1}}}`)
	contains(t, c.call(343, fields{"group": "copy"}, nil, codeSuccess).Body, `"topicList":["t"]`)
	contains(t, c.call(317, nil, nil, codeSuccess).Body, `"totalDiff":4,`)
	contains(t, c.call(317, fields{"isOrder": true}, nil, codeSuccess).Body, `"totalDiff":0,`)

	first, last := must(s.session.StoredAt(t.Context(), q, 0)), must(s.session.StoredAt(t.Context(), q, 2))
	span := c.call(303, fields{"group": "g", "topic": "t"}, nil, codeSuccess).Body
	contains(t, span, fmt.Sprintf(`"consumeTimeStamp":%d,`, first))
	contains(t, span, fmt.Sprintf(`"maxTimeStamp":%d,`, last))
	contains(t, c.call(315, fields{"statsName": "TOPIC_PUT_NUMS", "statsKey": "t"}, nil, codeSuccess).Body, `"statsMinute":{"sum":3,"tps":0.05}`)
	c.call(315, fields{"statsName": "SNDBCK_PUT_NUMS", "statsKey": "t@g"}, nil, codeUnsupported)

	var leases broker.Leases
	request := broker.LeaseRequest{Group: must(s.session.Group("g")), Queues: []broker.Queue{q}, MaxCount: 1, MaxBytes: 1 << 20, For: patience, MaxRetries: -1}
	equal(t, "lease", s.session.Lease(t.Context(), request, &leases), nil)
	contains(t, c.call(208, fields{"consumerGroup": "g", "topic": "t"}, nil, codeSuccess).Body, fmt.Sprintf(`"consumerOffset":1,"lastTimestamp":%d,"pullOffset":2}`, first))
	contains(t, c.call(315, fields{"statsName": "GROUP_GET_NUMS", "statsKey": "t@g"}, nil, codeSuccess).Body, `"statsDay":{"sum":1,`)
}

func TestOnlyTheTraceTopicIsMadeWhereSendsMakeNoTopics(t *testing.T) {
	b := brokertest.Open(t, func(o *broker.Options) { o.AutoCreateTopics = false })
	s := serve(t, Options{Broker: b, Presence: presence.New(), Lanes: listenForLanes()})
	c, names := s.dial(), s.dialNameServer()
	before := names.call(105, fields{"topic": traceTopic}, nil, codeSuccess).Body
	c.call(requestSendShort, sendFields("t"), []byte("m"), codeNoTopic)
	c.call(requestSendShort, sendFields(traceTopic, "KEYS", "id-1 id-2"), []byte("trace"), codeSuccess)
	equal(t, "same route", bytes.Equal(names.call(105, fields{"topic": traceTopic}, nil, codeSuccess).Body, before), true)
	equal(t, "by key", bodies(c.call(12, fields{"topic": traceTopic, "key": "id-2", "indexType": "K"}, nil, codeSuccess)), "trace")
	c.call(12, fields{"topic": traceTopic, "key": "id-2", "indexType": "T"}, nil, codeUnsupported)
	contains(t, c.call(26, nil, nil, codeSuccess).Body, "autoCreateTopicEnable=false\n")
}

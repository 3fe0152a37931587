package rocketmq

import (
	"context"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/plaitmq/plaitmq/internal/broker"
)

// brokerSettings has those of RocketMQ's settings that have a counterpart here.
func (c *conn) brokerSettings(context.Context, *request) (response, error) {
	address, err := c.ownAddress()
	if err != nil {
		return response{}, err
	}
	host, port, _ := net.SplitHostPort(address)
	rules, flush := c.server.options.Broker.Options(), "SYNC_FLUSH"
	if c.server.options.AsyncFlush {
		flush = "ASYNC_FLUSH"
	}
	var levels []string
	for level := int64(1); level == 1 || broker.DelayOfLevel(level) > broker.DelayOfLevel(level-1); level++ {
		levels = append(levels, inOneUnit(broker.DelayOfLevel(level)))
	}
	return propertiesResponse(object{
		"brokerClusterName": clusterName, "brokerName": c.lane.name(), "brokerId": 0, "brokerIP1": host, "listenPort": port,
		"brokerRole": "SYNC_MASTER", "flushDiskType": flush, "fileReservedTime": int64(rules.Retention.Hours()),
		"maxMessageSize": rules.MaxMessageBytes, "messageDelayLevel": strings.Join(levels, " "), "timerMaxDelaySec": int64(broker.MaxDelay.Seconds()),
		"autoCreateTopicEnable": rules.AutoCreateTopics, "autoCreateSubscriptionGroup": true, "defaultTopicQueueNums": templateQueues,
		"enablePropertyFilter": true, "slaveReadEnable": false, "useServerSideResetOffset": true, "filterServerNums": 0, "useTLS": false,
		"traceOn": true, "traceTopicEnable": true, "msgTraceTopicName": traceTopic,
		"transactionTimeOut": rules.Checks.After.Milliseconds(), "transactionCheckInterval": rules.Checks.Interval.Milliseconds(),
		"transactionCheckMax": rules.Checks.Max,
	}), nil
}

func inOneUnit(d time.Duration) string {
	switch {
	case d%time.Hour == 0:
		return fmt.Sprintf("%dh", d/time.Hour)
	case d%time.Minute == 0:
		return fmt.Sprintf("%dm", d/time.Minute)
	}
	return fmt.Sprintf("%ds", d/time.Second)
}

func (c *conn) nameServerSettings(context.Context, *request) (response, error) {
	_, port, err := net.SplitHostPort(c.socket.LocalAddr().String())
	return propertiesResponse(object{"listenPort": port, "orderMessageEnable": false}), err
}

// propertiesResponse is for values that need no escapes in a Java properties file.
func propertiesResponse(properties object) response {
	var body []byte
	for _, name := range slices.Sorted(maps.Keys(properties)) {
		body = fmt.Appendf(body, "%s=%v\n", name, properties[name])
	}
	return response{body: body, fields: map[string]string{"version": "{}"}}
}

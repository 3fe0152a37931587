package rocketmq

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/plaitmq/plaitmq/internal/broker"
)

// rates turns the broker's totals into messages per second, averaged over the time
// between two status requests. That costs nothing while nobody asks.
type rates struct {
	mu      sync.Mutex
	since   time.Time
	before  broker.Usage
	in, out float64
}

func (r *rates) update(now broker.Usage) (in, out float64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if seconds := time.Since(r.since).Seconds(); seconds >= 1 && now.MessagesIn >= r.before.MessagesIn && now.MessagesOut >= r.before.MessagesOut {
		r.in = float64(now.MessagesIn-r.before.MessagesIn) / seconds
		r.out = float64(now.MessagesOut-r.before.MessagesOut) / seconds
		r.since, r.before = time.Now(), now
	}
	return r.in, r.out
}

func (c *conn) brokerStatus(ctx context.Context, _ *request) (response, error) {
	usage, err := c.session.Usage(ctx)
	if err != nil {
		return response{}, err
	}
	in, out := c.server.rates.update(usage)
	table := map[string]string{
		"brokerVersionDesc":  "plaitmq-" + c.server.options.Version,
		"brokerVersion":      strconv.Itoa(serverVersion),
		"brokerActive":       strconv.FormatBool(c.server.options.Broker.Ready() == nil),
		"putTps":             fmt.Sprintf("%.2f", in),
		"getTransferredTps":  fmt.Sprintf("%.2f", out),
		"getTransferedTps":   fmt.Sprintf("%.2f", out), // as 4.9 spells it
		"getTotalTps":        fmt.Sprintf("%.2f", out),
		"commitLogDiskRatio": fmt.Sprintf("%.4f", usage.DiskUsedRatio),
		"commitLogBytes":     strconv.FormatInt(usage.LogBytes, 10),
		"commitLogSegments":  strconv.Itoa(usage.Segments),

		"msgPutTotalTodayNow": strconv.FormatUint(usage.MessagesIn, 10),
		"msgGetTotalTodayNow": strconv.FormatUint(usage.MessagesOut, 10),
	}
	if usage.OldestStoredAtMs > 0 {
		table["earliestMessageTimeStamp"] = strconv.FormatInt(usage.OldestStoredAtMs, 10)
	}
	// clusterList parses the first four, and prints "null" for any that is missing.
	// There are no days here, and no thread pools to queue in.
	for _, name := range []string{
		"msgPutTotalYesterdayMorning", "msgPutTotalTodayMorning", "msgGetTotalYesterdayMorning", "msgGetTotalTodayMorning",
		"sendThreadPoolQueueSize", "sendThreadPoolQueueHeadWaitTimeMills",
		"pullThreadPoolQueueSize", "pullThreadPoolQueueHeadWaitTimeMills", "pageCacheLockTimeMills",
	} {
		table[name] = "0"
	}
	return jsonResponse(object{"table": table})
}

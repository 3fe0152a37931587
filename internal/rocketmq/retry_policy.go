package rocketmq

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/plaitmq/plaitmq/internal/broker"
)

// retryPolicy is a group's waits between tries, in milliseconds. Tools that are given
// none send a type without its part.
type retryPolicy struct {
	Type        string            `json:"type"`
	Listed      *listedWaits      `json:"customizedRetryPolicy,omitempty"`
	Exponential *exponentialWaits `json:"exponentialRetryPolicy,omitempty"`
}

type listedWaits struct {
	Next []int64 `json:"next"`
}

type exponentialWaits struct {
	Initial    int64 `json:"initial"`
	Max        int64 `json:"max"`
	Multiplier int64 `json:"multiplier"`
}

const (
	listedPolicy      = "CUSTOMIZED"
	exponentialPolicy = "EXPONENTIAL"
)

func describeDelays(delays []time.Duration) *retryPolicy {
	if len(delays) == 0 {
		return nil
	}
	var waits listedWaits
	for _, delay := range delays {
		waits.Next = append(waits.Next, delay.Milliseconds())
	}
	return &retryPolicy{Type: listedPolicy, Listed: &waits}
}

// delays is the text of broker.RetryDelaysAttribute, or empty if p, which may be nil, has no waits.
func (p *retryPolicy) delays() string {
	var waits []int64
	switch {
	case p == nil:
	case p.Type == exponentialPolicy:
		waits = cmp.Or(p.Exponential, &exponentialWaits{}).list()
	case p.Listed != nil:
		waits = p.Listed.Next
	}
	texts := make([]string, len(waits))
	for i, wait := range waits {
		texts[i] = fmt.Sprint(wait, "ms")
	}
	return strings.Join(texts, ",")
}

// list ends with the wait that all later tries have. What is left out has RocketMQ's default.
func (e *exponentialWaits) list() []int64 {
	most := min(cmp.Or(e.Max, 2*time.Hour.Milliseconds()), broker.MaxDelay.Milliseconds())
	waits, multiplier := []int64{min(cmp.Or(e.Initial, 5000), most)}, cmp.Or(e.Multiplier, 2)
	for last := waits[0]; last > 0 && last < most && multiplier > 1; waits = append(waits, last) {
		last = min(last*min(multiplier, most/last+1), most)
	}
	return waits
}

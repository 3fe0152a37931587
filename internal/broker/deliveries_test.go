package broker

import (
	"testing"
	"time"
)

func TestDeliveriesLeaveEachPeriodInTurn(t *testing.T) {
	var counted tally
	counted.add(7, 0)
	counted.add(5, 30*time.Second)
	for _, step := range []struct {
		at                time.Duration
		minute, hour, day int64
	}{
		{59 * time.Second, 12, 12, 12},
		{61 * time.Second, 5, 12, 12},
		{10 * time.Minute, 0, 12, 12},
		{61 * time.Minute, 0, 0, 12},
		{400 * 24 * time.Hour, 0, 0, 0},
	} {
		got := counted.traffic(step.at)
		if got[LastMinute].Messages != step.minute || got[LastHour].Messages != step.hour || got[LastDay].Messages != step.day {
			t.Errorf("got %+v, want %+v", got, step)
		}
	}
}

func TestASteadyDeliveryShowsItsRate(t *testing.T) {
	var counted tally
	for at := time.Duration(0); at < 3*time.Minute; at += 10 * time.Millisecond {
		counted.add(1, at)
		if rate := counted.traffic(at)[LastMinute].PerSecond; at > time.Minute && (rate < 99.9 || rate > 100.1) {
			t.Fatalf("%v a second at %v, want 100", rate, at)
		}
	}
}

package broker

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/plaitmq/plaitmq/internal/auth"
)

// ErrNotRecalled means that a recall handle names no timer, or one that has been delivered.
var ErrNotRecalled = errors.New("message not recalled")

// RecallHandle names the timer that a send stored at an offset. It has the five words that RocketMQ's
// clients insist on. They read only the broker's name, so the place of the time can hold the locator.
func RecallHandle(q Queue, offset int64, id string) string {
	handle := fmt.Sprintf("v1 %s %s %d %s", q.Topic.Name, LaneName(q.Lane()), Locator(q.ID(), offset), cmp.Or(id, "-"))
	return base64.URLEncoding.EncodeToString([]byte(handle))
}

// RecallByHandle cancels a timer and returns its message's id, or "-". It succeeds again for
// one that is already cancelled, but not for one that was delivered.
func (s *Session) RecallByHandle(ctx context.Context, topic, handle string) (id string, err error) {
	if err := s.May(auth.Write, auth.Topic(topic)); err != nil {
		return "", err
	}
	s = s.Vouched()
	timer, err := s.timerOfHandle(ctx, topic, handle)
	if err != nil {
		return "", err
	}
	changed, err := s.ChangeHolds(ctx, []HoldID{timer.HoldID}, Recall)
	switch {
	case err != nil:
		return "", err
	case changed[0].State == Released:
		return "", fmt.Errorf("%w: it was delivered at %s", ErrNotRecalled, time.UnixMilli(changed[0].DueMs).UTC().Format(time.RFC3339Nano))
	case changed[0].Err != nil && !errors.Is(changed[0].Err, ErrSettled):
		return "", changed[0].Err
	}
	return cmp.Or(string(timer.Message.ID), "-"), nil
}

func (s *Session) timerOfHandle(ctx context.Context, topic, handle string) (Held, error) {
	bad := fmt.Errorf("%w: the recall handle is not one that topic %.300q gave out", ErrNotRecalled, topic)
	text, err := base64.URLEncoding.DecodeString(handle)
	words := strings.SplitN(string(text), " ", 5)
	if err != nil || len(words) < 5 {
		return Held{}, bad
	}
	locator, err := strconv.ParseInt(words[3], 10, 64)
	if err != nil {
		return Held{}, bad
	}
	id, err := s.HoldOf(ctx, locator)
	if err != nil {
		return Held{}, err
	} else if id.Queue.Topic.Name != topic { // before any error could name the other topic
		return Held{}, bad
	}
	timer, err := s.Hold(ctx, id)
	if err == nil && cmp.Or(string(timer.Message.ID), "-") != words[4] {
		err = bad
	}
	return timer, err
}

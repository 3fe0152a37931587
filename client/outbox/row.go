package outbox

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/plaitmq/plaitmq/client"
)

const (
	// A row up to inlineBytes comes with the poll. A larger one is loaded once there is room for it.
	inlineBytes = 4 << 10
	// maxRowBytes is above what any broker takes, so a larger row is never loaded.
	maxRowBytes = 33 << 20
)

// row is one of plait_outbox, as somebody may have typed it.
type row struct {
	id, size   int64
	failed     bool
	topic, key string

	tag, headers, deliverAt, extras string
	body                            []byte
}

func (r *row) needsLoading() bool { return r.size > inlineBytes && r.size <= maxRowBytes }

// message returns an error only if the row can never be sent as it is.
func (r *row) message() (m client.Unsent, err error) {
	if r.size > maxRowBytes {
		return m, fmt.Errorf("message too large: %d bytes", r.size)
	}
	m.Message = client.Message{Topic: r.topic, Key: r.key, Tag: r.tag, Body: r.body}
	if m.Headers, err = parseHeaders(r.headers); err != nil {
		return m, err
	}
	if r.extras != "" {
		if err := addExtras(&m, r.extras); err != nil {
			return m, fmt.Errorf("extras is only for the Go SDK: %w", err)
		}
	}
	if text := strings.TrimSpace(r.deliverAt); text != "" {
		m.DeliverAt, err = parseTime(text)
	}
	return m, err
}

func addExtras(m *client.Unsent, text string) (err error) {
	var more extras
	if err := json.Unmarshal([]byte(text), &more); err != nil {
		return err
	}
	m.ID, m.DeliverAt, m.Attempt, m.Queue = more.ID, more.DeliverAt, more.Attempt, more.Queue
	if m.Headers == nil && len(more.Headers) > 0 {
		m.Headers = map[string]string{}
	}
	for _, header := range more.Headers {
		m.Headers[string(header[0])] = string(header[1])
	}
	if more.QuotedKey {
		m.Key, err = strconv.Unquote(m.Key)
	}
	return err
}

// parseHeaders leaves out a null, and gives any other value that is no string as its JSON.
func parseHeaders(text string) (map[string]string, error) {
	if strings.TrimSpace(text) == "" {
		return nil, nil
	} else if !utf8.ValidString(text) {
		return nil, errors.New("headers is not UTF-8")
	}
	var values map[string]json.RawMessage
	if err := json.Unmarshal([]byte(text), &values); err != nil {
		return nil, fmt.Errorf(`headers is not a JSON object such as {"region": "eu"}: %.100q`, text)
	}
	headers := make(map[string]string, len(values))
	for name, raw := range values {
		value := string(raw)
		if value == "null" {
			continue
		} else if raw[0] == '"' {
			_ = json.Unmarshal(raw, &value) // it was parsed above
		}
		headers[name] = value
	}
	return headers, nil
}

// SQLite has no type for a time, so these are what its functions and drivers write.
var timeLayouts = []string{
	"2006-01-02 15:04:05Z07:00", "2006-01-02 15:04:05 Z07:00", "2006-01-02 15:04:05Z07", "2006-01-02 15:04:05 -0700 MST", "2006-01-02 15:04:05 -0700",
	time.DateTime, "2006-01-02 15:04Z07:00", "2006-01-02 15:04", time.DateOnly,
}

// parseTime takes Unix seconds, or a time that is in UTC unless it has an offset.
func parseTime(text string) (time.Time, error) {
	// Below this are Julian days, and delays that were meant to count from now.
	const earliest, latest = 1e8, 1e11
	if seconds, err := strconv.ParseFloat(text, 64); err == nil && seconds >= earliest && seconds <= latest {
		return time.UnixMilli(int64(math.Round(seconds * 1000))), nil
	}
	plain, _, _ := strings.Cut(text, " m=") // Go's monotonic reading
	if day := len(time.DateOnly); len(plain) > day && plain[day] == 'T' {
		plain = plain[:day] + " " + plain[day+1:]
	}
	for _, layout := range timeLayouts {
		if t, err := time.Parse(layout, plain); err == nil {
			return t, nil
		}
	}
	return time.Time{}, fmt.Errorf("deliver_at is %.100q; give a time such as 2026-01-31T12:00:00Z, or NULL", text)
}

package broker

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"

	"github.com/plaitmq/plaitmq/internal/catalog"
)

// ErrSlowDown means that a request was refused for a rate limit, and can be repeated later.
var ErrSlowDown = errors.New("over a rate limit")

const (
	// Clients beyond this many share the meter of OtherClients, unless they have a limit of their own.
	maxMeters = 20_000
	// OtherClients stands for all that did not fit.
	OtherClients = "(others)"
)

// meters has this node's recent clients, and the limited topics that they use.
type meters struct {
	mu    sync.RWMutex
	byKey map[Subject]*meter
	most  int

	waits *prometheus.CounterVec
	log   rate.Sometimes
}

func (ms *meters) init() {
	ms.byKey, ms.most, ms.log = map[Subject]*meter{}, maxMeters, rate.Sometimes{First: 20, Interval: time.Second}
	ms.waits = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "plaitmq_limit_waits_total", Help: "Times that a rate limit held a request back. A long wait counts several times.",
	}, []string{"direction"})
	ms.waits.WithLabelValues(Sending.String())
	ms.waits.WithLabelValues(Reading.String())
}

// get borrows the subject's name.
func (ms *meters) get(subject Subject, limits catalog.Limits) *meter {
	ms.mu.RLock()
	m := ms.byKey[subject]
	ms.mu.RUnlock()
	if m != nil {
		return m
	}
	ms.mu.Lock()
	defer ms.mu.Unlock()
	if _, own := limits[subject]; !own && len(ms.byKey) >= ms.most && subject.Kind != catalog.UserSubject {
		subject.Name = OtherClients
	}
	if m = ms.byKey[subject]; m == nil {
		subject.Name = strings.Clone(subject.Name)
		m = &meter{subject: subject, activeAt: time.Now()}
		ms.byKey[subject] = m
	}
	return m
}

// Client is whom traffic is counted for. It is a value that any goroutine may use, and stays cheap if it is kept.
type Client struct {
	b      *Broker
	name   string // as it was given
	remote string
	user   string // empty unless it has logged in
	meter  *meter
}

// Client finds a client by the name that its protocol gives it, which it borrows. last, which may
// be zero, is the previous result, and is returned while that is right.
func (s *Session) Client(name string, last Client) Client {
	if last.meter != nil && last.name == name && last.user == s.user() && !last.meter.retired.Load() {
		return last
	}
	subject := Subject{Kind: catalog.ClientSubject, Name: strings.ToValidUTF8(name[:min(len(name), maxClientNameBytes)], "?")}
	m := s.b.meters.get(subject, s.b.catalog.Limits())
	kept := m.subject.Name
	if kept != name {
		kept = strings.Clone(name)
	}
	return Client{s.b, kept, s.principal.Remote, s.user(), m}
}

// user is the name that the caller has proved. On an open broker it may have given any.
func (s *Session) user() string {
	if s.principal.Credential == 0 {
		return ""
	}
	return s.principal.User
}

// HasLimits reports whether there is any rate limit. Without one, Count is all that is needed.
func (b *Broker) HasLimits() bool { return len(b.catalog.Limits()) > 0 }

// Allowance is where a client stands with the limits that apply to it.
type Allowance struct {
	// Wait is how long it should pause, and ClientWait how long if it used another topic.
	Wait, ClientWait time.Duration
	// Bytes and Messages are the most for one read, which still gets its first message.
	Bytes, Messages int
	// By has the limit that causes the wait.
	By Subject
}

// Refusal is for a wait that is too long to sit through.
func (a Allowance) Refusal() error {
	return fmt.Errorf("%w of %s %q; try again in %s, and see `plaitmq limit list`", ErrSlowDown, a.By.Kind, a.By.Name, a.Wait.Round(time.Millisecond))
}

// Count records traffic, with no regard to limits.
func (c Client) Count(d Way, bytes, messages int) { c.meter.count(d, bytes, messages) }

func (m *meter) count(d Way, bytes, messages int) {
	if messages > 0 {
		m.counts[d.measures()[0]].Add(int64(bytes))
		m.counts[d.measures()[1]].Add(int64(messages))
	}
}

// Allowance asks before a request. topic may be nil.
func (c Client) Allowance(d Way, topic *catalog.Topic) Allowance {
	return c.Charge(d, topic, 0, 0)
}

// Charge records traffic that has passed, and takes it from the limits. topic may be nil.
func (c Client) Charge(d Way, topic *catalog.Topic, bytes, messages int) Allowance {
	c.Count(d, bytes, messages)
	a, limits := Allowance{Bytes: math.MaxInt32, Messages: math.MaxInt32}, c.b.catalog.Limits()
	if len(limits) == 0 {
		return a
	}
	amounts := [2]int{bytes, messages}
	if limit := limitOn(c.meter.subject, limits); limit != (catalog.Limit{}) {
		a.take(c.meter, d, amounts, limit)
	}
	if subject := (Subject{Kind: catalog.UserSubject, Name: c.user}); c.user != "" {
		if limit := limitOn(subject, limits); limit != (catalog.Limit{}) {
			m := c.b.meters.get(subject, limits)
			m.count(d, bytes, messages)
			a.take(m, d, amounts, limit)
		}
	}
	if a.ClientWait = a.Wait; topic != nil {
		subject := Subject{Kind: catalog.TopicSubject, Name: topic.Name}
		if limit, limited := limits[subject]; limited {
			m := c.b.meters.get(subject, limits)
			m.count(d, bytes, messages)
			a.take(m, d, amounts, limit)
		}
	}
	if a.Wait > 0 {
		c.noteSlowed(d, a)
	}
	return a
}

func (a *Allowance) take(m *meter, d Way, amounts [2]int, limit catalog.Limit) {
	wait, most := m.take(d, amounts, limit, time.Now())
	if a.Bytes, a.Messages = min(a.Bytes, most[0]), min(a.Messages, most[1]); wait > a.Wait {
		a.Wait, a.By = wait, m.subject
	}
}

func (c Client) noteSlowed(d Way, a Allowance) {
	c.b.meters.waits.WithLabelValues(d.String()).Inc()
	if c.meter.noteSlowed(d, a.Wait, time.Now()) {
		c.b.meters.log.Do(func() {
			c.b.opts.Logger.Warn("a client is slowed by a rate limit", "client", c.meter.subject.Name, "remote", c.remote,
				"direction", d.String(), "limit_on", a.By.Kind.String(), "name", a.By.Name)
		})
	}
}

package broker

import (
	"net/netip"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// quota is a burst of failed logins, and the time after which there is room for one more.
type quota struct {
	burst int
	every time.Duration
}

var (
	// These two refuse further logins. The second spares users that have logged in from the address.
	perUserAtAddress = quota{10, 2 * time.Second}
	perAddress       = quota{100, 200 * time.Millisecond}
	// This one only delays refusals, or anyone could lock a user out.
	perUser = quota{100, time.Second}
)

const (
	siegeDelay = time.Second
	// maxFailureRecords bounds each table, which then forgets what it has used least recently.
	maxFailureRecords = 16_384
	maxRecordedName   = 129 // no user has one so long
)

// attempt is one login.
type attempt struct {
	remote string
	source
}

type source struct {
	address netip.Addr // an IPv6 one is cut to its /64, which one machine may have to itself
	user    string
}

func newAttempt(remote, user string) attempt {
	at, _ := netip.ParseAddrPort(remote) // all that is no address counts as one
	address := at.Addr().Unmap().WithZone("")
	if address.Is6() {
		address = netip.PrefixFrom(address, 64).Masked().Addr()
	}
	return attempt{remote, source{address, user[:min(len(user), maxRecordedName)]}}
}

// debt is when a quota will be whole again.
type debt struct{ until time.Time }

func (d *debt) isSpent(q quota, now time.Time) bool {
	return d.until.Sub(now) > time.Duration(q.burst-1)*q.every
}

func (d *debt) add(q quota, now time.Time) {
	if d.until.Before(now) {
		d.until = now
	}
	d.until = d.until.Add(q.every)
}

type sourceRecord struct {
	debt
	// A client that repeats one wrong password makes no new guess.
	last      digest
	lastWrong bool
}

// failures limits the guessing of passwords.
type failures struct {
	mu        sync.Mutex
	sources   *simplelru.LRU[source, *sourceRecord]
	addresses *simplelru.LRU[netip.Addr, *debt]
	users     *simplelru.LRU[string, *debt]
	welcomed  *simplelru.LRU[source, struct{}]
}

func newTable[K comparable, V any]() *simplelru.LRU[K, V] {
	table, _ := simplelru.NewLRU[K, V](maxFailureRecords, nil) // it fails only without a size
	return table
}

func recordIn[K comparable, V any](table *simplelru.LRU[K, *V], key K) *V {
	record, found := table.Get(key)
	if !found {
		record = new(V)
		table.Add(key, record)
	}
	return record
}

func (f *failures) init() {
	f.sources, f.addresses = newTable[source, *sourceRecord](), newTable[netip.Addr, *debt]()
	f.users, f.welcomed = newTable[string, *debt](), newTable[source, struct{}]()
}

func (f *failures) blocks(try attempt) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	address, found := f.addresses.Get(try.address)
	if !found {
		return false
	}
	now := time.Now()
	if own, found := f.sources.Get(try.source); found && own.isSpent(perUserAtAddress, now) {
		return true
	}
	return address.isSpent(perAddress, now) && !f.welcomed.Contains(try.source)
}

// note counts a guess, which is zero if it cannot be told from others.
func (f *failures) note(try attempt, guess digest) {
	try.user = strings.Clone(try.user)
	f.mu.Lock()
	defer f.mu.Unlock()
	own, now := recordIn(f.sources, try.source), time.Now()
	if guess != (digest{}) && own.last == guess {
		return
	}
	own.last, own.lastWrong = guess, false
	own.add(perUserAtAddress, now)
	recordIn(f.addresses, try.address).add(perAddress, now)
}

func (f *failures) knowsWrong(try attempt, guess digest) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	own, found := f.sources.Get(try.source)
	return found && own.lastWrong && own.last == guess
}

// confirm says that a guess which was noted is wrong.
func (f *failures) confirm(try attempt, guess digest) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if own, found := f.sources.Get(try.source); found && own.last == guess {
		own.lastWrong = true
	}
}

// forgive takes back a guess that was noted, and turned out right.
func (f *failures) forgive(try attempt, guess digest) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if own, found := f.sources.Get(try.source); found && own.last == guess {
		own.last, own.until = digest{}, own.until.Add(-perUserAtAddress.every)
		address := recordIn(f.addresses, try.address)
		address.until = address.until.Add(-perAddress.every)
	}
}

func (f *failures) welcome(try attempt) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if _, found := f.welcomed.Get(try.source); !found {
		f.welcomed.Add(source{try.address, strings.Clone(try.user)}, struct{}{})
	}
}

// isBesieged counts a refusal, and reports whether a user has had too many from all addresses together.
func (f *failures) isBesieged(user string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	record, now := recordIn(f.users, strings.Clone(user)), time.Now()
	if record.isSpent(perUser, now) {
		return true
	}
	record.add(perUser, now)
	return false
}

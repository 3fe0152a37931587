package shard

const (
	// One dispatch reads no more pages for expiry, so that a million deadlines do not hold up the shard.
	maxExpiringPages = 32
	// maxTimedLoans bounds the memory of a consumer that never settles.
	maxTimedLoans = 100_000
	// Room that was promised to a sender is given up after this.
	reservationMs = 10_000
	// A seat that was told of messages has so long to ask, before they expire.
	askingMs = 20
)

func (d *desk) condemn(within Bounds, why Reason) {
	d.take(within)
	d.condemned[why].Add(within)
	d.schedule(0)
}

// expire reports whether no ready message is past its deadline any more.
func (d *desk) expire(nowMs int64) bool {
	if nowMs < d.toldAtMs+askingMs {
		nowMs -= askingMs
	}
	if d.nextDeadlineMs <= nowMs {
		d.nextDeadlineMs = endless
		budget := maxExpiringPages
		for _, page := range d.q.lending.pages {
			if page.earliestMs <= nowMs && d.ready.next(page.Start) >= page.End {
				page.earliestMs = endless
			} else if page.earliestMs <= nowMs && budget > 0 {
				d.expirePage(page, nowMs)
				budget--
			}
			d.nextDeadlineMs = min(d.nextDeadlineMs, page.earliestMs)
		}
	}
	d.scheduleExpiry()
	return d.nextDeadlineMs > nowMs
}

func (d *desk) scheduleExpiry() {
	if d.nextDeadlineMs != endless {
		d.schedule(max(d.nextDeadlineMs, d.lendsFromMs, min(d.toldAtMs, d.nextDeadlineMs)+askingMs))
	}
}

func (d *desk) expirePage(page *termsPage, nowMs int64) {
	page.earliestMs = endless
	for _, row := range d.rows(page, d.ready.next(page.Start)) {
		if row.deadlineMs == 0 {
			continue
		} else if row.deadlineMs > nowMs { // a message that is taken only costs a look for nothing
			page.earliestMs = min(page.earliestMs, row.deadlineMs)
			continue
		}
		for run := range d.ready.Runs(Bounds{row.offset, min(row.bounds().End, d.seen)}) {
			d.condemn(run, Lapsed)
		}
	}
}

func (d *desk) exceeds(messages, bytes int64) bool {
	return d.MaxMessages != NoLimit && messages > d.MaxMessages || d.MaxBytes != NoLimit && bytes > d.MaxBytes
}

// shed gives up the messages that would be lent next.
func (d *desk) shed() {
	for !d.RefusesNew && d.readyCount > 0 && d.fault == nil && d.exceeds(d.readyCount, d.readyBytes) {
		_, run := d.head()
		d.condemn(single(run.Start), Overflowed)
	}
}

// reservations are room for messages that are on their way. Some never come, so the
// older of two generations is given up now and then.
type reservations struct {
	messages, bytes [2]int64 // older and newer
	sinceMs         int64
}

func (d *desk) reserve(messages, bytes int64) bool {
	r := &d.reserved
	if nowMs := d.s.nowMs(); nowMs > r.sinceMs+2*reservationMs {
		*r = reservations{sinceMs: nowMs}
	} else if nowMs > r.sinceMs+reservationMs {
		*r = reservations{[2]int64{r.messages[1]}, [2]int64{r.bytes[1]}, nowMs}
	}
	ready := d.readyCount + r.messages[0] + r.messages[1] + messages
	for _, seat := range d.hungry {
		if d.mayServe(seat) { // what it takes at once is never ready
			ready -= seat.credit
		}
	}
	if ready > 0 && d.exceeds(ready, d.readyBytes+r.bytes[0]+r.bytes[1]+bytes) {
		return false
	}
	r.messages[1], r.bytes[1] = r.messages[1]+messages, r.bytes[1]+bytes
	return true
}

// arrived takes from the newer generation first, so that what never comes grows old.
func (d *desk) arrived(r record) {
	use := func(reserved *[2]int64, amount int64) {
		reserved[0], reserved[1] = max(reserved[0]-max(amount-reserved[1], 0), 0), max(reserved[1]-amount, 0)
	}
	if use(&d.reserved.messages, int64(r.count())); r.has(flagTerms) {
		use(&d.reserved.bytes, int64(r.count())*int64(r.terms().BodyBytes))
	}
}

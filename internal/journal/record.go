package journal

import (
	"encoding/binary"
	"math/rand/v2"
	"strings"
	"sync"
)

// About what a track takes besides its text, and each range in it but the last.
const trackBytes, runBytes = 384, 16

// Recorder is one witness of events. Its zero value records nothing.
type Recorder struct {
	journal *Journal
	witness uint32
}

// NewRecorder returns a witness that tells of each event once. A replay of the log needs a new one.
func (j *Journal) NewRecorder() Recorder { return Recorder{j, rand.Uint32()} }

// IsOn reports whether it records.
func (r Recorder) IsOn() bool { return r.journal != nil }

type subject struct {
	Subject
	witness uint32
}

// run is the offsets from start up to end.
type run struct {
	start, end int64
	Period
}

// track is the ranges of one subject since the last flush.
type track struct {
	subject
	open    run // which may still grow
	all     Period
	earlier []byte
	// The last of earlier ended at this offset and time.
	end, lastMs int64
}

// stripe keeps consumers of different queues from waiting for each other.
type stripe struct {
	mu     sync.Mutex
	tracks map[subject]*track
	last   *track
	bytes  int
}

// Add records that something happened to the offsets from start up to end. It borrows s, and does not block.
func (r Recorder) Add(s *Subject, start, end, atMs int64) {
	if r.journal == nil || start >= end {
		return
	}
	in := &r.journal.stripes[int(s.Queue&0xffff)%len(r.journal.stripes)]
	in.mu.Lock()
	defer in.mu.Unlock()
	t, now := in.last, Period{atMs, atMs}
	if t == nil || t.witness != r.witness || t.Subject != *s {
		t = in.tracks[subject{*s, r.witness}]
	}
	switch {
	case t == nil:
		t = r.begin(in, s, run{start, end, now})
	case t.open.end == start:
		t.open.end, t.open.Period, t.all = end, t.open.with(now), t.all.with(now)
	case r.journal.reserve(runBytes, atMs):
		t.earlier = t.appendOpen(t.earlier)
		t.end, t.lastMs, in.bytes = t.open.end, t.open.LastMs, in.bytes+runBytes
		t.open, t.all = run{start, end, now}, t.all.with(now)
	}
	in.last = t
}

// begin returns nil if there is no memory for a track.
func (r Recorder) begin(in *stripe, s *Subject, first run) *track {
	bytes := trackBytes + len(s.Member) + len(s.Address) + len(s.Filter)
	if !r.journal.reserve(bytes, first.FirstMs) {
		return nil
	}
	t := &track{subject: subject{Subject{Queue: s.Queue, Group: s.Group, Kind: s.Kind, A: s.A, B: s.B}, r.witness}, open: first, all: first.Period}
	t.Member, t.Address, t.Filter = strings.Clone(s.Member), strings.Clone(s.Address), strings.Clone(s.Filter)
	if in.tracks == nil {
		in.tracks = map[subject]*track{}
	}
	in.tracks[t.subject], in.bytes = t, in.bytes+bytes
	return t
}

func (s *stripe) take() (tracks map[subject]*track, bytes int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	tracks, bytes = s.tracks, s.bytes
	s.tracks, s.last, s.bytes = nil, nil, 0
	return tracks, bytes
}

func (t *track) appendOpen(b []byte) []byte {
	return appendNumbers(b, t.open.start-t.end, t.open.end-t.open.start, t.open.FirstMs-t.lastMs, t.open.LastMs-t.open.FirstMs)
}

func (t *track) encode(b []byte) []byte {
	b = appendNumbers(b, int64(t.Kind), int64(t.witness), int64(t.Group), t.A, t.B)
	filter := t.Filter
	if len(filter) > maxFilterBytes {
		filter = LongFilter
	}
	for _, text := range [...]string{t.Member[:min(len(t.Member), maxNameBytes)], t.Address[:min(len(t.Address), maxNameBytes)], filter} {
		b = append(appendNumbers(b, int64(len(text))), text...)
	}
	return t.appendOpen(append(b, t.earlier...))
}

func appendNumbers(b []byte, numbers ...int64) []byte {
	for _, number := range numbers {
		b = binary.AppendVarint(b, number)
	}
	return b
}

// fields reads what appendNumbers wrote. Once it has met something malformed it is empty.
type fields []byte

func (f *fields) number() int64 {
	number, size := binary.Varint(*f)
	if size <= 0 {
		*f = nil
		return 0
	}
	*f = (*f)[size:]
	return number
}

// bytes borrows as many as a number says.
func (f *fields) bytes() (b []byte) {
	if size := f.number(); size < 0 || size > int64(len(*f)) {
		*f = nil
	} else {
		b, *f = (*f)[:size], (*f)[size:]
	}
	return b
}

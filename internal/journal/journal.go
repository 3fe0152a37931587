package journal

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/plaitmq/plaitmq/internal/disk"
)

const (
	formatVersion = 1
	// One file has these two names in turn, so the first shows that a node did not stop cleanly.
	// It holds when the history began.
	openFile, closedFile = "open", "closed"

	// flushInterval is also how long a range can grow, and so the precision of its times.
	flushInterval = time.Second
	// What waits for the disk is written early at the first size. At the second, more is dropped and counted.
	hurryBytes, maxWaitingBytes = 8 << 20, 32 << 20
)

var errNoRoom = errors.New("the disk is full")

// Options configure a Journal.
type Options struct {
	FS     vfs.FS
	Dir    string
	Logger *slog.Logger
	// MaxBytes bounds its files: half for events, and half for keys. The oldest make way.
	MaxBytes int64
	Now      func() time.Time
	// HasRoom reports whether the volume can spare a write.
	HasRoom func() bool
}

// Journal is one node's history. It is safe for concurrent use.
type Journal struct {
	opts   Options
	bornMs int64

	stripes      [16]stripe
	waitingBytes atomic.Int64
	losses       atomic.Uint64
	written      atomic.Uint64

	waitingMu   sync.Mutex
	waitingKeys []*Keys
	missing     Period // of which some was dropped, which no file says yet

	mu           sync.Mutex // serialises flushes
	events, keys ring
	failing      bool
	closed       bool

	hurry, stop, stopped chan struct{}
	closeOnce            sync.Once
}

// Open reads what an earlier run left. Damage costs history, and is no error.
func Open(opts Options) (*Journal, error) {
	j := &Journal{opts: opts, hurry: make(chan struct{}, 1), stop: make(chan struct{}), stopped: make(chan struct{})}
	if err := j.open(); err != nil {
		return nil, fmt.Errorf("the history of messages: %w", err)
	}
	go j.run()
	return j, nil
}

func (j *Journal) open() error {
	fs, nowMs := j.opts.FS, j.opts.Now().UnixMilli()
	if err := disk.MakeDir(fs, j.opts.Dir); err != nil {
		return err
	}
	openPath, closedPath := fs.PathJoin(j.opts.Dir, openFile), fs.PathJoin(j.opts.Dir, closedFile)
	renameErr := fs.Rename(closedPath, openPath)
	if renameErr != nil && !errors.Is(renameErr, os.ErrNotExist) {
		return renameErr
	}
	born, err := disk.ReadStamped(fs, openPath, formatVersion)
	isNew := errors.Is(err, os.ErrNotExist) || errors.Is(err, disk.ErrDamaged) || err == nil && len(born) != 8
	if isNew {
		born = le.AppendUint64(nil, uint64(nowMs))
		err = disk.WriteStamped(fs, openPath, formatVersion, born)
	} else if err == nil {
		err = disk.SyncDir(fs, j.opts.Dir)
	}
	if err != nil {
		return err
	}
	j.bornMs = int64(le.Uint64(born))
	if err = errors.Join(j.events.open(&j.opts, "events"), j.keys.open(&j.opts, "keys")); err == nil && renameErr != nil && !isNew {
		j.missing = Period{min(max(j.events.lastWriteMs(), j.bornMs), nowMs), nowMs}
	}
	return err
}

func (j *Journal) run() {
	defer close(j.stopped)
	ticker := time.NewTicker(flushInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-j.hurry:
		case <-j.stop:
			return
		}
		j.flush()
	}
}

// reserve reports whether so much more may wait for the disk, and otherwise counts its loss.
func (j *Journal) reserve(bytes int, atMs int64) bool {
	waiting := j.waitingBytes.Add(int64(bytes))
	if waiting >= hurryBytes {
		select {
		case j.hurry <- struct{}{}:
		default:
		}
	}
	if waiting > maxWaitingBytes {
		j.waitingBytes.Add(int64(-bytes))
		j.losses.Add(1)
		j.miss(Period{atMs, atMs})
	}
	return waiting <= maxWaitingBytes
}

func (j *Journal) miss(p Period) {
	j.waitingMu.Lock()
	defer j.waitingMu.Unlock()
	j.missing = j.missing.with(p)
}

// flush does not sync: the history is not worth a delay to the log's own syncs.
func (j *Journal) flush() {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.closed {
		return
	}
	j.waitingMu.Lock()
	keys, missing := j.waitingKeys, j.missing
	j.waitingKeys, j.missing = nil, Period{}
	j.waitingMu.Unlock()

	var covered Period
	var section []byte
	held, nowMs := 0, j.opts.Now().UnixMilli()
	add := func(t *track) {
		section, covered = t.encode(section[:0]), covered.with(t.all)
		j.events.add(t.Queue, section, nowMs)
	}
	if missing != (Period{}) {
		add(&track{subject: subject{Subject: Subject{Kind: lost}}, open: run{0, 1, missing}, all: missing})
	}
	for i := range j.stripes {
		tracks, bytes := j.stripes[i].take()
		for _, t := range tracks {
			add(t)
		}
		held += bytes
	}
	for _, k := range keys {
		section, held, covered = k.encode(section[:0]), held+k.size(), covered.with(k.stored)
		j.keys.add(k.queue, section, nowMs)
	}
	if covered == (Period{}) {
		return
	}
	eventBytes, eventsErr := j.events.finish(nowMs)
	keyBytes, keysErr := j.keys.finish(nowMs)
	j.written.Add(uint64(eventBytes + keyBytes))
	j.waitingBytes.Add(int64(-held))
	err := errors.Join(eventsErr, keysErr)
	if err != nil {
		j.miss(covered)
	}
	if err != nil && held > 0 {
		j.losses.Add(1)
	}
	if err != nil && !j.failing {
		j.opts.Logger.Warn("the history of messages cannot be written, so traces will lack some steps", "error", err)
	}
	j.failing = err != nil
}

// Stats describe a Journal.
type Stats struct {
	DiskBytes, WaitingBytes int64
	WrittenBytes, Losses    uint64
	// The history of events, and that of keys, is kept from these times on.
	EventsSinceMs, KeysSinceMs int64
}

// Stats does not wait for the disk.
func (j *Journal) Stats() Stats {
	return Stats{
		DiskBytes: j.events.bytes() + j.keys.bytes(), WaitingBytes: j.waitingBytes.Load(), WrittenBytes: j.written.Load(), Losses: j.losses.Load(),
		EventsSinceMs: max(j.bornMs, j.events.sinceMs()), KeysSinceMs: max(j.bornMs, j.keys.sinceMs()),
	}
}

// Close writes what waits. It is safe to repeat. A failure only makes the next run see a gap.
func (j *Journal) Close() {
	j.closeOnce.Do(func() {
		close(j.stop)
		<-j.stopped
		j.flush()
		j.mu.Lock()
		defer j.mu.Unlock()
		j.closed = true
		if fs := j.opts.FS; errors.Join(j.events.close(), j.keys.close()) == nil && !j.failing {
			_ = fs.Rename(fs.PathJoin(j.opts.Dir, openFile), fs.PathJoin(j.opts.Dir, closedFile))
		}
	})
}

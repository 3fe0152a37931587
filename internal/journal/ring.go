package journal

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/plaitmq/plaitmq/internal/disk"
	"github.com/plaitmq/plaitmq/internal/message"
)

// A file is named RING-NUMBER-TIME, by when it was begun, and is a run of blocks. A block has the length
// and checksum of the rest, when it was written, and sections: each a queue's id, a length, and bytes.
const (
	blockHeaderBytes = 16
	maxBlockBytes    = 256 << 10
	filesPerRing     = 32
	maxFileBytes     = 4 << 20
	// Each start begins a file, so their count needs a limit too.
	maxSmallFiles = 1024
	// clockSlackMs allows for the clock of a shard's leader being ahead of this node's.
	clockSlackMs = 60_000
)

var le = binary.LittleEndian

// ring is files of which the oldest makes way for the next.
type ring struct {
	opts *Options
	name string

	mu    sync.Mutex
	files []file // oldest first
	total int64

	// Only a flush uses these.
	out     vfs.File // the last of files, or nil
	block   []byte
	written int
	err     error
}

type file struct{ number, sinceMs, bytes int64 }

func (r *ring) path(f file) string {
	return r.opts.FS.PathJoin(r.opts.Dir, fmt.Sprintf("%s-%d-%d", r.name, f.number, f.sinceMs))
}

func (r *ring) open(opts *Options, name string) error {
	r.opts, r.name = opts, name
	names, err := opts.FS.List(opts.Dir)
	for _, base := range names {
		parts := strings.Split(base, "-")
		if len(parts) != 3 || parts[0] != name {
			continue
		}
		var f file
		f.number, _ = strconv.ParseInt(parts[1], 10, 64) // a stranger's name then leads to no file
		f.sinceMs, _ = strconv.ParseInt(parts[2], 10, 64)
		if info, err := opts.FS.Stat(r.path(f)); err == nil {
			f.bytes = info.Size()
			r.files, r.total = append(r.files, f), r.total+f.bytes
		}
	}
	slices.SortFunc(r.files, func(a, b file) int { return cmp.Compare(a.number, b.number) })
	return errors.Join(err, r.makeRoom(0))
}

func (r *ring) bytes() int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.total
}

// sinceMs is 0 until a file has made way.
func (r *ring) sinceMs() int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.files) == 0 || r.files[0].number == 0 {
		return 0
	}
	return r.files[0].sinceMs
}

func (r *ring) list() []file {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.files)
}

// add borrows a section. Its errors are left for finish.
func (r *ring) add(queue message.QueueID, section []byte, nowMs int64) {
	if len(r.block) == 0 {
		r.block = append(r.block, make([]byte, blockHeaderBytes)...)
	}
	r.block = append(appendNumbers(r.block, int64(queue), int64(len(section))), section...)
	if int64(len(r.block)) >= min(maxBlockBytes, r.fileBytes()) {
		r.endBlock(nowMs)
	}
}

// finish writes what has been added, and says how that went.
func (r *ring) finish(nowMs int64) (written int, err error) {
	if len(r.block) > 0 {
		r.endBlock(nowMs)
	}
	if cap(r.block) > 2*maxBlockBytes {
		r.block = nil
	}
	written, err = r.written, r.err
	r.written, r.err = 0, nil
	return written, err
}

func (r *ring) fileBytes() int64 { return min(r.opts.MaxBytes/2/filesPerRing, maxFileBytes) }

func (r *ring) endBlock(nowMs int64) {
	le.PutUint32(r.block, uint32(len(r.block)-8))
	le.PutUint64(r.block[8:], uint64(nowMs))
	le.PutUint32(r.block[4:], disk.Checksum(0, r.block[8:]))
	if r.err == nil {
		r.err = r.write(nowMs)
	}
	r.block = r.block[:0]
}

// write leaves a block that fails to be overwritten by the next.
func (r *ring) write(nowMs int64) error {
	if !r.opts.HasRoom() {
		return errNoRoom
	} else if r.out == nil || r.files[len(r.files)-1].bytes >= r.fileBytes() {
		if err := r.beginFile(nowMs); err != nil {
			return err
		}
	}
	if err := r.makeRoom(int64(len(r.block))); err != nil {
		return err
	} else if _, err = r.out.WriteAt(r.block, r.files[len(r.files)-1].bytes); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.files[len(r.files)-1].bytes += int64(len(r.block))
	r.total, r.written = r.total+int64(len(r.block)), r.written+len(r.block)
	return nil
}

func (r *ring) beginFile(nowMs int64) error {
	next := file{sinceMs: nowMs}
	if len(r.files) > 0 {
		next.number = r.files[len(r.files)-1].number + 1
	}
	out, err := r.opts.FS.Create(r.path(next), disk.Optional)
	if err != nil {
		return err
	} else if r.out != nil {
		err = r.out.Close()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.out, r.files = out, append(r.files, next)
	return err
}

func (r *ring) makeRoom(bytes int64) error {
	for len(r.files) > 1 && (r.total+bytes > r.opts.MaxBytes/2 || int64(len(r.files)) > maxSmallFiles+r.total/maxFileBytes) {
		oldest := r.files[0]
		if err := r.opts.FS.Remove(r.path(oldest)); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
		r.mu.Lock()
		r.files, r.total = r.files[1:], r.total-oldest.bytes
		r.mu.Unlock()
	}
	return nil
}

func (r *ring) close() error {
	if r.out == nil {
		return nil
	}
	return errors.Join(r.out.SyncData(), r.out.Close())
}

// lastWriteMs is 0 if that is not known.
func (r *ring) lastWriteMs() (lastMs int64) {
	if len(r.files) > 0 {
		data, _ := r.read(nil, r.files[len(r.files)-1])
		lastMs, _ = eachSection(data, func(message.QueueID, fields) {})
	}
	return lastMs
}

func (r *ring) read(room []byte, f file) ([]byte, error) {
	in, err := r.opts.FS.Open(r.path(f))
	if err != nil {
		return room[:0], err
	}
	room = slices.Grow(room[:0], int(f.bytes))[:f.bytes]
	count, err := io.ReadFull(in, room)
	return room[:count], errors.Join(err, in.Close())
}

// scan visits the sections of the files that may tell of a time or later, newest file first. visit borrows
// its section, and may raise the time. scan returns the periods that it could not read.
func (r *ring) scan(ctx context.Context, fromMs *int64, visit func(message.QueueID, fields)) (unread []Period) {
	var data []byte
	untilMs := int64(math.MaxInt64 - clockSlackMs)
	for _, f := range slices.Backward(r.list()) {
		if untilMs+clockSlackMs < *fromMs {
			break
		} else if ctx.Err() != nil {
			return append(unread, Period{0, min(untilMs, r.opts.Now().UnixMilli())})
		}
		var err error
		data, err = r.read(data, f)
		if lastMs, whole := eachSection(data, visit); (err != nil || !whole) && len(unread) < maxGaps {
			unread = append(unread, Period{max(lastMs, f.sinceMs-flushInterval.Milliseconds()), min(untilMs, r.opts.Now().UnixMilli())})
		}
		untilMs = f.sinceMs
	}
	return unread
}

// eachSection stops at the first block that is torn or damaged, and returns when the one before was written.
func eachSection(data []byte, visit func(message.QueueID, fields)) (lastMs int64, whole bool) {
	for len(data) >= blockHeaderBytes {
		size := int64(le.Uint32(data))
		if size < 8 || size > int64(len(data)-8) || disk.Checksum(0, data[8:][:size]) != le.Uint32(data[4:]) {
			break
		}
		for block := fields(data[blockHeaderBytes : 8+size]); len(block) > 0; {
			visit(message.QueueID(block.number()), block.bytes())
		}
		lastMs, data = int64(le.Uint64(data[8:])), data[8+size:]
	}
	return lastMs, len(data) == 0
}

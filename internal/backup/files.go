package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sys/unix"

	"github.com/plaitmq/plaitmq/internal/cluster"
	"github.com/plaitmq/plaitmq/internal/commitlog"
	"github.com/plaitmq/plaitmq/internal/disk"
	"github.com/plaitmq/plaitmq/internal/replica"
)

// spareBytes is left free beyond what is to be written.
const spareBytes = 64 << 20

func exists(dir, name string) bool {
	_, err := os.Lstat(filepath.Join(dir, name))
	return !errors.Is(err, os.ErrNotExist)
}

var errLocked = errors.New("locked")

// lock keeps out a node, and whoever writes a backup. A lock for reading writes nothing.
func lock(dir string, forWriting bool) (unlock func(), _ error) {
	flags, wanted := os.O_RDONLY, unix.Flock_t{Type: unix.F_RDLCK}
	if forWriting {
		flags, wanted.Type = os.O_RDWR|os.O_CREATE, unix.F_WRLCK
	}
	file, err := os.OpenFile(filepath.Join(dir, cluster.LockFile), flags, 0o600)
	if errors.Is(err, os.ErrNotExist) && !forWriting {
		_, err = os.Stat(dir)
		return func() {}, err
	} else if err != nil {
		return nil, err
	}
	unlock = func() { _ = file.Close() } // nothing is written through it
	if err = unix.FcntlFlock(file.Fd(), unix.F_SETLK, &wanted); err == nil {
		return unlock, nil
	}
	if unlock(); errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) {
		return nil, errLocked
	}
	return nil, fmt.Errorf("lock %s: %w", file.Name(), err)
}

func lockBackup(dir string, forWriting bool) (unlock func(), err error) {
	if unlock, err = lock(dir, forWriting); errors.Is(err, errLocked) {
		err = fmt.Errorf("%w: another plaitmq is using %s; wait for it to end", ErrRefused, dir)
	}
	return unlock, err
}

func checkSpace(dir string, bytes int64) error {
	usage, err := disk.Private.GetDiskUsage(dir)
	if err == nil && usage.AvailBytes < uint64(bytes+spareBytes) {
		return fmt.Errorf("%w: %s needs %d MiB free, and has %d", ErrRefused, dir, (bytes+spareBytes)>>20, usage.AvailBytes>>20)
	}
	return err
}

// summer measures what passes through it, and fails once ctx has ended.
type summer struct {
	ctx      context.Context
	progress Progress
	hash     *xxhash.Digest
	bytes    int64
}

func newSummer(ctx context.Context, progress Progress) *summer {
	return &summer{ctx: ctx, progress: progress, hash: xxhash.New()}
}

func (s *summer) Write(data []byte) (int, error) {
	_, _ = s.hash.Write(data) // it never fails
	s.bytes += int64(len(data))
	s.progress.Advance(int64(len(data)))
	return len(data), s.ctx.Err()
}

func (s *summer) content() content { return content{s.bytes, fmt.Sprintf("%016x", s.hash.Sum64())} }

// read copies the file out, and returns what it really holds.
func (f file) read(ctx context.Context, to io.Writer, progress Progress) (content, error) {
	in, err := disk.Private.Open(f.path)
	if err != nil {
		return content{}, err
	}
	defer in.Close()
	sum := newSummer(ctx, progress)
	_, err = io.CopyBuffer(io.MultiWriter(to, sum), struct{ io.Reader }{in}, make([]byte, 1<<20))
	return sum.content(), err
}

// checkSize finds without reading that a file is missing or cut short.
func (f file) checkSize() error {
	info, err := os.Stat(f.path)
	switch {
	case errors.Is(err, os.ErrNotExist):
		return fmt.Errorf("%s: %w: it is missing", f.path, disk.ErrDamaged)
	case err == nil && info.Size() != f.Bytes:
		return fmt.Errorf("%s, bytes %d to %d: %w: it has %d bytes in place of %d",
			f.path, min(info.Size(), f.Bytes), max(info.Size(), f.Bytes), disk.ErrDamaged, info.Size(), f.Bytes)
	}
	return err
}

// copyChecked is read, for a file that must be as its manifest says.
func (f file) copyChecked(ctx context.Context, to io.Writer, progress Progress) error {
	found, err := f.read(ctx, to, progress)
	if err != nil || found == *f.content {
		return err
	}
	if f.segment != nil {
		if err := f.checkFormat(); errors.Is(err, disk.ErrDamaged) {
			return err // which says where
		}
	}
	return fmt.Errorf("%s, bytes 0 to %d: %w: its checksum is not the manifest's", f.path, found.Bytes, disk.ErrDamaged)
}

// checkFormat tests the checksums that the cluster put into the file.
func (f file) checkFormat() error {
	if f.segment == nil {
		return replica.CheckStateFile(disk.Private, f.path)
	}
	asOf, err := commitlog.VerifyAsOf(disk.Private, filepath.Dir(f.path), f.segment.ID.Copy())
	if err == nil && asOf > f.index {
		return fmt.Errorf("%s was repacked at entry %d, so it may lack records that a backup at %d needs", f.path, asOf, f.index)
	}
	return err
}

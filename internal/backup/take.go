package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/cluster"
	"github.com/plaitmq/plaitmq/internal/commitlog"
	"github.com/plaitmq/plaitmq/internal/disk"
)

// Source begins a call of BackupService.Backup that lasts until ctx ends. Its answers end with io.EOF.
type Source func(ctx context.Context, request *pb.BackupRequest) (next func() (*pb.BackupResponse, error), err error)

var errOutOfTurn = errors.New("the broker's answers do not fit its plan")

// taking is one run of Take.
type taking struct {
	dir      string
	progress Progress
	complete *manifest          // nil if there is none yet
	held     map[string]segment // by path
}

// Take brings the backup in dir up to date. If it fails, the last complete one is still there,
// and the next run keeps what has arrived.
func Take(ctx context.Context, dir string, source Source, progress Progress) (*pb.BackupReport, error) {
	if err := claim(dir); err != nil {
		return nil, err
	}
	unlock, err := lockBackup(dir, true)
	if err != nil {
		return nil, err
	}
	defer unlock()
	t := &taking{dir: dir, progress: progress, held: map[string]segment{}}
	request, err := t.takeStock(ctx)
	if err != nil {
		return nil, err
	}
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	next, err := source(ctx, request)
	if err != nil {
		return nil, err
	}
	return t.receive(ctx, answers(next))
}

// claim refuses a directory that holds anything else, since files that a backup no longer needs are removed.
func claim(dir string) error {
	if err := disk.MakeDir(disk.Private, dir); err != nil || exists(dir, manifestFile) || exists(dir, unfinishedFile) {
		return err
	}
	names, err := disk.Private.List(dir)
	for _, name := range names {
		if name != cluster.LockFile && name != "lost+found" && name != unfinishedFile+disk.TempSuffix {
			return fmt.Errorf("%w: %s is neither empty nor a backup; give a new directory", ErrRefused, dir)
		}
	}
	return err
}

// takeStock finds the segments that need not travel. It reads only those that no manifest vouches for.
func (t *taking) takeStock(ctx context.Context) (_ *pb.BackupRequest, err error) {
	request := &pb.BackupRequest{}
	if t.complete, err = readManifest(t.dir, manifestFile); errors.Is(err, disk.ErrDamaged) {
		return nil, fmt.Errorf("%w; back up into a new directory", err)
	} else if err != nil {
		return nil, err
	} else if t.complete != nil {
		request.ClusterId = t.complete.ClusterID
	}
	unfinished, err := readManifest(t.dir, unfinishedFile)
	if err != nil && !errors.Is(err, disk.ErrDamaged) {
		return nil, err
	}
	// A restored cluster has the marks of its origin, but its segments may hold more.
	if unfinished != nil && t.complete == nil {
		request.ClusterId = unfinished.ClusterID
	} else if unfinished != nil && unfinished.ClusterID != request.ClusterId {
		unfinished = nil
	}
	var arrived []file
	var arrivedBytes int64
	for _, f := range slices.Concat(t.complete.files(t.dir), unfinished.files(t.dir)) {
		delete(t.held, f.path)
		if info, err := os.Stat(f.path); err != nil || f.segment == nil {
			continue
		} else if f.Checksum == "" {
			arrived, arrivedBytes = append(arrived, f), arrivedBytes+info.Size()
		} else if info.Size() == f.Bytes {
			t.held[f.path] = *f.segment
		}
	}
	t.progress.Begin("checking what has arrived", arrivedBytes)
	for _, f := range arrived {
		if *f.content, err = f.read(ctx, io.Discard, t.progress); err != nil {
			return nil, err
		} else if f.checkFormat() == nil {
			t.held[f.path] = *f.segment
		}
	}
	marks := map[string][]uint64{}
	for path, s := range t.held {
		name := filepath.Base(filepath.Dir(path))
		marks[name] = append(marks[name], s.Mark)
	}
	for name, marks := range marks {
		request.Held = append(request.Held, &pb.HeldSegments{Group: name, Marks: marks})
	}
	return request, nil
}

// answers leaves out those that only say that the call is alive.
type answers func() (*pb.BackupResponse, error)

func (a answers) next() (*pb.BackupResponse, error) {
	for {
		if answer, err := a(); err != nil || answer.GetPart() != nil {
			return answer, err
		}
	}
}

func (t *taking) receive(ctx context.Context, from answers) (*pb.BackupReport, error) {
	first, err := from.next()
	if err != nil {
		return nil, err
	}
	m, dueBytes, err := t.adopt(first.GetPlan())
	if err == nil {
		err = t.prepare(m, dueBytes)
	}
	if err != nil {
		return nil, err
	}
	t.progress.Begin("copying", dueBytes)
	var copiedFiles int32
	var copiedBytes int64
	for _, f := range m.files(t.dir) {
		if f.Checksum != "" {
			continue
		} else if err := t.receiveFile(ctx, f, from); err != nil {
			return nil, err
		}
		copiedFiles, copiedBytes = copiedFiles+1, copiedBytes+f.Bytes
	}
	_, _ = from.next() // so that the broker sees the call to its end; all is here, however that goes
	if err := m.write(t.dir, manifestFile); err != nil {
		return nil, err
	}
	t.complete = m
	report := m.report(t.dir)
	report.CopiedFiles, report.CopiedBytes = copiedFiles, copiedBytes
	return report, errors.Join(t.sweep(m), os.Remove(filepath.Join(t.dir, unfinishedFile)))
}

// adopt returns the manifest that a plan leads to, with the content of the files that are here.
func (t *taking) adopt(plan *pb.BackupPlan) (_ *manifest, dueBytes int64, _ error) {
	m := &manifest{ClusterID: plan.GetClusterId(), TakenAt: plan.GetTakenAt().AsTime()}
	for position, planned := range plan.GetGroups() {
		g := &group{Index: planned.Index, Checkpoint: planned.Checkpoint}
		for _, offered := range planned.Segments {
			s := segment{ID: commitlog.SegmentID(offered.Id), Mark: offered.Mark}
			if !offered.Held {
				dueBytes += offered.Bytes
			} else if held, ok := t.held[filepath.Join(t.dir, cluster.GroupName(position), s.ID.CopyName())]; ok && held.Mark == s.Mark {
				s = held
			} else {
				return nil, 0, errOutOfTurn
			}
			g.Segments = append(g.Segments, s)
		}
		m.Groups = append(m.Groups, g)
	}
	if err := m.check(); err != nil {
		return nil, 0, fmt.Errorf("the broker's plan: %w", err)
	}
	if t.complete != nil && !m.continues(t.complete) {
		return nil, 0, fmt.Errorf("%w: the cluster has lost data that the backup in %s holds; keep that one, and back up into a new directory", ErrRefused, t.dir)
	}
	return m, dueBytes, nil
}

// continues is false after a cluster has gone back in time, as from a copy of its disks.
func (m *manifest) continues(old *manifest) bool {
	for position, before := range old.Groups {
		if position >= len(m.Groups) || m.Groups[position].Index <= before.Index {
			return false
		}
		marks := map[commitlog.SegmentID]uint64{}
		for _, s := range before.Segments {
			marks[s.ID] = s.Mark
		}
		// What the older checkpoint no longer needed, no later one can.
		if slices.ContainsFunc(m.Groups[position].Segments, func(s segment) bool { return uint64(s.ID) <= before.Index && marks[s.ID] != s.Mark }) {
			return false
		}
	}
	return true
}

func (t *taking) prepare(m *manifest, dueBytes int64) error {
	if err := t.sweep(m); err != nil { // first, so that no stale file passes for one of the plan's
		return err
	} else if err := checkSpace(t.dir, dueBytes); err != nil {
		return err
	}
	err := m.write(t.dir, unfinishedFile)
	for position := 0; err == nil && position < len(m.Groups); position++ {
		err = disk.MakeDir(disk.Private, filepath.Join(t.dir, cluster.GroupName(position)))
	}
	return err
}

// sweep removes the files that neither the complete backup nor m has a checksum for.
func (t *taking) sweep(m *manifest) error {
	wanted := map[string]bool{}
	for _, f := range slices.Concat(t.complete.files(t.dir), m.files(t.dir)) {
		wanted[f.path] = wanted[f.path] || f.Checksum != ""
	}
	for position := range m.Groups {
		dir := filepath.Join(t.dir, cluster.GroupName(position))
		names, err := disk.Private.List(dir)
		if errors.Is(err, os.ErrNotExist) {
			continue
		}
		for _, name := range names {
			if path := filepath.Join(dir, name); err == nil && !wanted[path] && !strings.HasPrefix(name, ".") {
				err = os.Remove(path)
			}
		}
		if err = errors.Join(err, disk.SyncDir(disk.Private, dir)); err != nil {
			return err
		}
	}
	return nil
}

func (t *taking) receiveFile(ctx context.Context, f file, from answers) error {
	if err := checkSpace(t.dir, 0); err != nil { // again, since the plan counts only live records
		return err
	}
	sum := newSummer(ctx, t.progress)
	err := disk.Replace(disk.Private, f.path, func(w io.Writer) error {
		for w = io.MultiWriter(w, sum); ; {
			answer, err := from.next()
			if errors.Is(err, io.EOF) || err == nil && answer.GetChunk() == nil {
				return errOutOfTurn
			} else if err != nil {
				return err
			}
			if _, err = w.Write(answer.GetChunk().Data); err != nil || answer.GetChunk().Last {
				return err
			}
		}
	})
	if err != nil {
		return err
	}
	// The file's own checksums cover the whole way from the cluster's disk to this one.
	if err := f.checkFormat(); err != nil {
		return errors.Join(fmt.Errorf("the copy is not sound: %w", err), os.Remove(f.path))
	}
	*f.content = sum.content()
	return nil
}

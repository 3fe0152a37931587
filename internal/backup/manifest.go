// Package backup owns a backup's directory: it takes one through the native API, restores one
// into a data directory, and verifies either kind. It may import api, cluster and the store below it.
//
//	lock
//	manifest                 the last complete backup; writing it is what completes one
//	unfinished               the plan of a run that has not
//	catalog/, shard-N/       state-INDEX, and a file for each segment
package backup

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/cluster"
	"github.com/plaitmq/plaitmq/internal/commitlog"
	"github.com/plaitmq/plaitmq/internal/disk"
	"github.com/plaitmq/plaitmq/internal/replica"
)

const (
	manifestFile   = "manifest"
	unfinishedFile = "unfinished"

	manifestVersion = 1
)

// ErrRefused marks a directory that is not fit for what was asked. Nothing was changed.
var ErrRefused = cluster.ErrRefused

// Progress follows work that is counted in bytes. A total may be an estimate.
type Progress interface {
	Begin(what string, totalBytes int64)
	Advance(bytes int64)
}

type manifest struct {
	ClusterID string    `json:"cluster_id"`
	TakenAt   time.Time `json:"taken_at"`
	Groups    []*group  `json:"groups"` // as in cluster.Cut
}

type group struct {
	Index      uint64    `json:"index"`
	Checkpoint []byte    `json:"checkpoint"`
	State      content   `json:"state"`
	Segments   []segment `json:"segments"`
}

type segment struct {
	ID   commitlog.SegmentID `json:"id"`
	Mark uint64              `json:"mark,string"`
	content
}

// content is empty for a file that had not arrived when the manifest was written.
type content struct {
	Bytes    int64  `json:"bytes"`
	Checksum string `json:"xxh64"`
}

// file is one of those that a manifest names.
type file struct {
	path    string
	segment *segment // nil for a state
	index   uint64   // of its group's checkpoint
	*content
}

// filesOf has the segments and then the state, as they arrive.
func (m *manifest) filesOf(dir string, position int) (files []file) {
	g, dir := m.Groups[position], filepath.Join(dir, cluster.GroupName(position))
	for i := range g.Segments {
		s := &g.Segments[i]
		files = append(files, file{filepath.Join(dir, s.ID.CopyName()), s, g.Index, &s.content})
	}
	return append(files, file{filepath.Join(dir, fmt.Sprint("state-", g.Index)), nil, g.Index, &g.State})
}

// files is empty for a nil manifest.
func (m *manifest) files(dir string) (files []file) {
	for position := 0; m != nil && position < len(m.Groups); position++ {
		files = append(files, m.filesOf(dir, position)...)
	}
	return files
}

// readManifest returns nil if there is none.
func readManifest(dir, name string) (*manifest, error) {
	path := filepath.Join(dir, name)
	payload, err := disk.ReadStamped(disk.Private, path, manifestVersion)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	m := &manifest{}
	if err = json.Unmarshal(payload, m); err == nil {
		err = m.check()
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return m, nil
}

// check requires exactly the segments that each checkpoint needs.
func (m *manifest) check() error {
	if len(m.Groups) < 2 || len(m.Groups) > 1+cluster.MaxShards || slices.Contains(m.Groups, nil) {
		return fmt.Errorf("%w: it lacks the catalog or the shards", disk.ErrDamaged)
	}
	for position, g := range m.Groups {
		checkpoint, err := replica.ParseRecord(g.Checkpoint)
		if err != nil {
			return err
		}
		if !slices.EqualFunc(checkpoint.Needed, g.Segments, func(id commitlog.SegmentID, s segment) bool { return id == s.ID }) {
			return fmt.Errorf("%w: the segments of %s are not those that its checkpoint needs", disk.ErrDamaged, cluster.GroupName(position))
		}
	}
	return nil
}

func (m *manifest) write(dir, name string) error {
	payload, err := json.Marshal(m)
	if err != nil {
		return err
	}
	return disk.WriteStamped(disk.Private, filepath.Join(dir, name), manifestVersion, payload)
}

// readComplete is for whoever needs a whole backup.
func readComplete(dir string) (*manifest, error) {
	m, err := readManifest(dir, manifestFile)
	switch {
	case m != nil || err != nil:
		return m, err
	case exists(dir, unfinishedFile):
		return nil, fmt.Errorf("%w: the backup in %s is incomplete; run `plaitmq backup` into it again", ErrRefused, dir)
	}
	return nil, fmt.Errorf("%w: %s is no backup, or has lost its %q", ErrRefused, dir, manifestFile)
}

func (m *manifest) report(dir string) *pb.BackupReport {
	report := &pb.BackupReport{Path: dir, Kind: KindBackup, ClusterId: m.ClusterID, TakenAt: timestamppb.New(m.TakenAt), Shards: int32(len(m.Groups) - 1)}
	for _, f := range m.files(dir) {
		report.Files, report.Bytes = report.Files+1, report.Bytes+f.Bytes
	}
	return report
}

// The kinds of directory in a report.
const (
	KindBackup = "backup"
	KindData   = "data directory"
)

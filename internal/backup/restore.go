package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"time"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/cluster"
	"github.com/plaitmq/plaitmq/internal/disk"
	"github.com/plaitmq/plaitmq/internal/replica"
)

var quiet = slog.New(slog.DiscardHandler)

// Restore makes target the data directory of a new cluster of one node, with all that the backup in dir holds.
// For liftLimits, see cluster.Restoration.
func Restore(ctx context.Context, dir, target string, liftLimits bool, progress Progress) (*pb.BackupReport, error) {
	unlock, err := lockBackup(dir, false)
	if err != nil {
		return nil, err
	}
	defer unlock()
	m, err := readComplete(dir)
	if err != nil {
		return nil, err
	}
	for _, f := range m.files(dir) {
		if err := f.checkSize(); err != nil {
			return nil, withVerifyAdvice(err)
		}
	}
	wasThere := exists(target, "")
	restoration, err := cluster.BeginRestore(disk.Private, target, quiet)
	if err != nil {
		return nil, err
	}
	restoration.LiftLimits = liftLimits
	restoration.OldCluster, _ = strconv.ParseUint(m.ClusterID, 16, 64) // without it, identities are new
	report := m.report(dir)
	var clusterID uint64
	if err = checkSpace(target, report.Bytes); err == nil {
		progress.Begin("restoring", report.Bytes)
		err = m.restore(ctx, dir, restoration, progress)
	}
	if err == nil {
		clusterID, err = restoration.Finish()
	}
	if err != nil {
		if err = errors.Join(withVerifyAdvice(err), restoration.Abandon()); !wasThere {
			_ = os.Remove(target) // it is empty, or the error says why not
		}
		return nil, err
	}
	report.Path, report.Kind, report.ClusterId = target, KindData, hex64(clusterID)
	report.CopiedFiles, report.CopiedBytes = report.Files, report.Bytes
	return report, nil
}

func hex64(n uint64) string { return fmt.Sprintf("%016x", n) }

func withVerifyAdvice(err error) error {
	if errors.Is(err, disk.ErrDamaged) {
		return fmt.Errorf("%s\nnothing was restored; `plaitmq verify` lists all damage in the backup", describeDamage(err))
	}
	return err
}

func (m *manifest) restore(ctx context.Context, dir string, into *cluster.Restoration, progress Progress) error {
	for position, g := range m.Groups {
		files := m.filesOf(dir, position)
		segments, state := files[:len(files)-1], files[len(files)-1]
		checkpoint, err := replica.ParseRecord(g.Checkpoint)
		if err == nil {
			err = state.copyChecked(ctx, io.Discard, progress)
		}
		if err != nil {
			return err
		}
		err = into.Add(replica.Imported{
			Record: g.Checkpoint, StatePath: state.path, Term: firstTerm(checkpoint.Term, time.Since(m.TakenAt)),
			AddSegments: func(log string) (err error) {
				for i := 0; err == nil && i < len(segments); i++ {
					err = disk.Replace(disk.Private, filepath.Join(log, filepath.Base(segments[i].path)), func(w io.Writer) error {
						return segments[i].copyChecked(ctx, w, progress)
					})
				}
				return err
			},
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// firstTerm is past any that the old cluster, or an earlier restore, can have reached at one election
// a second. Kafka's clients see a term as a leader epoch of 31 bits, and ignore a lower one than they know.
func firstTerm(atBackup uint64, age time.Duration) uint64 {
	const margin, maxAge = 1000, 10 * 365 * 24 * time.Hour
	return atBackup + margin + uint64(min(max(age, 0), maxAge)/time.Second)
}

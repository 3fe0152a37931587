package broker

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/cluster"
	"github.com/plaitmq/plaitmq/internal/metric"
	"github.com/plaitmq/plaitmq/internal/replica"
)

const (
	// BackupChunkBytes is the most that a BackupSink is given at once.
	BackupChunkBytes = 256 << 10

	defaultBackupRate = 64 << 20
	minBackupRate     = 64 << 10
	maxBackups        = 4 // through one node
)

// Cut is the whole cluster at one instant.
type Cut = cluster.Cut

// BackupRequest says what to leave out of a backup, and how fast to send the rest.
type BackupRequest struct {
	Holds          func(group string, mark uint64) bool
	BytesPerSecond int64 // 0 for the default
}

// BackupSink takes a backup's plan, and then each group's segments and its state. It borrows data.
type BackupSink interface {
	Plan(*Cut) error
	Chunk(data []byte, endsFile bool) error
}

type backupCounts struct {
	running, lastTakenAt     atomic.Int64
	completed, failed, bytes atomic.Uint64
}

// Backup sends everything that was acknowledged before the call, while traffic goes on.
func (s *Session) Backup(ctx context.Context, request BackupRequest, sink BackupSink) error {
	if err := s.mayChange("backup begun", auth.Administer, auth.Cluster); err != nil {
		return err
	}
	counts, limit := &s.b.backups, cmp.Or(request.BytesPerSecond, defaultBackupRate)
	if limit < minBackupRate {
		return fmt.Errorf("%w rate of %d bytes a second: give at least %d", ErrInvalid, limit, minBackupRate)
	}
	defer counts.running.Add(-1)
	if counts.running.Add(1) > maxBackups {
		return fmt.Errorf("%w: %d backups are running through this node, which is the limit", ErrRefused, maxBackups)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer s.OnDenied(func() error { return s.May(auth.Administer, auth.Cluster) }, func(error) { cancel() })()
	began := time.Now()
	cut, err := s.b.cluster.TakeCut(ctx)
	if err == nil {
		defer cut.Close()
		s.logChange("backup begun", "bytes_per_second", limit)
		err = s.b.sendCut(ctx, cut, request, sink, rate.Limit(limit))
	}
	if err != nil {
		counts.failed.Add(1)
		s.b.opts.Logger.Warn("backup not finished", "by", s.principal.Remote, "error", err)
		return err
	}
	counts.completed.Add(1)
	s.logChange("backup sent", "took", time.Since(began).Round(time.Millisecond))
	return nil
}

// ConfirmBackup takes the client's word that a backup is stored. One that was sent may yet have failed there.
func (s *Session) ConfirmBackup(takenAt time.Time) error {
	if err := s.May(auth.Administer, auth.Cluster); err != nil {
		return err
	}
	if takenAt.Unix() <= 0 || takenAt.After(s.b.cluster.Now().Add(time.Minute)) {
		return fmt.Errorf("%w instant of a backup: give the one in its plan", ErrInvalid)
	}
	s.b.backups.lastTakenAt.Store(takenAt.Unix())
	return nil
}

func (b *Broker) sendCut(ctx context.Context, cut *Cut, request BackupRequest, to BackupSink, limit rate.Limit) error {
	if err := to.Plan(cut); err != nil {
		return err
	}
	out := cluster.NewPacedWriter(ctx, rate.NewLimiter(limit, BackupChunkBytes), func(chunk []byte) error {
		err := to.Chunk(chunk, false)
		if err == nil {
			b.backups.bytes.Add(uint64(len(chunk)))
		}
		return err
	})
	for position, group := range cut.Groups {
		var files []string
		for _, segment := range group.Segments {
			if !request.Holds(group.Name, segment.Mark) {
				files = append(files, segment.ID.CopyName())
			}
		}
		for _, file := range append(files, replica.StateFile) {
			err := cut.Copy(ctx, position, file, out)
			if err == nil {
				err = out.Flush()
			}
			if err == nil {
				err = to.Chunk(nil, true)
			}
			if err != nil {
				return err
			}
		}
		cut.Release(position)
	}
	return nil
}

// BackupCollectors returns the metrics of backups.
func (b *Broker) BackupCollectors() []prometheus.Collector {
	return []prometheus.Collector{
		metric.Gauge("plaitmq_backups_running", "Backups that this node is sending. Until they end, the cluster may free no file unless a disk is full.", b.backups.running.Load),
		metric.Counter("plaitmq_backups_sent_total", "Backups that this node sent to their end.", b.backups.completed.Load),
		metric.Counter("plaitmq_backups_failed_total", "Backups that failed, or that their client gave up.", b.backups.failed.Load),
		metric.Counter("plaitmq_backup_bytes_total", "Bytes sent for backups.", b.backups.bytes.Load),
		metric.Gauge("plaitmq_backup_last_timestamp_seconds", "The instant that the last backup through this node holds, once its client has stored it, or 0 if there was none since the node started.", b.backups.lastTakenAt.Load),
	}
}

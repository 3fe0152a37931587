package cluster

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/disk"
	"github.com/plaitmq/plaitmq/internal/replica"
)

var errHalfRestored = errors.New("a restore into it did not finish; run `plaitmq restore` again")

// Restoration makes a Cut into the data directory of a new cluster's only node. No node
// accepts the directory until Finish.
type Restoration struct {
	// LiftLimits turns off the ages and sizes that topics have of their own.
	LiftLimits bool
	// OldCluster is the id of the one that was backed up. Messages keep their identities by it.
	OldCluster uint64

	directory *directory
	lock      io.Closer
	groups    int
}

// BeginRestore takes a directory that is empty, or that holds only a restore that was cut short.
func BeginRestore(fs vfs.FS, dir string, logger *slog.Logger) (*Restoration, error) {
	if err := checkVacant(fs, dir); err != nil { // before the lock, which would leave a file
		return nil, err
	}
	lock, err := lockDirectory(fs, dir)
	if err != nil {
		return nil, err
	}
	r := &Restoration{directory: &directory{fs: fs, path: dir, logger: logger, nodeID: newID()}, lock: lock}
	r.directory.identity.Store(&identity{NodeID: r.directory.nodeID, Restoring: true})
	if err = checkVacant(fs, dir); err == nil {
		err = errors.Join(r.directory.change(func(*identity) {}), r.removeReplicas())
	}
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return r, nil
}

func checkVacant(fs vfs.FS, dir string) error {
	names, err := fs.List(dir)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	self, err := readIdentity(fs, dir)
	if err == nil && self.Restoring {
		return nil
	}
	for _, name := range names {
		if name != lockFile && name != "lost+found" && name != disk.BallastDir && name != identityFile+disk.TempSuffix {
			return fmt.Errorf("%w: %s is not empty; restore into a new directory", ErrRefused, dir)
		}
	}
	return nil
}

func (r *Restoration) removeReplicas() error {
	d := r.directory
	for group := catalogGroup; group < MaxShards; group++ {
		if err := d.fs.RemoveAll(d.replicaPath(group)); err != nil {
			return err
		}
	}
	return disk.SyncDir(d.fs, d.path)
}

// Add makes the next of the cut's groups. It fills in from.NodeID and from.Edit.
func (r *Restoration) Add(from replica.Imported) error {
	d, group := r.directory, groupAt(r.groups)
	if from.NodeID = d.nodeID; group == catalogGroup {
		from.Edit = catalog.Refound(d.nodeID, r.OldCluster, r.LiftLimits)
	}
	r.groups++
	return replica.Import(d.fs, d.replicaPath(group), from, d.logger)
}

// Finish returns the new cluster's id. If it fails, call Abandon.
func (r *Restoration) Finish() (clusterID uint64, _ error) {
	err := r.directory.change(func(self *identity) {
		self.ClusterID, self.Founding, self.Restoring = newID(), 1, false
		for position := range r.groups {
			self.Replicas[groupAt(position)] = true
		}
	})
	if err == nil {
		_ = r.lock.Close() // nothing was written through it
	}
	return r.directory.read().ClusterID, err
}

// Abandon leaves the directory as empty as it was.
func (r *Restoration) Abandon() error {
	d := r.directory
	err := errors.Join(r.removeReplicas(), d.fs.RemoveAll(d.fs.PathJoin(d.path, disk.BallastDir))) // from a node that refused to start here
	for _, name := range []string{identityFile, lockFile} {
		if err == nil {
			err = d.fs.Remove(d.fs.PathJoin(d.path, name))
		}
	}
	return errors.Join(err, r.lock.Close())
}

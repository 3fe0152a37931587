package cluster

import (
	"cmp"

	"github.com/plaitmq/plaitmq/internal/journal"
)

const (
	historyDir          = "history"
	defaultHistoryBytes = 256 << 20
	minHistoryBytes     = 1 << 20
)

// openJournal comes before the replicas, whose replay brings back what a crash kept from being written.
func (c *Cluster) openJournal() (err error) {
	bytes := cmp.Or(c.opts.HistoryBytes, defaultHistoryBytes)
	if total := c.Space().TotalBytes; total > 0 {
		bytes = min(bytes, max(total/100, minHistoryBytes))
	}
	c.journal, err = journal.Open(journal.Options{
		FS: c.opts.FS, Dir: c.opts.FS.PathJoin(c.opts.Dir, historyDir), Logger: c.opts.Logger, MaxBytes: bytes, Now: c.Now,
		HasRoom: func() bool { return !c.Space().Starved() },
	})
	return err
}

// Journal is this node's history.
func (c *Cluster) Journal() *journal.Journal { return c.journal }

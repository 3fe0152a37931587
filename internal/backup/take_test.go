package backup

import (
	"errors"
	"path/filepath"
	"testing"

	"github.com/plaitmq/plaitmq/internal/disk"

	"github.com/cockroachdb/pebble/v2/vfs"
)

type nearlyFull struct{ vfs.FS }

func (nearlyFull) GetDiskUsage(string) (vfs.DiskUsage, error) {
	return vfs.DiskUsage{AvailBytes: spareBytes - 1}, nil
}

func TestABackupThatOutgrowsItsPlanStopsShortOfFillingTheVolume(t *testing.T) {
	defer func(fs vfs.FS) { disk.Private = fs }(disk.Private)
	disk.Private = nearlyFull{disk.Private}
	run := &taking{dir: t.TempDir()}
	if err := run.receiveFile(t.Context(), file{path: filepath.Join(run.dir, "next")}, nil); !errors.Is(err, ErrRefused) {
		t.Fatal(err)
	}
}

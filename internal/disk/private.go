package disk

import (
	"errors"
	"os"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Private makes files and directories that only their owner can read, whatever the umask.
var Private vfs.FS = privateFS{vfs.Default}

type privateFS struct{ vfs.FS }

func (fs privateFS) Create(path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if err := os.Remove(path); err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	made, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	} else if err = made.Close(); err != nil {
		return nil, err
	}
	return fs.OpenReadWrite(path, category)
}

func (fs privateFS) MkdirAll(dir string, _ os.FileMode) error {
	return fs.FS.MkdirAll(dir, DirMode)
}

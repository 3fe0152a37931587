package disk

import "github.com/cockroachdb/pebble/v2/vfs"

// Memory is a file system on the heap. It reports a size, and so a Volume on it fills as a disk does.
type Memory struct {
	*vfs.MemFS
	totalBytes uint64
}

// NewMemory returns an empty one, which takes memory only as it is written.
func NewMemory(totalBytes int64) *Memory { return &Memory{vfs.NewMem(), uint64(totalBytes)} }

// GetDiskUsage implements vfs.FS.
func (m *Memory) GetDiskUsage(string) (vfs.DiskUsage, error) {
	used := min(m.bytesUnder("/"), m.totalBytes)
	return vfs.DiskUsage{TotalBytes: m.totalBytes, UsedBytes: used, AvailBytes: m.totalBytes - used}, nil
}

// bytesUnder passes over what is removed while it counts.
func (m *Memory) bytesUnder(dir string) (bytes uint64) {
	names, _ := m.List(dir)
	for _, name := range names {
		path := m.PathJoin(dir, name)
		if info, err := m.Stat(path); err == nil && info.IsDir() {
			bytes += m.bytesUnder(path)
		} else if err == nil {
			bytes += uint64(info.Size())
		}
	}
	return bytes
}

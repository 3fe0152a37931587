package embedded

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/plaitmq/plaitmq/internal/config"
	"github.com/plaitmq/plaitmq/internal/disk"
)

const (
	// DefaultMemoryBytes is what a broker in memory stores at most, unless Options says otherwise.
	DefaultMemoryBytes = 256 << 20
	// The reserve, a fifth of this, must have room for the largest message.
	leastMemoryBytes = 32 << 20
)

// Options configure a broker. The zero value is one in memory, on free ports of 127.0.0.1.
type Options struct {
	// Dir is the data directory, which is made if need be. If it is empty the data is in memory, and ends with Close.
	Dir string
	// MemoryBytes bounds the data of a broker in memory. From four fifths of it on, sends are refused
	// as on a full disk. It is at least 32 MiB; 0 is DefaultMemoryBytes.
	MemoryBytes int64
	// Settings are the flags of `plaitmq serve` without their dashes, as in {"kafka-port": "9092", "retention": "1h"}.
	// Neither the environment nor a config file is read.
	Settings map[string]string
	// AdminPassword, unless empty, makes the broker require a login, and is the first password of user admin.
	AdminPassword string
	// Logger is slog.Default() if it is nil.
	Logger *slog.Logger
}

// fieldOf names the settings that Options has a field for.
var fieldOf = map[string]string{"data": "Dir", "log-level": "Logger", "log-format": "Logger"}

func (o Options) memoryBytes() int64 { return cmp.Or(o.MemoryBytes, DefaultMemoryBytes) }

func (o Options) settings() (config.Settings, error) {
	if err := o.check(); err != nil {
		return config.Settings{}, fmt.Errorf("embedded.Options: %w", err)
	}
	flags := map[string]string{"data": o.Dir}
	for _, setting := range new(config.Settings).Table() {
		if strings.HasSuffix(setting.Name, "-port") {
			flags[setting.Name] = "0"
		}
	}
	if o.Dir == "" {
		flags["data"] = "/memory"
		flags["flush"] = "async" // a sync protects nothing here, and each pads the log by up to 4 KiB
		// Space comes back a file at a time.
		flags["segment-size"] = strconv.FormatInt(min(o.memoryBytes()/32, config.Default().SegmentBytes), 10)
	}
	if o.AdminPassword != "" {
		flags["auth"] = config.AuthOn
	}
	maps.Copy(flags, o.Settings)
	settings, err := config.Load(config.Sources{Flags: flags})
	if err != nil {
		return settings, fmt.Errorf("embedded.Options: %w", err)
	}
	if settings.AdminPassword = config.Secret(o.AdminPassword); o.Dir == "" && settings.RequiresLogin() && o.AdminPassword+settings.AdminPasswordFile == "" {
		return settings, errors.New("embedded.Options: a broker in memory that requires a login needs an AdminPassword")
	}
	return settings, nil
}

func (o Options) check() error {
	for name := range o.Settings {
		if field := fieldOf[name]; field != "" {
			return fmt.Errorf("the setting %q does not apply; use the field %s", name, field)
		}
	}
	switch {
	case o.Dir != "" && o.MemoryBytes != 0:
		return errors.New("MemoryBytes is for a broker without a Dir; give one or the other")
	case o.memoryBytes() < leastMemoryBytes:
		return fmt.Errorf("MemoryBytes is %d; use at least %d MiB", o.MemoryBytes, leastMemoryBytes>>20)
	}
	return nil
}

// realPath makes a directory and gives it one name, as within a process its lock goes by name.
func realPath(dir string) (string, error) {
	dir, err := filepath.Abs(dir)
	if err == nil {
		err = disk.MakeDir(vfs.Default, dir)
	}
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(dir)
}

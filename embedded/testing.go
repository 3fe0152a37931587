package embedded

import (
	"context"
	"io"
	"log/slog"
)

// TB is what StartTest needs of a *testing.T or *testing.B. It keeps package testing out of programs.
type TB interface {
	Helper()
	Context() context.Context
	Output() io.Writer
	Cleanup(func())
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
}

// StartTest starts a broker in memory, which is closed when the test ends.
func StartTest(t TB) *Broker {
	t.Helper()
	return StartTestWith(t, Options{})
}

// StartTestWith is StartTest with options. Without a Logger, warnings and errors go to the test's output.
func StartTestWith(t TB, options Options) *Broker {
	t.Helper()
	if options.Logger == nil {
		options.Logger = slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	}
	b, err := Start(t.Context(), options)
	if err != nil {
		t.Fatalf("start a broker: %v", err)
	}
	t.Cleanup(func() {
		if err := b.Close(); err != nil {
			t.Errorf("close the broker: %v", err)
		}
	})
	return b
}

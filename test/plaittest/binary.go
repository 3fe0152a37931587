// Package plaittest runs the real plaitmq binary for tests: it builds it once, and
// starts, stops, kills and restarts nodes on loopback. Of this module it imports
// only the native API, so a test sees a node as its users do.
//
// With PLAITTEST_RACE=1 the binary is built with the race detector, and a race
// fails the test that started it.
package plaittest

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

var buildDir string

// Main is the body of a TestMain whose tests use this package. It calls cleanups after them.
func Main(m *testing.M, cleanups ...func() error) {
	// These tests mostly wait for other processes, so the number of cores is too low a default.
	err := flag.Set("test.parallel", "8")
	if err == nil {
		buildDir, err = os.MkdirTemp("", "plaittest")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	code := m.Run()
	_ = os.RemoveAll(buildDir)
	for _, cleanup := range cleanups {
		_ = cleanup()
	}
	os.Exit(code)
}

// Binary returns the path of plaitmq, built from the working tree.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := build()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

var build = sync.OnceValues(func() (string, error) {
	if buildDir == "" {
		return "", errors.New("call plaittest.Main from TestMain")
	}
	goMod, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("go env GOMOD: %w", err)
	}
	root := filepath.Dir(strings.TrimSpace(string(goMod)))
	if err := dependOnSources(root); err != nil {
		return "", err
	}
	path := filepath.Join(buildDir, "plaitmq")
	race := fmt.Sprintf("-race=%t", os.Getenv("PLAITTEST_RACE") == "1")
	command := exec.Command("go", "build", race, "-o", path, "./cmd/plaitmq")
	command.Dir = root
	if output, err := command.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building plaitmq: %w\n%s", err, output)
	}
	return path, nil
})

// dependOnSources keeps go test from reusing a cached pass after the broker has
// changed. It notes which files a test process looks at, but not its children.
func dependOnSources(root string) error {
	for _, name := range []string{"go.mod", "api", "client", "cmd", "internal"} {
		err := filepath.WalkDir(filepath.Join(root, name), func(_ string, _ fs.DirEntry, err error) error { return err })
		if err != nil {
			return err
		}
	}
	return nil
}

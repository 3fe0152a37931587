package secure

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	mathrand "math/rand/v2"
	"net"
	"os"
	"syscall"
	"testing"
	"time"
)

func randomBytes(n int) []byte {
	data := make([]byte, n)
	must(rand.Read(data))
	return data
}

func TestWritesGoOnAfterTheirDeadline(t *testing.T) {
	t.Parallel()
	client, server := newRig(t, Options{}).listen().pair()
	ok(t, server.socket.SetWriteBuffer(64<<10))
	sent := randomBytes(8 << 20)
	var pieces net.Buffers
	for rest := sent; len(rest) > 0; {
		size := min(len(rest), mathrand.N(1<<mathrand.N(19)))
		pieces, rest = append(pieces, rest[:size]), rest[size:]
	}
	got, written, timeouts := make([]byte, len(sent)), int64(0), 0
	for read := int64(0); len(pieces) > 0; {
		ok(t, server.SetWriteDeadline(time.Now().Add(2*time.Millisecond)))
		n, err := server.WriteBuffers(&pieces)
		if written += n; errors.Is(err, os.ErrDeadlineExceeded) {
			timeouts++
		} else {
			ok(t, err)
		}
		// All that was reported has left, but for a record that is not whole yet.
		upTo := max(written-16<<10, read)
		if len(pieces) == 0 {
			upTo = written
		}
		read += int64(must(io.ReadFull(client, got[read:upTo])))
	}
	if timeouts == 0 || !bytes.Equal(got, sent) {
		t.Errorf("after %d timeouts, the same bytes: %t", timeouts, bytes.Equal(got, sent))
	}
}

func TestNothingWaitsForAClientThatDoesNotRead(t *testing.T) {
	t.Parallel()
	_, server := newRig(t, Options{}).listen().pair()
	data := make([]byte, 32<<20)
	var n int
	var err error
	ok(t, server.Raw().Write(func(fd uintptr) bool {
		n, err = server.WriteNow(int(fd), data)
		return true
	}))
	if n == 0 || n == len(data) || !errors.Is(err, syscall.EAGAIN) {
		t.Fatalf("wrote %d, %v", n, err)
	}
	blocked := make(chan error)
	go func() {
		_, err := server.Write(data[n:])
		blocked <- err
	}()
	ok(t, server.Close())
	if err := <-blocked; err == nil {
		t.Error("the write succeeded")
	}
}

func TestAReadTakesEveryRecordThatHasCome(t *testing.T) {
	t.Parallel()
	client, server := newRig(t, Options{}).listen().pair()
	into := make([]byte, 1<<10)
	ok(t, server.SetReadDeadline(time.Unix(1, 0)))
	if _, err := server.Read(into); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("got %v", err)
	}
	ok(t, server.SetReadDeadline(time.Now().Add(patience)))
	for _, word := range []string{"one ", "two ", "three"} {
		must(io.WriteString(client, word))
	}
	if got := string(into[:must(server.Read(into))]); got != "one two three" {
		t.Errorf("read %q", got)
	}
	ok(t, client.CloseWrite())
	if n, err := server.Read(into); n != 0 || !errors.Is(err, io.EOF) {
		t.Errorf("at the end: %d, %v", n, err)
	}
	must(io.WriteString(server, "last"))
	ok(t, server.CloseWrite())
	if got := string(must(io.ReadAll(client))); got != "last" {
		t.Errorf("the client read %q", got)
	}
}

func TestAForgedRecordEndsTheConnection(t *testing.T) {
	t.Parallel()
	client, server := newRig(t, Options{}).listen().pair()
	must(client.NetConn().Write(append([]byte{23, 3, 3, 0, 32}, make([]byte, 32)...)))
	if n, err := server.Read(make([]byte, 64)); n != 0 || err == nil || errors.Is(err, io.EOF) {
		t.Errorf("read %d, %v", n, err)
	}
}

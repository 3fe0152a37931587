package socket

import (
	"fmt"
	"net"
	"syscall"

	"github.com/plaitmq/plaitmq/internal/secure"
)

// Conn is a client's connection, with TLS or without, for an Input and an Output.
type Conn struct {
	stream
	raw syscall.RawConn
	// These are the system calls, or stand in for them.
	read, write func(fd int, data []byte) (int, error)
}

type stream interface {
	net.Conn
	CloseWrite() error
	SetLinger(seconds int) error
}

// NewConn takes what a listener of TCP or of package secure accepted.
func NewConn(client net.Conn) (*Conn, error) {
	switch client := client.(type) {
	case *net.TCPConn:
		raw, err := client.SyscallConn()
		return &Conn{client, raw, syscall.Read, syscall.Write}, err
	case *secure.Conn:
		return &Conn{client, client.Raw(), client.ReadNow, client.WriteNow}, nil
	}
	return nil, fmt.Errorf("a %T is not a TCP connection", client)
}

// IsTLS reports whether a client came with TLS.
func IsTLS(client net.Conn) bool {
	_, secured := client.(*secure.Conn)
	return secured
}

// WriteBuffers is pieces.WriteTo(client), with as few system calls under TLS as without.
func WriteBuffers(client net.Conn, pieces *net.Buffers) (int64, error) {
	if secured, ok := client.(*secure.Conn); ok {
		return secured.WriteBuffers(pieces)
	}
	return pieces.WriteTo(client)
}

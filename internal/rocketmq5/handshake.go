package rocketmq5

import (
	"crypto/tls"
	"io"
	"net"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
)

const (
	securityNone, securityTLS = "none", "tls"
	// tlsHandshake is the first byte of TLS. Plain HTTP/2 starts with a P.
	tlsHandshake = 0x16
)

// handshaker tells TLS from plaintext, and makes each connection a conn.
type handshaker struct {
	credentials.TransportCredentials // for all that a server does not call

	server *Server
	tls    *tls.Config
}

func newHandshaker(s *Server) *handshaker {
	return &handshaker{insecure.NewCredentials(), s, &tls.Config{
		Certificates: []tls.Certificate{s.options.Certificate}, NextProtos: []string{"h2"}, MinVersion: tls.VersionTLS12,
	}}
}

// ServerHandshake runs under gRPC's deadline. The conn is also the AuthInfo, by which calls find it.
func (h *handshaker) ServerHandshake(socket net.Conn) (net.Conn, credentials.AuthInfo, error) {
	c, err := h.server.admit(socket)
	if err != nil {
		return nil, nil, err
	}
	if err := h.secure(c); err != nil {
		_ = c.Close() // the handshake's error says more
		return nil, nil, err
	}
	return c, c, nil
}

func (h *handshaker) secure(c *conn) error {
	first := make([]byte, 1)
	if _, err := io.ReadFull(c.socket, first); err != nil {
		return err
	}
	c.Conn = &rewound{c.socket, first}
	if first[0] != tlsHandshake {
		c.count(securityNone)
		return nil
	}
	secured := tls.Server(c.Conn, h.tls)
	if err := secured.Handshake(); err != nil {
		h.server.noteDropped(c.remote, err)
		return err
	}
	c.Conn = secured
	c.count(securityTLS)
	return nil
}

// rewound is a socket whose first bytes have been looked at.
type rewound struct {
	net.Conn
	unread []byte
}

func (r *rewound) Read(into []byte) (int, error) {
	if len(r.unread) == 0 {
		return r.Conn.Read(into)
	}
	n := copy(into, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

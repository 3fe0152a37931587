package rocketmq5

import (
	"net"

	"google.golang.org/grpc/credentials"

	"github.com/plaitmq/plaitmq/internal/socket"
)

const securityNone, securityTLS = "none", "tls"

// admitter makes each connection a conn.
type admitter struct {
	credentials.TransportCredentials // for all that a server does not call

	server *Server
}

// ServerHandshake returns the conn also as the AuthInfo, by which calls find it.
func (a admitter) ServerHandshake(client net.Conn) (net.Conn, credentials.AuthInfo, error) {
	c, err := a.server.admit(client)
	if err != nil {
		return nil, nil, err
	}
	if socket.IsTLS(client) {
		c.count(securityTLS)
	} else {
		c.count(securityNone)
	}
	return c, c, nil
}

package access

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"strings"
	"time"

	"github.com/plaitmq/plaitmq/internal/rocketmq/remoting"
	"github.com/plaitmq/plaitmq/internal/rocketmq/remoting/remotingtest"
	"github.com/plaitmq/plaitmq/test/plaittest"
)

// remotingClient is one user's connection. It answers every request of the broker's with success.
type remotingClient struct {
	scene   *scene
	as      user
	conn    net.Conn
	replies chan *remoting.Frame
}

func (s *scene) dialRemoting(address string, as user) *remotingClient {
	s.t.Helper()
	conn, err := net.Dial("tcp", address)
	s.check(err)
	s.t.Cleanup(func() { conn.Close() })
	s.check(conn.SetDeadline(time.Now().Add(plaittest.Patience)))
	c := &remotingClient{s, as, conn, make(chan *remoting.Frame, 1)}
	go c.read()
	return c
}

func (c *remotingClient) read() {
	defer close(c.replies)
	for reader := bufio.NewReader(c.conn); ; {
		prefix, err := reader.Peek(remoting.PrefixBytes)
		if err != nil {
			return
		}
		_, size, _ := remoting.Sizes(prefix) // Decode fails too
		data, f := make([]byte, size), new(remoting.Frame)
		if _, err := io.ReadFull(reader, data); err != nil || f.Decode(data) != nil {
			return
		} else if f.Flag&remoting.FlagResponse != 0 {
			c.replies <- f
		} else if f.Flag&remoting.FlagOneWay == 0 {
			answer := remoting.Header{Opaque: f.Opaque, Flag: remoting.FlagResponse}
			_, _ = c.conn.Write(remotingtest.Encode(answer, nil, []byte("{}"))) // the next read fails too
		}
	}
}

// fill expands a text, and puts the scene's notes for their names in angle brackets.
func (s *scene) fill(text string) string {
	for name, note := range s.notes {
		text = strings.ReplaceAll(text, "<"+name+">", note)
	}
	return s.expand(text)
}

// ask takes fields as "name=value name=value", and fills them and the body.
func (c *remotingClient) ask(code int32, fields, body string) (*remoting.Frame, error) {
	named, content := remotingtest.Fields{}, []byte(c.scene.fill(body))
	for field := range strings.FieldsSeq(fields) {
		name, value, _ := strings.Cut(field, "=")
		named[name] = c.scene.fill(value)
	}
	const version, denied = 479, 16
	named = remotingtest.Sign(named, content, c.as.name, c.as.password)
	if _, err := c.conn.Write(remotingtest.Encode(remoting.Header{Code: code, Version: version}, named, content)); err != nil {
		return nil, err
	}
	switch reply := <-c.replies; {
	case reply == nil:
		return nil, io.ErrUnexpectedEOF
	case reply.Code == denied && strings.HasPrefix(string(reply.Remark), "login failed"):
		return nil, fmt.Errorf("%w: %s", errNoLogin, reply.Remark)
	case reply.Code == denied:
		return nil, fmt.Errorf("%w: %s", errDenied, reply.Remark)
	case reply.Code != 0:
		return nil, fmt.Errorf("code %d: %s", reply.Code, reply.Remark)
	default:
		return reply, nil
	}
}

func (c *remotingClient) must(code int32, fields, body string) *remoting.Frame {
	c.scene.t.Helper()
	reply, err := c.ask(code, fields, body)
	c.scene.check(err)
	return reply
}

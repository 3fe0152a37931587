package amqp

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/plaitmq/plaitmq/internal/amqp/wire"
	format "github.com/plaitmq/plaitmq/internal/format/amqp"
)

// oldProtocol is how some clients of 0-9-1 still begin.
const oldProtocol = "AMQP\x01\x01\x00\x09"

func (s *Server) properties() format.RawTable {
	var capabilities format.Table
	for _, name := range []string{
		"publisher_confirms", "exchange_exchange_bindings", "basic.nack", "consumer_cancel_notify", "connection.blocked",
		"consumer_priorities", "authentication_failure_close", "per_consumer_qos", "direct_reply_to",
	} {
		capabilities.Set(name, true)
	}
	// Clients choose by product and version. Celery, for one, decides from them what prefetch means.
	return format.Table{
		{Name: "product", Value: "RabbitMQ"}, {Name: "version", Value: "4.2.0"},
		{Name: "platform", Value: "plaitmq " + s.options.Version}, {Name: "cluster_name", Value: "plaitmq"},
		{Name: "capabilities", Value: capabilities},
	}.Encode()
}

// greet reads the protocol header, and begins the handshake.
func (c *conn) greet() error {
	for len(c.in.Data) < len(wire.Protocol) {
		if err := c.read(); err != nil {
			return err
		}
	}
	header := string(c.in.Data[:len(wire.Protocol)])
	if header != wire.Protocol && header != oldProtocol {
		c.out.Write([]byte(wire.Protocol))
		if c.socket.CloseWrite() == nil && c.socket.SetReadDeadline(time.Now().Add(c.server.limits.farewell)) == nil {
			_, _ = io.Copy(io.Discard, c.socket) // any outcome ends the wait
		}
		c.abort(fmt.Errorf("the client began with %q; it may be using TLS, AMQP 1.0 or another protocol", header))
		return os.ErrClosed
	}
	c.ahead, c.expected = c.in.Data[len(header):], wire.ConnectionStartOK
	c.keepAhead()
	c.reply(0, wire.ConnectionStart, uint8(0), uint8(9), c.server.properties(), c.server.mechanisms(), []byte("en_US"))
	return nil
}

// handleMethod takes those of channel 0.
func (c *conn) handleMethod(method wire.Method, f wire.Fields) error {
	switch {
	case method == wire.ConnectionClose:
		return c.goodbye(&f)
	case method == wire.ConnectionUpdateSecret && c.expected == 0:
		return c.updateSecret(&f)
	case method != c.expected:
		return raise(channelError, "unexpected %s on channel 0", method)
	case method == wire.ConnectionStartOK:
		return c.logIn(&f)
	case method == wire.ConnectionTuneOK:
		return c.tune(&f)
	}
	return c.open(&f)
}

func (c *conn) tune(f *wire.Fields) error {
	channels, frameBytes, heartbeat := f.Short(), f.Long(), f.Short()
	if err := checkFields(f); err != nil {
		return err
	} else if frameBytes < minFrameBytes || frameBytes > maxFrameBytes {
		return raise(notAllowed, "negotiated frame_max = %d is not from %d to %d", frameBytes, minFrameBytes, maxFrameBytes)
	} else if channels == 0 || channels > maxChannels {
		return raise(notAllowed, "negotiated channel_max = %d is not from 1 to %d", channels, maxChannels)
	}
	c.channelLimit, c.frameBytes, c.expected = int(channels), int(frameBytes), wire.ConnectionOpen
	c.pulse.heartbeat = time.Duration(heartbeat) * time.Second
	return nil
}

func (c *conn) open(f *wire.Fields) error {
	name, _, _ := f.Text(), f.ShortBytes(), f.Bits()
	if err := checkFields(f); err != nil {
		return err
	} else if err := c.enter(name); err != nil {
		return err
	}
	c.expected, c.deadline = 0, time.Time{}
	c.startPulse()
	c.reply(0, wire.ConnectionOpenOK, "")
	return nil
}

func (c *conn) goodbye(f *wire.Fields) error {
	if err := checkClose(f); err != nil {
		return err
	} else if err := c.awaitPublishes(); err != nil {
		return err
	} else if c.blockage.on {
		return errHold
	}
	return errGoodbye
}

func checkClose(f *wire.Fields) error {
	_, _, _ = f.Short(), f.ShortBytes(), f.Long()
	return checkFields(f)
}

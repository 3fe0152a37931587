package amqp

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"

	"github.com/plaitmq/plaitmq/internal/amqp/wire"
	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	format "github.com/plaitmq/plaitmq/internal/format/amqp"
)

const (
	guest        = "guest"
	refusedLogin = "Login was refused using authentication mechanism %s. "
)

var errCrowdedOut = errors.New("it has not logged in, and newer connections need its place")

func (s *Server) mechanisms() []byte {
	if s.options.Broker.RequiresLogin() {
		return []byte("PLAIN AMQPLAIN")
	}
	return []byte("PLAIN AMQPLAIN ANONYMOUS")
}

func (c *conn) logIn(f *wire.Fields) error {
	properties, mechanism, response, _ := f.Table(), f.Text(), f.LongBytes(), f.ShortBytes()
	if err := checkFields(f); err != nil {
		return err
	}
	capabilities, _ := properties.Lookup("capabilities")
	table, _ := capabilities.Decode().(format.Table)
	has := func(name string) bool { value, _ := table.Get(name); return value == true }
	who, err := c.identify(mechanism, response)
	if err != nil {
		if !has("authentication_failure_close") {
			c.abort(err) // it expects no reason
		}
		return err
	}
	if c.leaveLobby != nil {
		c.leaveLobby()
	}
	c.hearsCancels, c.hearsBlocked = has("consumer_cancel_notify"), has("connection.blocked")
	c.who, c.name, c.expected = who, shortText(cmp.Or(textIn(properties, "connection_name"), who.User)), wire.ConnectionTuneOK
	c.reply(0, wire.ConnectionTune, uint16(maxChannels), uint32(maxFrameBytes), uint16(heartbeatSeconds))
	return nil
}

func textIn(table format.RawTable, name string) string {
	value, _ := table.Lookup(name)
	text, _ := value.Text()
	return string(text)
}

// identify also knows guest, as a new RabbitMQ does, on a broker that requires no login.
func (c *conn) identify(mechanism string, response []byte) (auth.Principal, error) {
	var user, password string
	options := &c.server.options
	switch {
	case mechanism == "PLAIN":
		if parts := bytes.SplitN(response, []byte{0}, 4); len(parts) == 3 {
			user, password = string(parts[1]), string(parts[2])
		}
	case mechanism == "AMQPLAIN":
		user, password = textIn(response, "LOGIN"), textIn(response, "PASSWORD")
	case mechanism == "ANONYMOUS" && !options.Broker.RequiresLogin():
		user, password = guest, guest
	default:
		return auth.Principal{}, raise(commandInvalid, "unknown authentication mechanism '%s'", mechanism)
	}
	open := !options.Broker.RequiresLogin()
	if open && (user == guest && password == guest || options.AnyLogin && user != "" && len(user) <= format.MaxShortBytes) {
		return auth.Principal{User: user, Remote: c.remote}, nil
	}
	who, err := options.Broker.LoginWithSecret(c.ctx, c.remote, user, password)
	if errors.Is(err, broker.ErrLogin) && open {
		err = raise(accessRefused, refusedLogin+"Log in as guest with the password guest, or as one of `plaitmq user list`", mechanism)
	} else if errors.Is(err, broker.ErrLogin) {
		err = raise(accessRefused, refusedLogin+"%v", mechanism, err)
	}
	return who, err
}

// enter connects to a virtual host, for as long as the login and some grant there last.
func (c *conn) enter(name string) error {
	ctx, cancel := c.request()
	defer cancel()
	vhost, err := c.server.options.Exchanges.Connect(ctx, name, c.who)
	if denied, is := errors.AsType[*broker.DeniedError](err); is {
		return raise(notAllowed, "access to vhost '%s' refused for user '%s'%s", name, c.who.User, remedyOf(denied))
	} else if err != nil {
		return err
	}
	c.vhostName, c.vhost, c.publisher, c.session = name, vhost, vhost.NewPublisher(c.name), vhost.Session()
	c.stopWatching = c.session.OnDenied(vhost.MayStay, func(why error) {
		c.interrupt(&exception{code: connectionForced, text: fmt.Sprintf("broker forced connection closure with reason '%v'", why)})
	})
	return nil
}

// updateSecret lets a connection outlast the token that it has logged in with.
func (c *conn) updateSecret(f *wire.Fields) error {
	secret, _ := f.LongBytes(), f.ShortBytes()
	if err := checkFields(f); err != nil {
		return err
	} else if err := c.session.Renew(c.ctx, string(secret)); errors.Is(err, broker.ErrLogin) || errors.Is(err, broker.ErrDenied) {
		return raise(notAllowed, "New secret was refused: %v", err)
	} else if err != nil {
		return err
	}
	c.reply(0, wire.ConnectionUpdateSecretOK)
	return nil
}

// refusalOf has RabbitMQ's words, which people search for.
func refusalOf(denied *broker.DeniedError) string {
	on, permission := denied.Resource, "configure"
	switch {
	case denied.NoLogin:
		return denied.Error()
	case denied.Action&auth.Read != 0:
		permission = "read"
	case denied.Action&auth.Write != 0:
		permission = "write"
	}
	return fmt.Sprintf("%s access to %s '%s' in vhost '%s' refused for user '%s'%s", permission, on.Kind, on.Name, on.VirtualHost, denied.User, remedyOf(denied))
}

func remedyOf(denied *broker.DeniedError) string {
	if command := denied.Remedy(); command != "" {
		return "; an admin can run `" + command + "`"
	}
	return ""
}

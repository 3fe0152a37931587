package rocketmq

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	format "github.com/plaitmq/plaitmq/internal/format/rocketmq"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/presence"
	"github.com/plaitmq/plaitmq/internal/rocketmq/remoting"
)

// The transaction types, in a sysFlag and in a verdict.
const (
	typeUnknown  = 0
	typePrepared = 4
	typeCommit   = 8
	typeRollBack = 12
)

func isHalf(m *format.Sent) bool {
	return m.SysFlag&format.FlagTransaction != 0 || strings.EqualFold(borrow(m.Properties.Transactional), "true")
}

func (c *conn) halfOf(m *format.Sent, timer message.Hold) (message.Hold, error) {
	p := &m.Properties
	checkAfter, err := numberIn(p.CheckAfterSeconds, format.PropertyCheckAfter, -1)
	switch {
	case err != nil:
		return timer, err
	case m.SysFlag&format.FlagTransaction > typePrepared:
		return timer, errors.New("a send cannot carry a verdict")
	case p.ProducerGroup == nil:
		return timer, errors.New("a half message needs the property PGROUP, or nobody could be asked for its verdict")
	}
	hold, err := c.session.HalfHold(borrow(p.ProducerGroup), checkAfter, timer)
	if err == nil {
		c.announceProducer(p.ProducerGroup)
	}
	return hold, err
}

// announcedProducers are the groups that have sent a half message lately.
type announcedProducers struct {
	groups []string
	since  time.Time
}

// announceProducer lets checks reach a producer whose first heartbeat is still up to 30 s away.
func (c *conn) announceProducer(name []byte) {
	const mostPerSecond = 64
	a := &c.announced
	if now := time.Now(); now.Sub(a.since) > time.Second {
		a.groups, a.since = a.groups[:0], now
	}
	if len(a.groups) == mostPerSecond || slices.Contains(a.groups, borrow(name)) {
		return
	}
	group, client := string(name), c.frame.Header
	a.groups = append(a.groups, group)
	c.heartbeats.add(func() {
		if _, known := c.producers[group]; known || len(c.producers) >= maxGroupsPerConn || !c.mayBeAsked(group) {
			return
		} else if c.producers == nil {
			c.producers = map[string]struct{}{}
		}
		c.producers[group] = struct{}{}
		c.server.options.Presence.JoinProducers(group, presence.Member{
			Peer: c, ClientID: c.remote.String(), Remote: c.remote.String(), Protocol: protocol, Lane: int(c.lane),
			Language: client.Language.String(), Version: strconv.Itoa(int(client.Version)),
		})
	})
}

// verdictHeader borrows from its frame.
type verdictHeader struct {
	group                     []byte
	locator, offset, decision int64
	fromCheck                 bool
}

func (h *verdictHeader) parse(f *remoting.Frame) error {
	h.locator, h.offset, h.decision = -1, -1, -1
	for i := range f.Fields {
		field := &f.Fields[i]
		var number *int64
		switch string(field.Name) {
		case "producerGroup":
			h.group = field.Value
		case "commitLogOffset":
			number = &h.locator
		case "tranStateTableOffset":
			number = &h.offset
		case "commitOrRollback":
			number = &h.decision
		case "fromTransactionCheck":
			h.fromCheck = string(field.Value) == "true"
		}
		if err := parseNumber(field, number); err != nil {
			return err
		}
	}
	if h.decision != typeUnknown && h.decision != typeCommit && h.decision != typeRollBack {
		return fmt.Errorf("%w: commitOrRollback is %d, and must be 0, 8 or 12", errBadRequest, h.decision)
	}
	return nil
}

// takeVerdict does not wait for the commit. A verdict that is lost is asked for by a check.
func (c *conn) takeVerdict(f *remoting.Frame) {
	var h verdictHeader
	header := f.Header
	answer := func(err error) {
		if err != nil {
			c.refuse(header, err)
		} else if wantsReply(header) {
			c.writeFrame(replyTo(header, codeSuccess), response{})
		}
	}
	if err := h.parse(f); err != nil || h.decision == typeUnknown {
		answer(err)
		return
	}
	id, err := c.session.HoldOf(c.server.ctx, h.locator)
	if err == nil && id.Offset != h.offset {
		err = fmt.Errorf("%w: no half message has both id %d and offset %d", broker.ErrNoMessage, h.locator, h.offset)
	}
	if err != nil {
		answer(err)
		return
	}
	c.work.Add(1)
	c.session.Decide(id, broker.Verdict{Commit: h.decision == typeCommit, ProducerGroup: string(h.group), FromCheck: h.fromCheck}, func(err error) {
		defer c.work.Done()
		answer(err)
	})
}

// sendChecks asks one of a group's producers on this node, and returns how many checks went out.
func (s *Server) sendChecks(parcel *broker.Parcel) (sent int) {
	var producers []*conn
	for _, m := range s.options.Presence.Producers(parcel.To) {
		if c, here := m.Peer.(*conn); here && c.mayBeAsked(parcel.To) {
			producers = append(producers, c)
		}
	}
	for i := 0; i < len(producers) && sent == 0; i++ {
		for c := producers[(parcel.Turn+i)%len(producers)]; sent < len(parcel.Checks) && c.sendCheck(&parcel.Checks[sent]); {
			sent++
		}
	}
	return sent
}

func (c *conn) sendCheck(check *broker.Check) bool {
	var payload format.Payload
	q := broker.Queue{Topic: c.session.KnownTopic(check.Topic), Number: check.Queue}
	if q.Topic == nil || c.session.MayOnTopic(auth.Write, q.Topic) != nil || q.Number >= len(q.Topic.Queues) || payload.Parse(check.Payload) != nil {
		return false
	}
	if payload.NeedsNewerCodec() {
		_ = payload.Inflate() // the client may still manage
	}
	id := payload.Sent().Properties
	payload.SetProperty(format.PropertyChecks, strconv.Itoa(int(check.Number)))
	place := c.placeIn(q)
	place.Offset, place.Locator, place.StoredAtMs = check.Offset, check.Locator, check.StoredAtMs
	return c.ask(requestCheck, remoting.FlagOneWay, response{body: payload.AppendRecord(nil, &place), fields: map[string]string{
		"topic": check.Topic, "bname": lane(q.Lane()).name(), "msgId": string(id.ID()), "transactionId": string(id.ID()),
		"tranStateTableOffset": strconv.FormatInt(check.Offset, 10), "commitLogOffset": strconv.FormatInt(check.Locator, 10),
		"offsetMsgId": string(format.AppendMessageID(nil, place.StoreHost, check.Locator)),
	}})
}

package rocketmq

import (
	"encoding/json"
	"strconv"

	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/presence"
	"github.com/plaitmq/plaitmq/internal/rocketmq/remoting"
)

const noticeKind = "rocketmq"

// groupNotice is something that a group's connections must hear of, on whichever node
// they are. One of its fields is set.
type groupNotice struct {
	// Unlocked is the client id of a member that has released queues.
	Unlocked string        `json:",omitempty"`
	Moved    *movedCursors `json:",omitempty"`
	Offsets  *pushedTable  `json:",omitempty"`
}

type movedCursors struct {
	Group  message.GroupID
	Queues []message.QueueID
}

// pushedTable is new positions for broadcast readers, in one lane's queues.
type pushedTable struct {
	Lane   lane
	Topic  string
	TimeMs int64
	Table  []byte
}

func (s *Server) tellGroup(group string, n groupNotice) {
	body, _ := json.Marshal(n) // it has no field that could fail
	s.options.Presence.Tell(presence.Notice{Kind: noticeKind, Group: group, Body: body})
	s.deliver(group, n)
}

func (s *Server) hear(notice presence.Notice) {
	var n groupNotice
	if notice.Kind == noticeKind && json.Unmarshal(notice.Body, &n) == nil {
		s.deliver(notice.Group, n)
	}
}

func (s *Server) deliver(group string, n groupNotice) {
	if n.Moved != nil {
		s.wakeAfterSeek(group, n.Moved)
		return
	}
	for _, m := range s.options.Presence.Connected(group) {
		switch peer, ours := m.Peer.(*conn); {
		case n.Unlocked != "" && m.ClientID != n.Unlocked:
			m.Peer.GroupChanged(group)
		case n.Offsets != nil && ours && m.Broadcast && peer.lane == n.Offsets.Lane && peer.mayConsume(group, n.Offsets.Topic) == nil:
			peer.ask(requestSetOffsets, remoting.FlagOneWay, response{body: n.Offsets.Table, fields: map[string]string{
				"topic": n.Offsets.Topic, "group": group, "isForce": "true", "timestamp": strconv.FormatInt(n.Offsets.TimeMs, 10),
			}})
		}
	}
}

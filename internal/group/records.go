package group

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/plaitmq/plaitmq/internal/group/grouppb"
)

// HeaderKey is the key of the record that is not a member's.
const HeaderKey = ""

// memberOverhead is about what a member takes in memory besides its record.
const memberOverhead = 1024

// store writes what has changed, and returns a channel that is closed once that is
// stored. If it cannot be, the group stops, and is loaded afresh by the next call.
func (g *Group) store() <-chan struct{} {
	if !g.headerChanged && len(g.changedMembers) == 0 {
		return g.lastWrite
	}
	change := Records{}
	if g.headerChanged {
		change[HeaderKey] = encode(g.record())
	}
	for id := range g.changedMembers {
		change[id] = nil
		if m := g.members[id]; m != nil {
			change[id] = encode(m.record())
			g.measure(m, change[id])
		}
	}
	g.headerChanged = false
	clear(g.changedMembers)
	stored := make(chan struct{})
	g.lastWrite = stored
	g.home.Write(change, func(err error) {
		if err != nil {
			g.fail()
		} else {
			close(stored)
		}
	})
	return stored
}

func (g *Group) measure(m *member, record []byte) {
	g.resize(m, memberOverhead+len(record)+16*len(m.topics)+m.claimed.bytes()+m.assigned.bytes()+m.revoking.bytes()+m.target.bytes())
}

func encode(record proto.Message) []byte {
	encoded, err := proto.Marshal(record)
	if err != nil {
		panic(fmt.Sprintf("encode a group's record: %v", err)) // only invalid text can fail, and clients' is kept as bytes
	}
	return encoded
}

// load gives every member a whole session to find this coordinator.
func (g *Group) load() error {
	records, err := g.home.Claim(g.ctx)
	if err != nil {
		return err
	}
	if g.header, err = decodeHeader(records[HeaderKey]); err != nil {
		return err
	}
	for id, record := range records {
		if id == HeaderKey {
			continue
		}
		m, protocols, err := decodeMember(id, record)
		if err != nil {
			return err
		}
		g.add(m)
		g.setProtocols(m, protocols)
		g.measure(m, record)
		if g.incremental {
			g.own(m, m.assigned)
			g.own(m, m.revoking)
		}
		if len(m.revoking) > 0 {
			g.setDue(m)
		}
	}
	clear(g.changedMembers)
	g.stale, g.readingChanged = true, g.reading
	g.recallMatches()
	if g.phase != settled {
		g.phase = settled
		g.callMeeting("its coordinator changed during a rebalance")
	}
	return nil
}

func (h *header) record() *grouppb.Header {
	record := &grouppb.Header{
		Incremental: h.incremental, Share: h.share, Epoch: h.epoch, Rebalancing: h.phase != settled, Paused: h.paused, Reading: h.reading,
		ProtocolType: []byte(h.protocolType), Protocol: []byte(h.protocol), Leader: []byte(h.leader),
	}
	for _, name := range slices.Sorted(maps.Keys(h.topics)) {
		record.Topics = append(record.Topics, &grouppb.Topic{Name: name, Id: h.topics[name].ID, Partitions: h.topics[name].Partitions})
	}
	return record
}

func decodeHeader(encoded []byte) (header, error) {
	var record grouppb.Header
	if err := proto.Unmarshal(encoded, &record); err != nil {
		return header{}, fmt.Errorf("a group's header: %w", err)
	}
	h := header{
		incremental: record.Incremental, share: record.Share, epoch: record.Epoch, paused: record.Paused, reading: record.Reading, topics: map[string]Topic{},
		protocolType: string(record.ProtocolType), protocol: string(record.Protocol), leader: string(record.Leader),
	}
	if record.Rebalancing {
		h.phase = joining
	}
	for _, topic := range record.Topics {
		h.topics[topic.Name] = Topic{topic.Id, topic.Partitions}
	}
	return h, nil
}

func (m *member) record() *grouppb.Member {
	record := &grouppb.Member{
		InstanceId: []byte(m.instanceID), ClientId: []byte(m.ClientID), Host: []byte(m.Host), Rack: []byte(m.Rack), User: []byte(m.User),
		Epoch: m.epoch, PreviousEpoch: m.previousEpoch, Away: m.away,
		SessionTimeoutMs: m.sessionTimeout.Milliseconds(), RebalanceTimeoutMs: m.rebalanceTimeout.Milliseconds(),
		EncodedAssignment: m.encodedAssignment, OpaqueSubscription: m.opaqueSubscription, OpaqueAssignment: m.opaqueAssignment,
		Pattern: []byte(m.pattern), Assignor: m.assignor,
		Claimed: m.claimed.record(), Assigned: m.assigned.record(), Revoking: m.revoking.record(), Target: m.target.record(),
	}
	for _, p := range m.protocols {
		record.Protocols = append(record.Protocols, &grouppb.Member_Protocol{Name: []byte(p.Name), Metadata: p.Metadata})
	}
	for _, name := range m.topics {
		record.Topics = append(record.Topics, []byte(name))
	}
	return record
}

func decodeMember(id string, encoded []byte) (*member, []Protocol, error) {
	var record grouppb.Member
	if err := proto.Unmarshal(encoded, &record); err != nil {
		return nil, nil, fmt.Errorf("member %q: %w", id, err)
	}
	m := &member{
		id: id, instanceID: string(record.InstanceId),
		Client: Client{ClientID: string(record.ClientId), Host: string(record.Host), Rack: string(record.Rack), User: string(record.User)},
		epoch:  record.Epoch, previousEpoch: record.PreviousEpoch, away: record.Away,
		sessionTimeout:    time.Duration(record.SessionTimeoutMs) * time.Millisecond,
		rebalanceTimeout:  time.Duration(record.RebalanceTimeoutMs) * time.Millisecond,
		encodedAssignment: record.EncodedAssignment, opaqueSubscription: record.OpaqueSubscription, opaqueAssignment: record.OpaqueAssignment,
		pattern: string(record.Pattern), assignor: record.Assignor,
		claimed: decodePartitions(record.Claimed), assigned: decodePartitions(record.Assigned),
		revoking: decodePartitions(record.Revoking), target: decodePartitions(record.Target),
	}
	for _, name := range record.Topics {
		m.topics = append(m.topics, string(name))
	}
	var protocols []Protocol
	for _, p := range record.Protocols {
		protocols = append(protocols, Protocol{string(p.Name), p.Metadata})
	}
	return m, protocols, nil
}

func (s Partitions) record() (record []*grouppb.Partitions) {
	for topic, numbers := range s.ByTopic() {
		record = append(record, &grouppb.Partitions{Topic: []byte(topic), Numbers: numbers})
	}
	return record
}

func decodePartitions(record []*grouppb.Partitions) (s Partitions) {
	for _, topic := range record {
		name := string(topic.Topic)
		for _, number := range topic.Numbers {
			s = append(s, Partition{name, number})
		}
	}
	return s
}

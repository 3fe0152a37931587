package kafka

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/group"
)

// The broker decides what is allowed. It is asked here too, before anything else is looked at, so
// that each partition gets its own refusal and none says whether a topic or a group exists.

// deniedOn is the class, in errorCodes, of a broker.DeniedError about a kind of resource.
type deniedOn auth.Kind

func (d deniedOn) Error() string { return "denied on a " + auth.Kind(d).String() }

// refusedAs fixes the code of an error that may be nil. A group's own topics follow the group,
// but to a client they are topics like any other.
func refusedAs(code *kerr.Error, err error) error {
	if err == nil {
		return nil
	}
	return explainedError{code, err.Error()}
}

// loggedCode also logs the grant that is lacking, if any, as most answers have no room for it.
func (c *conn) loggedCode(code int16, err error) int16 {
	switch s := c.server; code {
	case kerr.TopicAuthorizationFailed.Code, kerr.GroupAuthorizationFailed.Code, kerr.TransactionalIDAuthorizationFailed.Code:
		s.denials.Do(func() { s.options.Logger.Warn("denied a Kafka request", "client", c.remote.String(), "reason", err) })
	}
	return code
}

// errHiddenTopic leaves out the name, which a client that gives an id may not know.
var errHiddenTopic = explained(kerr.TopicAuthorizationFailed, "not allowed: the user has no grant on that topic")

// topicAction is what the request needs of the topics that it names. Where that is only to see
// them, the broker's own call may want more.
func (c *conn) topicAction() auth.Action {
	switch kmsg.Key(c.header.key) {
	case kmsg.Produce, kmsg.AddPartitionsToTxn:
		return auth.Write
	case kmsg.Fetch, kmsg.ShareFetch, kmsg.ShareAcknowledge:
		return auth.Read
	case kmsg.OffsetCommit, kmsg.TxnOffsetCommit, kmsg.OffsetDelete, kmsg.AlterShareGroupOffsets, kmsg.DeleteShareGroupOffsets:
		return auth.Read | auth.Manage
	default:
		return auth.See
	}
}

func (c *conn) mayUse(topic *catalog.Topic, lookUpErr error) (*catalog.Topic, error) {
	if lookUpErr != nil {
		return nil, lookUpErr
	} else if err := c.session.MayOnTopic(c.topicAction(), topic); err != nil {
		return nil, refusedAs(kerr.TopicAuthorizationFailed, err)
	}
	return topic, nil
}

func (c *conn) mayUseNamed(topic string) error {
	return refusedAs(kerr.TopicAuthorizationFailed, c.session.May(c.topicAction(), auth.Topic(topic)))
}

// mayManage is for a change whose first steps would tell what exists. It records a refusal as the broker would.
func (c *conn) mayManage(change string, on auth.Resource) error {
	err := c.session.May(auth.Manage, on)
	if err == nil {
		return nil
	} else if on == auth.Cluster {
		return c.session.Audited(err, change)
	}
	return c.session.Audited(err, change, on.Kind.String(), on.Name)
}

// mayAdminister records the refusal of a change, unless that is empty.
func (c *conn) mayAdminister(change string) error {
	err := c.session.May(auth.Administer, auth.Cluster)
	if err != nil && change != "" {
		return c.session.Audited(err, change)
	}
	return err
}

// mayJoin keeps a refused heartbeat from creating its group.
func (c *conn) mayJoin(name string, topics []string) error {
	err := c.session.May(auth.Read, auth.Group(name))
	for i := 0; i < len(topics) && err == nil; i++ {
		err = refusedAs(kerr.TopicAuthorizationFailed, c.session.May(auth.Read, auth.Topic(topics[i])))
	}
	return err
}

func (c *conn) mayMonitor() error { return c.session.May(auth.Read, auth.Cluster) }

// operationsOn fills a field of authorized operations.
func (c *conn) operationsOn(t *aclType, name string) (bits int32) {
	for _, o := range t.operations {
		allowing := o.comesWith
		if o.code == kmsg.ACLOperationCreate { // as CreateTopics has it
			allowing = auth.Manage
		}
		if c.session.May(allowing, auth.Resource{Kind: t.kind, Name: name}) == nil {
			bits |= 1 << o.code
		}
	}
	return bits
}

func (c *conn) topicOperations(name string) int32 {
	bits := c.operationsOn(&topicACLs, name)
	if name == broker.OffsetsTopicName {
		bits &= 1<<kmsg.ACLOperationDescribe | 1<<kmsg.ACLOperationDescribeConfigs
	}
	return bits
}

func (c *conn) clusterOperations() int32 {
	bits := c.operationsOn(&clusterACLs, "") | 1<<kmsg.ACLOperationIdempotentWrite
	if bits&(1<<kmsg.ACLOperationAlter) != 0 {
		bits |= 1 << kmsg.ACLOperationClusterAction // to abort a transaction
	}
	if c.mayAdminister("") != nil { // tools take it for the right to change ACLs
		bits &^= 1 << kmsg.ACLOperationAlter
	}
	if c.session.May(auth.Manage, auth.Topic(auth.Any)) == nil {
		bits |= 1 << kmsg.ACLOperationCreate
	}
	return bits
}

// withoutHiddenTopics copies a group's members, and encodes again what would name such a topic.
func (c *conn) withoutHiddenTopics(members []group.Member) []group.Member {
	hidden := func(topic string) bool { return c.session.May(auth.See, auth.Topic(topic)) != nil }
	members = slices.Clone(members)
	for i := range members {
		m := &members[i]
		if kept := slices.DeleteFunc(slices.Clone(m.Partitions), func(p group.Partition) bool { return hidden(p.Topic) }); len(kept) < len(m.Partitions) {
			m.Assignment = group.Assignment{Partitions: kept}
		}
		m.Topics = slices.DeleteFunc(slices.Clone(m.Topics), hidden)
		if given := parseSubscription(m.Metadata); given != nil && slices.ContainsFunc(given.Topics, hidden) {
			m.Metadata = (&kmsg.ConsumerMemberMetadata{Topics: m.Topics}).AppendTo(nil)
		}
	}
	return members
}

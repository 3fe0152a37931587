package broker

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog"
)

// banPrefix and a topic's name make the attribute of a group that may not read it.
// Each ban has its own, so that changes that meet are all kept.
const banPrefix = "banned."

// MayReadTopic is MayRead for one topic, from which the group may also be banned.
func (s *Session) MayReadTopic(g *catalog.Group, topic *catalog.Topic) error {
	if err := cmp.Or(s.MayOnGroup(auth.Read, g), s.MayOnTopic(auth.Read, topic)); err != nil {
		return err
	}
	if IsBanned(g, topic.Name) {
		return fmt.Errorf("%w: group %q is banned from reading topic %q", ErrDenied, g.Name, topic.Name)
	}
	return s.checkNotPaused(g)
}

// IsBanned does not allocate.
func IsBanned(g *catalog.Group, topic string) bool {
	if len(g.Attributes) == 0 {
		return false
	}
	var room [len(banPrefix) + len(catalog.RetryPrefix) + maxGroupName]byte
	return g.Attributes[string(append(append(room[:0], banPrefix...), topic...))] == "true"
}

// BannedTopics lists the topics that a group may not read, in no order.
func BannedTopics(g *catalog.Group) (topics []string) {
	for attribute := range g.Attributes {
		if topic, isBan := strings.CutPrefix(attribute, banPrefix); isBan && IsBanned(g, topic) {
			topics = append(topics, topic)
		}
	}
	return topics
}

// SetBan stops or allows a group's reading of a topic, which need not exist.
func (s *Session) SetBan(ctx context.Context, g *catalog.Group, topic string, banned bool) (*catalog.Group, error) {
	if err := s.mayChange("group set", auth.Manage, auth.Group(g.Name)); err != nil {
		return nil, err
	}
	if err := checkTopicName(topic); err != nil {
		return nil, err
	}
	edit := AttributeEdit{Removed: []string{banPrefix + topic}}
	if banned {
		edit = AttributeEdit{Set: map[string]string{banPrefix + topic: "true"}}
	}
	return s.EditGroup(ctx, g, GroupEdit{Attributes: edit})
}

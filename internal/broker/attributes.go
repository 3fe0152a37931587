package broker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/catalog/catalogpb"
	"github.com/plaitmq/plaitmq/internal/group"
)

// The group attributes that set the pace of members of Kafka's consumer protocol, in milliseconds.
const (
	SessionTimeoutAttribute    = "consumer.session.timeout.ms"
	HeartbeatIntervalAttribute = "consumer.heartbeat.interval.ms"
)

// PaceOf reads a group's attributes. One that is absent or no number has its default.
func PaceOf(attributes map[string]string) group.Pace {
	return paceIn(attributes[SessionTimeoutAttribute], attributes[HeartbeatIntervalAttribute])
}

func paceIn(session, interval string) group.Pace {
	return group.Pace{Session: millisecondsIn(session, group.DefaultSession), Interval: millisecondsIn(interval, group.DefaultInterval)}
}

func millisecondsIn(text string, standard time.Duration) time.Duration {
	if count, err := strconv.ParseInt(text, 10, 32); err == nil {
		return time.Duration(count) * time.Millisecond
	}
	return standard
}

// AttributeEdit leaves the attributes that it does not name, so edits that meet are all kept.
type AttributeEdit struct {
	Set     map[string]string
	Removed []string
	// CheckOnly changes nothing, and says whether the edit would be refused.
	CheckOnly bool
}

func (e AttributeEdit) command() *catalogpb.AttributeEdit {
	return &catalogpb.AttributeEdit{Set: e.Set, Removed: e.Removed}
}

// EditGroupAttributes creates the group if there is none and something is set.
func (s *Session) EditGroupAttributes(ctx context.Context, name string, edit AttributeEdit) error {
	if err := s.mayChange("group set", auth.Manage, auth.Group(name)); err != nil {
		return err
	}
	s = s.Vouched()
	var present map[string]string
	if g := s.KnownGroup(name); g != nil {
		present = g.Attributes
	}
	if err := errors.Join(checkGroupName(name), checkGroupAttributes(catalog.Edited(present, edit.command()))); err != nil || edit.CheckOnly {
		return err
	}
	return s.Audited(s.b.changeCatalog(ctx, &catalogpb.Command{Kind: &catalogpb.Command_EditGroup{
		EditGroup: &catalogpb.EditGroup{Name: name, Edit: edit.command()},
	}}), "group set", "group", name)
}

// NodeAttributes returns what front ends keep for a node's number, or for
// catalog.EveryNode. No node acts on them. The result must not be modified.
func (s *Session) NodeAttributes(number uint32) map[string]string {
	if s.May(auth.Read, auth.Cluster) != nil {
		return nil
	}
	return s.b.catalog.NodeAttributes(number)
}

// EditNodeAttributes changes what NodeAttributes returns, on every node.
func (s *Session) EditNodeAttributes(ctx context.Context, number uint32, edit AttributeEdit) error {
	if err := s.mayChange("node attributes set", auth.Manage, auth.Cluster); err != nil {
		return err
	}
	if number != catalog.EveryNode && !slices.ContainsFunc(s.b.Nodes(), func(n Node) bool { return n.Number == number }) {
		return fmt.Errorf("%w node number %d: the cluster has no such node", ErrInvalid, number)
	} else if err := checkAttributes(catalog.Edited(s.NodeAttributes(number), edit.command())); err != nil || edit.CheckOnly {
		return err
	}
	return s.Audited(s.b.changeCatalog(ctx, &catalogpb.Command{Kind: &catalogpb.Command_EditNode{
		EditNode: &catalogpb.EditNode{Number: number, Edit: edit.command()},
	}}), "node attributes set", "number", number)
}

package broker

import (
	"context"
	"errors"
	"fmt"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/catalog/catalogpb"
)

// GroupSpec is a group's settings.
type GroupSpec struct {
	Name               string
	StrictLast, Paused bool
	Attributes         map[string]string
}

// Group looks a group up, as Topic does a topic.
func (s *Session) Group(name string) (*catalog.Group, error) {
	if g := s.KnownGroup(name); g != nil {
		return g, nil
	} else if err := s.May(auth.See, auth.Group(name)); err != nil {
		return nil, err
	}
	return lookUp(s.b, ErrNoGroup, name, (*catalog.Catalog).Group)
}

// Groups lists all groups by name.
func (s *Session) Groups() []*catalog.Group {
	return visible(s, auth.See, s.b.catalog.Groups(), func(g *catalog.Group) auth.Resource { return auth.Group(g.Name) })
}

// PutGroup creates a group or replaces its settings. One that stays paused keeps its pause.
func (s *Session) PutGroup(ctx context.Context, spec GroupSpec) (*catalog.Group, error) {
	if err := s.mayChange("group set", auth.Manage, auth.Group(spec.Name)); err != nil {
		return nil, err
	}
	if err := errors.Join(checkGroupName(spec.Name), checkGroupAttributes(spec.Attributes)); err != nil {
		return nil, err
	}
	settings := &catalogpb.GroupSettings{StrictLast: spec.StrictLast, Paused: spec.Paused, Attributes: spec.Attributes}
	if spec.Paused {
		settings.Pause = s.plainPause(s.KnownGroup(spec.Name))
	}
	err := s.b.changeCatalog(ctx, &catalogpb.Command{Kind: &catalogpb.Command_PutGroup{
		PutGroup: &catalogpb.PutGroup{Name: spec.Name, Settings: settings},
	}})
	if err != nil {
		return nil, s.Audited(fmt.Errorf("group %q: %w", spec.Name, err), "group set", "group", spec.Name)
	}
	s.logChange("group set", "group", spec.Name, "paused", spec.Paused)
	return s.Group(spec.Name)
}

// GroupEdit leaves the settings that it does not name, so edits that meet are all kept.
type GroupEdit struct {
	StrictLast, Paused *bool
	Attributes         AttributeEdit
}

// EditGroup changes some settings of a group, in one step.
func (s *Session) EditGroup(ctx context.Context, g *catalog.Group, edit GroupEdit) (*catalog.Group, error) {
	if err := s.mayChange("group set", auth.Manage, auth.Group(g.Name)); err != nil {
		return nil, err
	}
	command := &catalogpb.EditGroup{StrictLast: edit.StrictLast, Edit: edit.Attributes.command()}
	if err := checkGroupAttributes(catalog.Edited(g.Attributes, command.Edit)); err != nil {
		return nil, err
	}
	if edit.Paused != nil && *edit.Paused {
		command.Pausing = &catalogpb.EditGroup_Pause{Pause: s.plainPause(g)}
	} else if edit.Paused != nil {
		command.Pausing = &catalogpb.EditGroup_Resume{Resume: true}
	}
	if err := s.editGroup(ctx, g, command); err != nil {
		return nil, err
	}
	edited, err := s.Group(g.Name)
	if err == nil {
		s.logChange("group set", "group", g.Name, "paused", s.PauseOf(edited) != nil)
	}
	return edited, err
}

// editGroup spares a later group of the same name.
func (s *Session) editGroup(ctx context.Context, g *catalog.Group, command *catalogpb.EditGroup) error {
	command.Name, command.OnlyIfId = g.Name, uint64(g.ID)
	err := s.b.changeCatalog(ctx, &catalogpb.Command{Kind: &catalogpb.Command_EditGroup{EditGroup: command}})
	if errors.Is(err, catalog.ErrNotFound) {
		return notFound(ErrNoGroup, g.Name)
	}
	return err
}

func checkGroupAttributes(attributes map[string]string) error {
	if text, set := attributes[FIFOAttribute]; set && text != "true" && text != "false" {
		return fmt.Errorf("%w %s %.100q: give true or false", ErrInvalid, FIFOAttribute, text)
	}
	_, err := ParseRetryPolicy(attributes)
	return errors.Join(err, checkAttributes(attributes))
}

// EnsureGroup looks a group up, and creates it if there is none.
func (s *Session) EnsureGroup(ctx context.Context, name string) (*catalog.Group, error) {
	return s.Subscribe(ctx, name)
}

// Subscribe creates a group if need be, and records when it first asked for each
// topic, which need not exist yet. From then on retention keeps what the group has
// not read. Nothing is written if nothing is new.
func (s *Session) Subscribe(ctx context.Context, name string, topics ...string) (*catalog.Group, error) {
	if err := s.May(auth.Read|auth.Manage, auth.Group(name)); err != nil {
		return nil, err
	}
	group := s.b.catalog.Group(name)
	var added []string
	for _, topic := range topics {
		if err := s.May(auth.Read, auth.Topic(topic)); err != nil {
			return nil, err
		}
		if group == nil || group.Subscriptions[topic] == 0 {
			if err := checkTopicName(topic); err != nil {
				return nil, err
			}
			added = append(added, topic)
		}
	}
	if group != nil && len(added) == 0 {
		return group, nil
	}
	if err := checkGroupName(name); err != nil {
		return nil, err
	}
	err := s.b.changeCatalog(ctx, &catalogpb.Command{Kind: &catalogpb.Command_Subscribe{
		Subscribe: &catalogpb.Subscribe{Group: name, Topics: added},
	}})
	if err != nil {
		return nil, fmt.Errorf("group %q: %w", name, err)
	}
	return s.Group(name)
}

// DeleteGroup removes a group with its cursors and locks.
func (s *Session) DeleteGroup(ctx context.Context, name string) error {
	if err := s.mayChange("group deleted", auth.Manage, auth.Group(name)); err != nil {
		return err
	}
	if err := s.Sync(ctx); err != nil {
		return err
	}
	group, err := s.Group(name)
	if err != nil {
		return err
	}
	err = s.b.changeCatalog(ctx, &catalogpb.Command{Kind: &catalogpb.Command_DeleteGroup{
		DeleteGroup: &catalogpb.Delete{Name: name, Id: uint64(group.ID)},
	}})
	return s.finishDelete(ctx, err, ErrNoGroup, "group", name)
}

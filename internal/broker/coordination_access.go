package broker

import (
	"context"
	"slices"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/group"
)

// One who only manages a group gets a Coordinated too, so the calls of members are checked again here.

func (c *Coordinated) mayBeMember(topics ...string) error {
	err := c.session.MayOnGroup(auth.Read, c.record)
	for i := 0; i < len(topics) && err == nil; i++ {
		err = c.session.May(auth.Read, auth.Topic(topics[i]))
	}
	return err
}

// Join leaves out the topics that the caller may not read, so that retention does not wait for it there.
func (c *Coordinated) Join(ctx context.Context, request group.JoinRequest) (group.JoinResult, error) {
	if err := c.mayBeMember(); err != nil {
		return group.JoinResult{}, err
	} else if given := request.Subscription; given != nil && !c.session.open {
		request.Subscription = &group.Subscription{Topics: visible(c.session, auth.Read, slices.Clone(given.Topics), auth.Topic), Owned: given.Owned}
	}
	return c.Group.Join(ctx, request)
}

// Sync is that of package group.
func (c *Coordinated) Sync(ctx context.Context, request group.SyncRequest) (group.SyncResult, error) {
	if err := c.mayBeMember(); err != nil {
		return group.SyncResult{}, err
	}
	return c.Group.Sync(ctx, request)
}

// Heartbeat is that of package group.
func (c *Coordinated) Heartbeat(ctx context.Context, who group.Caller) error {
	if err := c.mayBeMember(); err != nil {
		return err
	}
	return c.Group.Heartbeat(ctx, who)
}

// Beat is that of package group.
func (c *Coordinated) Beat(ctx context.Context, beat group.Beat) (group.BeatResult, error) {
	var topics []string
	if beat.Topics != nil {
		topics = *beat.Topics
	}
	if err := c.mayBeMember(topics...); err != nil {
		return group.BeatResult{}, err
	}
	return c.Group.Beat(ctx, beat)
}

// ShareBeat is that of package group.
func (c *Coordinated) ShareBeat(ctx context.Context, beat group.ShareBeat) (group.BeatResult, error) {
	if err := c.mayBeMember(beat.Topics...); err != nil {
		return group.BeatResult{}, err
	}
	return c.Group.ShareBeat(ctx, beat)
}

// mayCommit sets the Err of each offset that the caller may not store.
func (c *Coordinated) mayCommit(offsets []*Offset) error {
	for _, o := range offsets {
		if o.Err == nil {
			o.Err = c.session.maySteer(c.record, o.Queue)
		}
	}
	return c.session.maySteer(c.record)
}

// mayMove is mayCommit for an operator's change.
func (c *Coordinated) mayMove(what string, offsets []*Offset) error {
	if err := c.session.mayChange(what, auth.Manage, auth.Group(c.record.Name)); err != nil {
		return err
	}
	return c.mayCommit(offsets)
}

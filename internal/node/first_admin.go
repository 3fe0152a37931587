package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/disk"
)

// adminPasswordFile, in the data directory, has a password that the broker has chosen.
const adminPasswordFile = "admin.password"

// givenAdminPassword is read before anything is stored, so that a mistake in it costs nothing.
func (n *Node) givenAdminPassword() (string, error) {
	password, err := n.settings.GivenAdminPassword()
	if err != nil || password == "" {
		return "", err
	} else if err := auth.CheckPassword(password); err != nil {
		return "", fmt.Errorf("the admin's %w", err)
	} else if !n.settings.RequiresLogin() {
		n.logger.Warn("an admin password is given, but this node requires no login; add --auth on")
	}
	return password, nil
}

// ensureAdmin waits out a change of leader.
func (n *Node) ensureAdmin(ctx context.Context, b *broker.Broker, given string) error {
	if !b.RequiresLogin() {
		if users, _ := b.Session(auth.Itself("the start")).Users(); len(users) > 0 {
			n.logger.Warn("there are users, but this node requires no login, so anyone who reaches it may do everything; add --auth on")
		}
		return nil
	}
	for {
		chosen, err := n.setAdmin(ctx, b, given)
		if err == nil {
			return n.saveAdminPassword(chosen)
		} else if !errors.Is(err, broker.ErrUnavailable) && !errors.Is(err, broker.ErrOutcomeUnknown) {
			return fmt.Errorf("make the first admin: %w", err)
		}
		select {
		case <-time.After(100 * time.Millisecond):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (n *Node) setAdmin(ctx context.Context, b *broker.Broker, given string) (chosen string, err error) {
	if !n.settings.ResetAdmin {
		return b.EnsureAdmin(ctx, given)
	} else if given == "" {
		chosen = auth.NewPassword()
	}
	spec := broker.UserSpec{Name: broker.FirstAdmin, Password: cmp.Or(given, chosen), Admin: new(true)}
	if _, err = b.Session(auth.Itself("--reset-admin")).PutUser(ctx, spec); err == nil {
		n.logger.Warn("the admin's password is reset; take --reset-admin away before the next start", "user", broker.FirstAdmin)
	}
	return chosen, err
}

func (n *Node) saveAdminPassword(chosen string) error {
	if chosen == "" {
		return nil
	}
	fs := n.keyFiles()
	path := fs.PathJoin(n.settings.Data, adminPasswordFile)
	err := disk.Replace(fs, path, func(w io.Writer) error {
		_, err := io.WriteString(w, chosen+"\n")
		return err
	})
	if err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	n.logger.Info("log in with the password in this file; after `plaitmq user password` it can be deleted", "user", broker.FirstAdmin, "path", path)
	return nil
}

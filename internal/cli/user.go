package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
)

func (p *program) userCommand() *cobra.Command {
	return parent("user", "Manage users and what they may do",
		p.createUserCommand(),
		&cobra.Command{Use: "list", Short: "List the users", Args: arguments(0, 0), RunE: p.listUsers},
		&cobra.Command{Use: "get USER", Short: "Show a user's grants and tokens", Args: arguments(1, 1), RunE: p.getUser},
		p.deleteUserCommand(), p.passwordCommand(), p.grantCommand(), p.revokeCommand(),
	)
}

func (p *program) createUserCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "create USER", Short: "Create a user, who may do nothing yet", Args: arguments(1, 1),
		Long: "Create a user, who may do nothing until `plaitmq user grant`. Its password is good in every protocol.",
	}
	admin, newPassword := command.Flags().Bool("admin", false, "let it do everything"), p.newPasswordFlag(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		password, err := newPassword()
		if err != nil {
			return err
		}
		response, err := p.users.CreateUser(command.Context(), &pb.CreateUserRequest{Name: args[0], Password: password, Admin: *admin})
		if err == nil {
			p.show(response, func() { p.printPassword("created user", args[0], response.GetPassword()) })
		}
		return err
	}
	return command
}

func (p *program) printPassword(done, user, chosen string) {
	if p.sentence("%s %q", done, user); chosen != "" {
		p.sentence("its password, which is not shown again: %s", chosen)
	}
}

func (p *program) passwordCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "password [USER]", Short: "Set a user's password, or your own", Args: arguments(0, 1),
		Long: "Set a user's password, or your own. Connections that used the old one are ended. Tokens stay.",
	}
	newPassword := p.newPasswordFlag(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		password, err := newPassword()
		if err != nil {
			return err
		}
		name, err := optionalUser(args)
		if err != nil {
			return err
		}
		response, err := p.users.SetPassword(command.Context(), &pb.SetPasswordRequest{Name: name, Password: password})
		if err == nil {
			p.show(response, func() { p.printPassword("set the password of user", response.GetName(), response.GetPassword()) })
		}
		return err
	}
	return command
}

// optionalUser refuses a name that an unset shell variable has emptied, which would stand for the caller.
func optionalUser(args []string) (string, error) {
	if len(args) == 0 {
		return "", nil
	} else if args[0] == "" {
		return "", usagef("the user's name is empty")
	}
	return args[0], nil
}

func (p *program) listUsers(command *cobra.Command, _ []string) error {
	response, err := p.users.ListUsers(command.Context(), &pb.ListUsersRequest{})
	if err != nil {
		return err
	}
	p.show(response, func() {
		rows := [][]string{row("USER", "ADMIN", "GRANTS", "TOKENS", "PASSWORD SET")}
		for _, u := range response.GetUsers() {
			rows = append(rows, row(u.GetName(), u.GetAdmin(), len(u.GetGrants()), len(u.GetTokens()), u.GetPasswordSetAt()))
		}
		p.table(rows)
	})
	return nil
}

func (p *program) getUser(command *cobra.Command, args []string) error {
	user, err := p.users.GetUser(command.Context(), &pb.GetUserRequest{Name: args[0]})
	if err != nil {
		return err
	}
	p.show(user, func() {
		if p.printGrants(user); user.GetPasswordSetAt() == nil {
			p.sentence("it has no password")
		} else if !user.GetSigns() {
			p.sentence("RocketMQ clients cannot log in as it until `plaitmq user password %s`, as only a hash of its password is known", user.GetName())
		}
		if len(user.GetTokens()) > 0 {
			p.printf("\n")
			p.printTokens(user)
		}
	})
	return nil
}

func (p *program) printGrants(user *pb.User) {
	switch {
	case user.GetAdmin():
		p.sentence("user %q is an admin, and may do everything", user.GetName())
	case len(user.GetGrants()) == 0:
		p.sentence("user %q may do nothing", user.GetName())
	default:
		p.sentence("user %q may:", user.GetName())
	}
	rows := [][]string{row("ACTIONS", "KIND", "NAME", "VHOST")}
	for _, g := range user.GetGrants() {
		rows = append(rows, row(strings.Join(g.GetActions(), ","), g.GetKind(), g.GetName(), g.GetVhost()))
	}
	if len(rows) > 1 {
		p.table(rows)
	}
}

func (p *program) deleteUserCommand() *cobra.Command {
	command := &cobra.Command{Use: "delete USER", Short: "Delete a user, and end its connections", Args: arguments(1, 1)}
	agreed := askConsent(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		response, err := p.users.DeleteUser(command.Context(), &pb.DeleteUserRequest{Name: args[0], Preview: !agreed.given()})
		if err != nil {
			return err
		}
		user := response.GetUser()
		p.show(response, func() {
			p.sentence("%s user %q with its %s and %s", agreed.verb("would delete", "deleted"), args[0],
				count(len(user.GetGrants()), "grant"), count(len(user.GetTokens()), "token"))
		})
		return p.conclude(agreed)
	}
	return command
}

const grantHelp = `

ACTIONS is read, write, manage, several with commas, or all. KIND is topic, group, exchange, queue,
transaction or cluster. A NAME may end in * for a prefix; the cluster has none.
The word admin in place of all three stands for the right to do everything.`

func (p *program) grantCommand() *cobra.Command {
	return p.changeGrantsCommand(true, &cobra.Command{
		Use: "grant USER ACTIONS KIND [NAME...]", Short: "Let a user do something", Long: "Let a user do something. Open connections get it at once." + grantHelp,
		Example: "  plaitmq user grant shop write topic orders 'audit-*'\n  plaitmq user grant billing read topic orders\n" +
			"  plaitmq user grant billing read group billing\n  plaitmq user grant prometheus read cluster\n  plaitmq user grant ops admin",
	})
}

func (p *program) revokeCommand() *cobra.Command {
	return p.changeGrantsCommand(false, &cobra.Command{
		Use: "revoke USER ACTIONS KIND [NAME...]", Short: "Take back a grant",
		Long: "Take actions from the grant with exactly that name or pattern. Open connections lose them at once." + grantHelp,
	})
}

func (p *program) changeGrantsCommand(adds bool, command *cobra.Command) *cobra.Command {
	const mostNames = 1000
	command.Args = arguments(2, 3+mostNames)
	vhost := command.Flags().String("vhost", "", "the virtual host of an exchange or a queue: a `NAME`, or * (default /)")
	command.RunE = func(command *cobra.Command, args []string) error {
		if err := noEmptyFlags(command, "vhost"); err != nil {
			return err
		}
		user, err := p.changeGrants(command.Context(), adds, args, *vhost)
		if err == nil {
			p.show(user, func() { p.printGrants(user) })
		}
		return err
	}
	return command
}

func (p *program) changeGrants(ctx context.Context, adds bool, args []string, vhost string) (*pb.User, error) {
	if len(args) == 2 && args[1] == "admin" {
		return p.users.SetAdmin(ctx, &pb.SetAdminRequest{Name: args[0], Admin: adds})
	} else if len(args) == 2 {
		return nil, usagef("give a kind and a name after the actions, as in: %s %s topic orders", args[0], args[1])
	}
	request, names := &pb.ChangeGrantsRequest{Name: args[0]}, args[3:]
	if len(names) == 0 {
		names = []string{""}
	}
	for _, name := range names {
		request.Grants = append(request.Grants, &pb.Grant{Actions: strings.Split(args[1], ","), Kind: args[2], Name: name, Vhost: vhost})
	}
	if adds {
		return p.users.AddGrants(ctx, request)
	}
	return p.users.RevokeGrants(ctx, request)
}

func (p *program) whoAmICommand() *cobra.Command {
	command := &cobra.Command{Use: "whoami", Short: "Show who you are logged in as, and what you may do", Args: arguments(0, 0)}
	command.RunE = func(command *cobra.Command, _ []string) error {
		response, err := p.users.WhoAmI(command.Context(), &pb.WhoAmIRequest{})
		if err != nil {
			return err
		}
		p.show(response, func() {
			if !response.GetLoginRequired() {
				p.sentence("this broker requires no login, and anyone may do everything")
			} else if p.printGrants(response.GetUser()); response.GetToken() != "" {
				p.sentence("logged in with token %s", response.GetToken())
			}
		})
		return nil
	}
	return command
}

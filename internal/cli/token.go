package cli

import (
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/config"
)

func (p *program) tokenCommand() *cobra.Command {
	return parent("token", "Manage tokens for the native API",
		p.createTokenCommand(),
		&cobra.Command{Use: "list [USER]", Short: "List a user's tokens, or all that you may see", Args: arguments(0, 1), RunE: p.listTokens},
		&cobra.Command{Use: "revoke ID", Short: "Revoke a token, and end its connections", Args: arguments(1, 1), RunE: p.revokeToken},
	)
}

func (p *program) createTokenCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "create [USER]", Short: "Create a token for a user, or for yourself", Args: arguments(0, 1),
		Long:    "Create a token, which may do all that its user may. Only the token is printed, and it is not shown again.",
		Example: "  export " + config.TokenVariable + "=$(plaitmq token create --user admin --expires 8h)",
	}
	var life time.Duration
	note := command.Flags().String("note", "", "`TEXT` that says what it is for")
	command.Flags().Var(config.Duration(&life, time.Millisecond), "expires", "how long it lasts; without this, until it is revoked")
	command.RunE = func(command *cobra.Command, args []string) error {
		name, err := optionalUser(args)
		if err != nil {
			return err
		}
		request := &pb.CreateTokenRequest{User: name, Note: *note}
		if life > 0 {
			request.Life = durationpb.New(life)
		}
		response, err := p.users.CreateToken(command.Context(), request)
		if err == nil {
			p.show(response, func() {
				p.printf("%s\n", escape(response.GetSecret()))
				p.note("created token %s of user %q", response.GetToken().GetId(), response.GetUser())
			})
		}
		return err
	}
	return command
}

func (p *program) listTokens(command *cobra.Command, args []string) error {
	name, err := optionalUser(args)
	if err != nil {
		return err
	}
	var list *pb.ListUsersResponse
	if name == "" {
		list, _ = p.users.ListUsers(command.Context(), &pb.ListUsersRequest{}) // one who is no admin gets its own below
	}
	if list == nil {
		user, err := p.users.GetUser(command.Context(), &pb.GetUserRequest{Name: name})
		if err != nil {
			return err
		}
		list = &pb.ListUsersResponse{Users: []*pb.User{user}}
	}
	p.show(list, func() { p.printTokens(list.GetUsers()...) })
	return nil
}

func (p *program) printTokens(users ...*pb.User) {
	rows := [][]string{row("TOKEN", "USER", "CREATED", "EXPIRES", "NOTE")}
	for _, user := range users {
		for _, t := range user.GetTokens() {
			rows = append(rows, row(t.GetId(), user.GetName(), t.GetCreatedAt(), t.GetExpiresAt(), t.GetNote()))
		}
	}
	p.table(rows)
}

func (p *program) revokeToken(command *cobra.Command, args []string) error {
	response, err := p.users.RevokeToken(command.Context(), &pb.RevokeTokenRequest{Id: args[0]})
	if err == nil {
		p.show(response, func() { p.sentence("revoked token %s of user %q", args[0], response.GetUser()) })
	}
	return err
}

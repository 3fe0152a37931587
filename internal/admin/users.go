package admin

import (
	"cmp"
	"context"
	"slices"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/exchange"
)

func (s *service) WhoAmI(ctx context.Context, _ *pb.WhoAmIRequest) (*pb.WhoAmIResponse, error) {
	response, who := &pb.WhoAmIResponse{LoginRequired: s.broker.RequiresLogin()}, principalOf(ctx)
	if !response.LoginRequired {
		return response, nil
	}
	user, err := sessionOf(ctx).User(who.User)
	if err != nil {
		return nil, err
	} else if response.User = describeUser(user); user.Token(who.Credential) != nil {
		response.Token = who.Credential.String()
	}
	return response, nil
}

func (*service) ListUsers(ctx context.Context, _ *pb.ListUsersRequest) (*pb.ListUsersResponse, error) {
	users, err := sessionOf(ctx).Users()
	response := &pb.ListUsersResponse{}
	for _, user := range users {
		response.Users = append(response.Users, describeUser(user))
	}
	return response, cmp.Or(err, callOf(ctx).hold(response))
}

func (*service) GetUser(ctx context.Context, request *pb.GetUserRequest) (*pb.User, error) {
	return described(sessionOf(ctx).User(orCaller(ctx, request.GetName())))
}

func (*service) CreateUser(ctx context.Context, request *pb.CreateUserRequest) (*pb.CreateUserResponse, error) {
	grants, err := parseGrants(request.GetGrants())
	if err != nil {
		return nil, err
	}
	password, chosen := passwordOrNew(request.GetPassword())
	user, err := described(sessionOf(ctx).PutUser(ctx, broker.UserSpec{
		Name: request.GetName(), Password: password, Admin: new(request.GetAdmin()), Grants: grants, OnlyIfAbsent: true,
	}))
	return &pb.CreateUserResponse{User: user, Password: chosen}, err
}

func passwordOrNew(given string) (password, chosen string) {
	if given == "" {
		chosen = auth.NewPassword()
	}
	return cmp.Or(given, chosen), chosen
}

func (*service) SetAdmin(ctx context.Context, request *pb.SetAdminRequest) (*pb.User, error) {
	return described(sessionOf(ctx).PutUser(ctx, broker.UserSpec{Name: request.GetName(), Admin: new(request.GetAdmin()), OnlyIfPresent: true}))
}

func (*service) DeleteUser(ctx context.Context, request *pb.DeleteUserRequest) (*pb.DeleteUserResponse, error) {
	user, err := described(sessionOf(ctx).User(request.GetName()))
	if !request.GetPreview() {
		err = sessionOf(ctx).DeleteUser(ctx, request.GetName())
	}
	return &pb.DeleteUserResponse{User: user, Applied: !request.GetPreview()}, err
}

func (*service) SetPassword(ctx context.Context, request *pb.SetPasswordRequest) (*pb.SetPasswordResponse, error) {
	name := orCaller(ctx, request.GetName())
	password, chosen := passwordOrNew(request.GetPassword())
	return &pb.SetPasswordResponse{Name: name, Password: chosen}, sessionOf(ctx).SetPassword(ctx, name, password)
}

func (*service) AddGrants(ctx context.Context, request *pb.ChangeGrantsRequest) (*pb.User, error) {
	return changeGrants(ctx, request, sessionOf(ctx).Grant)
}

func (*service) RevokeGrants(ctx context.Context, request *pb.ChangeGrantsRequest) (*pb.User, error) {
	return changeGrants(ctx, request, sessionOf(ctx).Revoke)
}

func changeGrants(ctx context.Context, request *pb.ChangeGrantsRequest, change func(context.Context, string, ...auth.Grant) (*auth.User, error)) (*pb.User, error) {
	grants, err := parseGrants(request.GetGrants())
	if err != nil {
		return nil, err
	} else if len(grants) == 0 {
		return nil, invalid("give at least one grant")
	}
	return described(change(ctx, request.GetName(), grants...))
}

func (*service) CreateToken(ctx context.Context, request *pb.CreateTokenRequest) (*pb.CreateTokenResponse, error) {
	name, life := orCaller(ctx, request.GetUser()), request.GetLife().AsDuration()
	if request.Life != nil && life <= 0 {
		return nil, invalid("give a life above zero, or none for a token that does not expire")
	}
	token, secret, err := sessionOf(ctx).CreateToken(ctx, name, request.GetNote(), life)
	return &pb.CreateTokenResponse{User: name, Token: describeToken(token), Secret: secret}, err
}

func (*service) RevokeToken(ctx context.Context, request *pb.RevokeTokenRequest) (*pb.RevokeTokenResponse, error) {
	name, id := request.GetUser(), auth.ParseCredentialID(request.GetId())
	if id == 0 {
		return nil, invalid("give a token's id, as `plaitmq token list` shows it")
	}
	users, _ := sessionOf(ctx).Users() // one who is no admin has only its own
	if at := slices.IndexFunc(users, func(u *auth.User) bool { return u.Token(id) != nil }); at >= 0 && name == "" {
		name = users[at].Name
	}
	name = orCaller(ctx, name)
	return &pb.RevokeTokenResponse{User: name}, sessionOf(ctx).RevokeToken(ctx, name, id)
}

func orCaller(ctx context.Context, name string) string { return cmp.Or(name, principalOf(ctx).User) }

func parseGrants(given []*pb.Grant) (grants []auth.Grant, _ error) {
	if len(given) > auth.MaxGrants {
		return nil, invalid("give up to %d grants", auth.MaxGrants)
	}
	for _, g := range given {
		actions, badAction := auth.ParseActions(g.GetActions()...)
		kind, badKind := auth.ParseKind(g.GetKind())
		if err := cmp.Or(badAction, badKind); err != nil {
			return nil, invalid("%v", err)
		}
		on := auth.Resource{Kind: kind, VirtualHost: g.GetVhost(), Name: g.GetName()}
		if kind.InVirtualHost() {
			on.VirtualHost = cmp.Or(on.VirtualHost, exchange.DefaultVirtualHost)
		}
		grants = append(grants, auth.Grant{Actions: actions, On: on})
	}
	return grants, nil
}

func described(user *auth.User, err error) (*pb.User, error) {
	if err != nil {
		return nil, err
	}
	return describeUser(user), nil
}

func describeUser(u *auth.User) *pb.User {
	user := &pb.User{
		Name: u.Name, Admin: u.Admin, CreatedAt: timestamp(u.CreatedAtMs), PasswordSetAt: timestamp(u.Password.SetAtMs), Signs: u.Password.Sealed != nil,
	}
	for _, g := range u.Grants {
		user.Grants = append(user.Grants, &pb.Grant{Actions: g.Actions.Names(), Kind: g.On.Kind.String(), Name: g.On.Name, Vhost: g.On.VirtualHost})
	}
	for _, t := range u.Tokens {
		user.Tokens = append(user.Tokens, describeToken(t))
	}
	return user
}

func describeToken(t auth.Token) *pb.Token {
	return &pb.Token{Id: t.ID.String(), Note: t.Note, CreatedAt: timestamp(t.CreatedAtMs), ExpiresAt: timestamp(t.UntilMs)}
}

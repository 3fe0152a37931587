package plaittest

import (
	"strings"
	"testing"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	api "github.com/plaitmq/plaitmq/api/plaitmq/v1/plaitmqv1connect"
)

// StartWithApp starts a node that requires a login. Its user "app" has the password "app-password".
func StartWithApp(t testing.TB, grants ...string) *Node {
	t.Helper()
	n := Start(t, SecureFlags(t)...)
	n.CreateUser("app", "app-password", grants...)
	return n
}

// CreateUser takes grants such as "read,write topic app*".
func (n *Node) CreateUser(name, password string, grants ...string) {
	n.t.Helper()
	request := &pb.CreateUserRequest{Name: name, Password: password}
	for _, grant := range grants {
		words := strings.Fields(grant)
		request.Grants = append(request.Grants, &pb.Grant{Actions: strings.Split(words[0], ","), Kind: words[1], Name: words[2]})
	}
	if _, err := api.NewUserServiceClient(n.web, "http://"+n.HTTP).CreateUser(n.t.Context(), request); err != nil {
		n.t.Fatal(err)
	}
}

package plaittest

import (
	"strings"
	"testing"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	api "github.com/plaitmq/plaitmq/api/plaitmq/v1/plaitmqv1connect"
)

// StartWithApp starts a node that requires a login. Its user "app" has the password "app-password",
// and grants such as "read,write topic app*".
func StartWithApp(t testing.TB, grants ...string) *Node {
	t.Helper()
	n, request := Start(t, SecureFlags(t)...), &pb.CreateUserRequest{Name: "app", Password: "app-password"}
	for _, grant := range grants {
		words := strings.Fields(grant)
		request.Grants = append(request.Grants, &pb.Grant{Actions: strings.Split(words[0], ","), Kind: words[1], Name: words[2]})
	}
	if _, err := api.NewUserServiceClient(n.web, "http://"+n.HTTP).CreateUser(t.Context(), request); err != nil {
		t.Fatal(err)
	}
	return n
}

package plaittest

import (
	"strings"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	api "github.com/plaitmq/plaitmq/api/plaitmq/v1/plaitmqv1connect"
)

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

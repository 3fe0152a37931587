package access

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	api "github.com/plaitmq/plaitmq/api/plaitmq/v1/plaitmqv1connect"
	"github.com/plaitmq/plaitmq/test/plaittest"
)

func TestMain(m *testing.M) { plaittest.Main(m) }

// What a row's try makes of its protocol's refusals. It wraps them, to keep the broker's words.
var (
	errNoLogin = errors.New("refused for want of a login")
	// errDenied is also for a list that leaves out what the row has prepared.
	errDenied = errors.New("refused for want of a grant")
)

// user is who a client logs in as. The zero user is nobody, and gives no credentials.
type user struct{ name, password string }

var admin = user{plaittest.Admin, plaittest.AdminPassword}

// row is one operation.
type row struct {
	name string
	// needs has the least grants that allow it, as in "read topic $", "manage cluster", "write queue $ VHOST"
	// or "admin". $ stands for the scene's name. Without any, every user who has logged in may do it.
	needs []string
	// prepare, unless nil, runs once, as the admin.
	prepare func(*scene)
	// try runs for each user who must be refused, and last for the one who must not.
	try func(*scene, user) error
	// alone keeps other rows from running meanwhile.
	alone bool
}

// scene is one row's part of the broker. The node's own clients log in as the admin.
type scene struct {
	*plaittest.Node
	t *testing.T
	// name is the row's own, for its topics, groups, queues and the like.
	name string
	// notes is for what prepare has to tell try.
	notes map[string]string
}

func startSecured(t *testing.T, flags ...string) *plaittest.Node {
	t.Helper()
	return plaittest.Start(t, append(plaittest.SecureFlags(t), flags...)...)
}

var scenes atomic.Int32

func newScene(t *testing.T, node *plaittest.Node) *scene {
	return &scene{node, t, fmt.Sprintf("scene%03d", scenes.Add(1)), map[string]string{}}
}

func (s *scene) check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// expand puts the scene's name for each $.
func (s *scene) expand(text string) string { return strings.ReplaceAll(text, "$", s.name) }

func (s *scene) users(as user) api.UserServiceClient {
	return api.NewUserServiceClient(plaittest.WebAs(as.name, as.password), "http://"+s.HTTP)
}

// newUser has logged in once, so the failed logins of other rows from this address do not hold it up.
func (s *scene) newUser(name string, grants ...string) user {
	s.t.Helper()
	u := user{s.expand(name), "password of " + s.expand(name)}
	_, err := s.users(admin).CreateUser(s.t.Context(), &pb.CreateUserRequest{Name: u.name, Password: u.password})
	s.check(err)
	s.grant(u, grants...)
	_, err = s.users(u).WhoAmI(s.t.Context(), &pb.WhoAmIRequest{})
	s.check(err)
	return u
}

func (s *scene) grant(u user, grants ...string) {
	s.t.Helper()
	s.changeGrants(u, true, grants)
}

func (s *scene) revoke(u user, grants ...string) {
	s.t.Helper()
	s.changeGrants(u, false, grants)
}

func (s *scene) changeGrants(u user, adds bool, texts []string) {
	s.t.Helper()
	users, request := s.users(admin), &pb.ChangeGrantsRequest{Name: u.name}
	for _, text := range texts {
		if words := append(strings.Fields(s.expand(text)), "", ""); text == "admin" {
			_, err := users.SetAdmin(s.t.Context(), &pb.SetAdminRequest{Name: u.name, Admin: adds})
			s.check(err)
		} else {
			request.Grants = append(request.Grants, &pb.Grant{Actions: strings.Split(words[0], ","), Kind: words[1], Name: words[2], Vhost: words[3]})
		}
	}
	change := users.RevokeGrants
	if adds {
		change = users.AddGrants
	}
	if len(request.Grants) > 0 {
		_, err := change(s.t.Context(), request)
		s.check(err)
	}
}

// elsewhere is what the wrong user has: everything, on other things.
var elsewhere = []string{"all topic other*", "all group other*", "all exchange other*", "all queue other*", "all transaction other*"}

// runRows tries each row as nobody, then with all but one of the grants that it needs, and then with all.
func runRows(t *testing.T, node *plaittest.Node, rows []row) {
	for _, r := range rows {
		t.Run(r.name, func(t *testing.T) {
			if !r.alone {
				t.Parallel()
			}
			r.run(newScene(t, node))
		})
	}
}

func (r row) run(s *scene) {
	if r.prepare != nil {
		r.prepare(s)
	}
	if err := r.try(s, user{}); !errors.Is(err, errNoLogin) && !errors.Is(err, errDenied) {
		s.t.Fatalf("as nobody: %v", cmp.Or(err, errors.New("it was allowed")))
	}
	u := s.newUser("user-of-$", slices.Concat(elsewhere, r.needs)...)
	for _, need := range r.needs {
		s.revoke(u, need)
		if err := r.try(s, u); !errors.Is(err, errDenied) {
			s.t.Fatalf("without %q: %v", need, cmp.Or(err, errors.New("it was allowed")))
		}
		s.grant(u, need)
	}
	if err := r.try(s, u); err != nil {
		s.t.Fatalf("with %q: %v", r.needs, err)
	}
}

package access

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/plaitmq/plaitmq/client"
	"github.com/plaitmq/plaitmq/test/plaittest"
)

// browse makes a request with some headers, as names and values in turn.
func (s *scene) browse(method, path, body string, headers ...string) (status int, answer string, cookies []*http.Cookie) {
	s.t.Helper()
	request, err := http.NewRequestWithContext(s.t.Context(), method, "http://"+s.HTTP+path, strings.NewReader(body))
	s.check(err)
	request.Header.Set("Content-Type", "application/json")
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := plaittest.WebAs("", "").Do(request)
	s.check(err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	s.check(err)
	return response.StatusCode, string(text), response.Cookies()
}

func (s *scene) want(status int, method, path, body string, headers ...string) string {
	s.t.Helper()
	got, answer, _ := s.browse(method, path, body, headers...)
	if got != status {
		s.t.Fatalf("%s %s with %q: got %d %s, want %d", method, path, headers, got, answer, status)
	}
	return answer
}

// logIn returns the value of a Cookie header.
func (s *scene) logIn(as user) string {
	s.t.Helper()
	_, answer, cookies := s.browse("POST", "/login", fmt.Sprintf(`{"user": %q, "password": %q}`, as.name, as.password))
	if len(cookies) != 1 || !cookies[0].HttpOnly || cookies[0].SameSite != http.SameSiteStrictMode {
		s.t.Fatalf("the login gave %s and %v", answer, cookies)
	}
	return cookies[0].Name + "=" + cookies[0].Value
}

func (s *scene) wantErr(what string, err, want error) {
	s.t.Helper()
	if !errors.Is(err, want) {
		s.t.Fatalf("%s: got %v, want %v", what, err, want)
	}
}

const listTopics = "/plaitmq.v1.TopicService/ListTopics"

func TestTheHTTPPort(t *testing.T) {
	t.Parallel()
	node := startSecured(t)
	for name, test := range map[string]func(*scene){
		"a console session": testConsoleSession, "what is open": testWhatIsOpen, "an open connection": testAnOpenConnection, "long polls": testLongPolls,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newScene(t, node))
		})
	}
}

func testConsoleSession(s *scene) {
	u := s.newUser("$")
	s.want(401, "POST", "/login", s.expand(`{"user": "$", "password": "wrong"}`))
	s.want(400, "POST", "/login", s.expand(`{"user": "$", "password": "password of $"}`), "Content-Type", "text/plain")
	cookie := s.logIn(u)
	if answer := s.want(200, "GET", "/session", "", "Cookie", cookie); !strings.Contains(answer, s.expand(`"user":"$","admin":false`)) {
		s.t.Fatal(answer)
	}
	s.want(200, "POST", listTopics, "{}", "Cookie", cookie, "Origin", "http://"+s.HTTP, "Sec-Fetch-Site", "same-origin")
	for _, header := range [][2]string{{"Origin", "http://127.0.0.1:1"}, {"Sec-Fetch-Site", "same-site"}, {"Content-Type", "text/plain"}} {
		s.want(403, "POST", listTopics, "{}", "Cookie", cookie, header[0], header[1])
		s.want(403, "POST", "/logout", "", "Cookie", cookie, header[0], header[1])
	}
	s.want(200, "POST", "/logout", "", "Cookie", cookie)
	s.want(401, "POST", listTopics, "{}", "Cookie", cookie)
}

func testWhatIsOpen(s *scene) {
	s.want(200, "GET", "/healthz", "")
	s.want(200, "GET", "/readyz", "")
	conn, err := net.Dial("tcp", s.HTTP)
	s.check(err)
	defer conn.Close()
	s.check(conn.SetDeadline(time.Now().Add(plaittest.Patience)))
	_, err = fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: %s\r\nContent-Type: application/json\r\nContent-Length: 4000000\r\n\r\n", listTopics, s.HTTP)
	s.check(err)
	if line, err := bufio.NewReader(conn).ReadString('\n'); !strings.Contains(line, "401") {
		s.t.Fatalf("a request whose body has not come got %q, %v", line, err)
	}
}

func testAnOpenConnection(s *scene) {
	u := s.newUser("$", "write topic $")
	s.keep("secret", s.do("User/CreateToken", `{"user": "$"}`))
	c, err := client.Connect(s.t.Context(), client.Options{Nodes: []string{s.HTTP}, Token: s.notes["secret"]})
	s.check(err)
	defer c.Close()
	send := func() error {
		_, err := c.Send(s.t.Context(), client.Message{Topic: s.name})
		return err
	}
	s.check(send())
	s.revoke(u, "write topic $")
	s.wantErr("without the grant", send(), client.ErrDenied)
	s.grant(u, "write topic $")
	s.check(send())
	s.do("User/DeleteUser", named)
	s.wantErr("without the user", send(), client.ErrLogin)
	s.wantErr("on a new connection", send(), client.ErrLogin)
}

func testLongPolls(s *scene) {
	aTopic(s)
	u, ended := s.newUser("$", "read topic $", "read group $", "write transaction $"), make(chan error)
	polls := map[string]string{
		"Transaction/AwaitChecks": `{"producerGroup": "$", "wait": "30s"}`,
		"Message/Read":            `{"topic": "$", "positions": [{}], "wait": "30s"}`,
		"Lease/Receive":           `{` + asGroup + `, "wait": "30s"}`,
	}
	for name, request := range polls {
		go func() {
			_, err := s.call(u, name, request)
			ended <- err
		}()
	}
	plaittest.Eventually(s.t, "the member to wait", func() bool { return strings.Contains(s.do("Group/ListGroups", `{}`), `"memberCount"`) })
	began := time.Now()
	s.revoke(u, "read topic $", "write transaction $")
	for range polls {
		s.wantErr("a long poll", <-ended, errDenied)
	}
	if took := time.Since(began); took > 15*time.Second {
		s.t.Errorf("they ended after %s", took)
	}
}

func firstPassword(t *testing.T, node *plaittest.Node) user {
	t.Helper()
	path := filepath.Join(node.Data, "admin.password")
	text, err := os.ReadFile(path)
	if info, _ := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 {
		t.Fatalf("%s: %v, %v", path, info, err)
	}
	return user{plaittest.Admin, strings.TrimSpace(string(text))}
}

func TestUsersOutlastLeadersRestartsAndALostPassword(t *testing.T) {
	t.Parallel()
	flags := append(plaittest.KeyFlags(t), "--auth", "on")
	nodes := plaittest.LaunchCluster(t, func(string) []string { return flags })
	var on []*scene
	for _, node := range nodes {
		on = append(on, &scene{node, t, "shop", map[string]string{}})
	}
	root, shop := firstPassword(t, nodes[0]), user{"shop", "the shop's password"}
	// persist is for a call that may meet an election.
	persist := func(s *scene, as user, name, request string) (answer string, err error) {
		plaittest.Eventually(t, name+" to be answered", func() bool {
			answer, err = s.call(as, name, request)
			failure, _ := errors.AsType[*apiError](err)
			return failure == nil || failure.Code != "unavailable" && failure.Code != "unknown"
		})
		return answer, err
	}
	must := func(answer string, err error) string {
		t.Helper()
		on[0].check(err)
		return answer
	}
	const send, grants = `{"topic": "$", "messages": [{}]}`, `"grants": [{"actions": ["write"], "kind": "topic", "name": "$"}]`
	must(persist(on[0], root, "User/CreateUser", `{"name": "$", "password": "the shop's password", `+grants+`}`))
	cookie := on[1].logIn(shop)
	for _, s := range on {
		if firstPassword(t, s.Node) != root {
			t.Fatal("the nodes have written different passwords")
		}
		must(persist(s, shop, "Message/Send", send))
	}

	// The first group is the catalog.
	on[0].keep("leader", must(persist(on[0], root, "Cluster/GetClusterStatus", `{}`)))
	for i, s := range on {
		if host, _, _ := net.SplitHostPort(s.HTTP); strings.HasPrefix(on[0].notes["leader"], host+":") {
			on[2], on[i] = s, on[2]
			break
		}
	}
	on[2].Kill()
	on[0].want(200, "POST", "/plaitmq.v1.UserService/WhoAmI", "{}", "Cookie", cookie)
	if _, err := persist(on[0], root, "User/RevokeGrants", `{"name": "$", `+grants+`}`); err != nil && !strings.Contains(err.Error(), "no such grant") {
		t.Fatal(err)
	}
	_, err := on[1].call(shop, "Message/Send", send)
	on[1].wantErr("a send through another node", err, errDenied)

	on[0].Kill()
	on[1].Kill()
	on[2].AddFlags("--reset-admin")
	for _, node := range nodes {
		node.Launch()
	}
	for _, node := range nodes {
		node.AwaitReady()
	}
	_, err = persist(on[2], shop, "Message/Send", send)
	on[2].wantErr("a send through the node that was away", err, errDenied)
	_, err = persist(on[2], root, "User/ListUsers", `{}`)
	on[2].wantErr("the old password", err, errNoLogin)
	newRoot := firstPassword(t, on[2].Node)
	audit := must(persist(on[1], newRoot, "User/ListAudit", `{}`))
	if strings.Count(audit, "first admin made") != 1 || !strings.Contains(audit, "user created") || !strings.Contains(audit, "--reset-admin") {
		t.Errorf("the audit log has %s", audit)
	}
	for _, node := range nodes {
		for _, password := range []string{root.password, newRoot.password, shop.password} {
			if strings.Contains(node.Log()+audit, password) {
				t.Errorf("the password %q was logged", password)
			}
		}
	}
}

func TestABackupHasTheUsers(t *testing.T) {
	t.Parallel()
	s, backup := newScene(t, startSecured(t)), filepath.Join(t.TempDir(), "backup")
	u := s.newUser("$", "write topic $")
	s.CLI("backup", backup)
	s.Node = plaittest.New(t, "127.0.0.1", "--auth", "on")
	if restore := plaittest.Run(t, "restore", backup, "--data", s.Data); restore.Wait() != 0 {
		t.Fatal(restore.Stderr())
	}
	s.Start() // with a key of its own, which a password that comes as text does not need
	s.check(sendWithSDK(s, u))
}

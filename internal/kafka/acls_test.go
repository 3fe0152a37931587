package kafka

import (
	"crypto/pbkdf2"
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/broker/brokertest"
)

// acls reads lines such as "ann topic prefixed pay read write".
func acls(lines ...string) (all []kmsg.CreateACLsRequestCreation) {
	for _, line := range lines {
		words := strings.Fields(line)
		for _, operation := range words[4:] {
			all = append(all, kmsg.CreateACLsRequestCreation{
				Principal: "User:" + words[0], ResourceType: must(kmsg.ParseACLResourceType(words[1])), ResourceName: words[3],
				ResourcePatternType: must(kmsg.ParseACLResourcePatternType(words[2])), Operation: must(kmsg.ParseACLOperation(operation)),
				Host: "*", PermissionType: kmsg.ACLPermissionTypeAllow,
			})
		}
	}
	return all
}

func (w *wire) createACLs(want *kerr.Error, creations ...kmsg.CreateACLsRequestCreation) {
	w.t.Helper()
	for i, result := range ask[*kmsg.CreateACLsResponse](w, &kmsg.CreateACLsRequest{Version: 3, Creations: creations}).Results {
		expectCode(w.t, fmt.Sprint(creations[i], orEmpty(result.ErrorMessage)), result.ErrorCode, want)
	}
}

// deleteACLs names those that it matched, and marks the ones that it could not delete.
func (w *wire) deleteACLs(line string) string {
	w.t.Helper()
	request, matched := &kmsg.DeleteACLsRequest{Version: 3}, []string{}
	for _, a := range acls(line) {
		request.Filters = append(request.Filters, aclFilter{
			ResourceType: a.ResourceType, ResourceName: &a.ResourceName, ResourcePatternType: a.ResourcePatternType,
			Principal: &a.Principal, Operation: a.Operation, PermissionType: kmsg.ACLPermissionTypeAny,
		})
	}
	for _, result := range ask[*kmsg.DeleteACLsResponse](w, request).Results {
		expectCode(w.t, line, result.ErrorCode, nil)
		for _, a := range result.MatchingACLs {
			matched = append(matched, a.Operation.String()+strings.Repeat("!", min(int(a.ErrorCode), 1)))
		}
	}
	return strings.Join(matched, " ")
}

func (w *wire) describeACLs(line string) string {
	w.t.Helper()
	a, lines := acls(line)[0], []string{}
	response := ask[*kmsg.DescribeACLsResponse](w, &kmsg.DescribeACLsRequest{
		Version: 3, ResourceType: a.ResourceType, ResourceName: orNull(strings.Trim(a.ResourceName, "?")), ResourcePatternType: a.ResourcePatternType,
		Principal: &a.Principal, Operation: a.Operation, PermissionType: kmsg.ACLPermissionTypeAny,
	})
	expectCode(w.t, line, response.ErrorCode, nil)
	for _, on := range response.Resources {
		text := fmt.Sprint(on.ResourcePatternType, " ", on.ResourceName, ":")
		for _, a := range on.ACLs {
			text += " " + a.Operation.String()
		}
		lines = append(lines, text)
	}
	return strings.Join(lines, "; ")
}

func TestACLsAreGrants(t *testing.T) {
	t.Parallel()
	s := startSecured(t)
	w := s.asAdmin()
	expectGrants := func(want string) {
		t.Helper()
		expectText(t, "grants", fmt.Sprint(must(s.session.User("ann")).Grants), want)
	}
	w.createACLs(nil, acls("ann topic literal orders describe create write", "ann cluster literal kafka-cluster idempotent_write")...)
	expectGrants(`[write on topic "orders"]`)
	w.createACLs(nil, acls("ann topic literal orders read describe", "ann group prefixed bill read", "ann topic prefixed ord all", "ann topic literal * delete")...)
	w.createACLs(nil, acls("ann group literal billing describe")...)
	granted := `[manage on topic "*" read,write,manage on topic "ord*" read,write on topic "orders" read on group "bill*"]`
	expectGrants(granted)

	for filter, want := range map[string]string{
		"ann topic literal orders any":  "LITERAL orders: READ WRITE CREATE DESCRIBE DESCRIBE_CONFIGS",
		"ann any prefixed ? any":        "PREFIXED ord: ALL; PREFIXED bill: READ DESCRIBE DESCRIBE_CONFIGS",
		"ann topic match orders create": "LITERAL *: CREATE; PREFIXED ord: CREATE; LITERAL orders: CREATE",
		"ann topic match other all":     "",
		"ann any any ord all":           "PREFIXED ord: ALL",
		"bob any any ? any":             "",
	} {
		expectText(t, filter, w.describeACLs(filter), want)
	}

	deny, host := acls("ann topic literal secret read"), acls("ann topic literal secret read")
	deny[0].PermissionType, host[0].Host = kmsg.ACLPermissionTypeDeny, "10.0.0.1"
	for _, refused := range append(acls(
		"* topic literal secret read", "ann topic literal secret* read", "ann topic prefixed * read", "ann topic match secret read",
		"bob topic literal secret describe create", "ann group literal g write", "ann cluster literal kafka-cluster create alter_configs",
		"ann cluster literal other alter", "ann delegation_token literal t describe",
	), deny[0], host[0]) {
		w.createACLs(kerr.InvalidRequest, append(acls("ann topic literal beside read"), refused)...)
	}
	expectGrants(granted)

	expectText(t, "what is no action of its own", w.deleteACLs("ann topic literal orders describe"), "DESCRIBE!")
	expectText(t, "a producer that also consumes", w.deleteACLs("ann topic literal orders describe create write"), "CREATE WRITE")
	expectText(t, "a consumer", w.deleteACLs("ann topic literal orders read describe"), "READ DESCRIBE")
	expectText(t, "again", w.deleteACLs("ann topic literal orders read"), "")
	expectText(t, "a part of all", w.deleteACLs("ann topic prefixed ord alter"), "ALTER")
	expectGrants(`[manage on topic "*" read,write on topic "ord*" read on group "bill*"]`)
	w.deleteACLs("ann topic match orders any")
	expectGrants(`[read on group "bill*"]`)
}

func TestScramCredentialsAreSetAndDescribed(t *testing.T) {
	t.Parallel()
	s := startSecured(t)
	w := s.asAdmin()
	upsertion := func(user string, m auth.Mechanism, iterations int) kmsg.AlterUserSCRAMCredentialsRequestUpsertion {
		salted := must(pbkdf2.Key(m.New, brokertest.Password, []byte("salt"), iterations, m.New().Size()))
		return kmsg.AlterUserSCRAMCredentialsRequestUpsertion{Name: user, Mechanism: int8(m), Iterations: int32(iterations), Salt: []byte("salt"), SaltedPassword: salted}
	}
	alter := func(request kmsg.AlterUserSCRAMCredentialsRequest, want ...*kerr.Error) {
		t.Helper()
		results := ask[*kmsg.AlterUserSCRAMCredentialsResponse](w, &request).Results
		for i := range want {
			expectCode(t, results[i].User, results[i].ErrorCode, want[i])
		}
	}
	describe := func(names ...kmsg.DescribeUserSCRAMCredentialsRequestUser) (text string) {
		for _, r := range ask[*kmsg.DescribeUserSCRAMCredentialsResponse](w, &kmsg.DescribeUserSCRAMCredentialsRequest{Users: names}).Results {
			text += fmt.Sprint(r.User, " ", r.ErrorCode)
			for _, info := range r.CredentialInfos {
				text += fmt.Sprint(" ", info.Mechanism, "/", info.Iterations)
			}
			text += ";"
		}
		return text
	}
	alter(kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: []kmsg.AlterUserSCRAMCredentialsRequestUpsertion{
		upsertion("ann", 1, 4096), upsertion("ann", 2, 4097), upsertion("weak", 1, 10), upsertion("twice", 1, 4096), upsertion("twice", 1, 4096),
		upsertion("odd", 3, 1), upsertion("", 1, 1),
	}}, nil, kerr.UnacceptableCredential, kerr.DuplicateResource, kerr.UnsupportedSaslMechanism, kerr.UnacceptableCredential)
	expectText(t, "all users", describe(), "ann 0 2/4097 1/4096;")
	_, last := scramLogin(s.dial(), "ann", func(_, whole string) string { return whole })
	expectCode(t, "SCRAM", last.ErrorCode, nil)
	ann := s.dial()
	expectCode(t, "PLAIN", ann.logIn("ann", brokertest.Password).ErrorCode, nil)

	alter(kmsg.AlterUserSCRAMCredentialsRequest{Deletions: []kmsg.AlterUserSCRAMCredentialsRequestDeletion{
		{Name: "ann", Mechanism: 1}, {Name: "ann", Mechanism: 2}, {Name: "nobody", Mechanism: 1},
	}}, nil, kerr.ResourceNotFound)
	expectText(t, "a user without a password", describe(kmsg.DescribeUserSCRAMCredentialsRequestUser{Name: "ann"}), "ann 91;")
	ann.send(&kmsg.MetadataRequest{})
	ann.expectClosed()

	must(s.session.PutUser(t.Context(), broker.UserSpec{Name: "root", Password: "the first password"}))
	w = s.dial()
	w.logIn("root", "the first password")
	alter(kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: []kmsg.AlterUserSCRAMCredentialsRequestUpsertion{upsertion("root", 1, 4096), upsertion("root", 2, 4096)}}, nil)
	expectCode(t, "an admin's own new password", s.dial().logIn("root", brokertest.Password).ErrorCode, nil)
}

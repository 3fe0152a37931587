package access

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/plaitmq/plaitmq/test/plaittest"
)

func (s *scene) dial(address string) net.Conn {
	s.t.Helper()
	conn, err := net.Dial("tcp", address)
	s.check(err)
	s.t.Cleanup(func() { conn.Close() })
	s.check(conn.SetDeadline(time.Now().Add(plaittest.Patience)))
	return conn
}

// exchangeKafka returns errNoLogin if the broker closes the connection.
func exchangeKafka(conn net.Conn, request kmsg.Request) (kmsg.Response, error) {
	var size uint32
	if _, err := conn.Write(kmsg.NewRequestFormatter().AppendRequest(nil, request, 0)); err != nil {
		return nil, err
	} else if err := binary.Read(conn, binary.BigEndian, &size); err != nil {
		return nil, fmt.Errorf("%w: %w", errNoLogin, err)
	}
	frame, response, header := make([]byte, size), request.ResponseKind(), 4
	if _, err := io.ReadFull(conn, frame); err != nil {
		return nil, err
	} else if response.IsFlexible() {
		header++
	}
	return response, response.ReadFrom(frame[header:])
}

// askKafka uses a new connection, which stays open.
func (s *scene) askKafka(as user, request kmsg.Request) (response kmsg.Response, err error) {
	conn, requests := s.dial(s.Kafka), []kmsg.Request{request}
	if as.name != "" {
		requests = []kmsg.Request{
			&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"},
			&kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("\x00" + as.name + "\x00" + as.password)}, request,
		}
	}
	for _, request := range requests {
		if response, err = exchangeKafka(conn, request); err != nil {
			return nil, err
		} else if codes := codesIn(reflect.ValueOf(response), nil); len(codes) > 1 {
			return nil, fmt.Errorf("%s got several errors: %v", kmsg.NameForKey(request.Key()), codes)
		} else if len(codes) == 1 {
			return nil, codes[0]
		}
	}
	return response, nil
}

// codesIn adds each error that is anywhere in a response, once.
func codesIn(v reflect.Value, codes []error) []error {
	switch v = reflect.Indirect(v); v.Kind() {
	case reflect.Slice:
		for i := range v.Len() {
			codes = codesIn(v.Index(i), codes)
		}
	case reflect.Struct:
		for field, value := range v.Fields() {
			if !strings.HasSuffix(field.Name, "ErrorCode") {
				codes = codesIn(value, codes)
			} else if err := kerr.ErrorForCode(int16(value.Int())); err != nil && !slices.Contains(codes, err) {
				codes = append(codes, err)
			}
		}
	default:
	}
	return codes
}

func asKafkaAdmin[Response kmsg.Response](s *scene, request kmsg.Request) Response {
	s.t.Helper()
	response, err := s.askKafka(admin, request)
	s.check(err)
	return response.(Response)
}

// kafkaRefusals has the error for each kind of grant that may be lacking.
var kafkaRefusals = map[string]error{
	"topic": kerr.TopicAuthorizationFailed, "group": kerr.GroupAuthorizationFailed, "transaction": kerr.TransactionalIDAuthorizationFailed,
	"cluster": kerr.ClusterAuthorizationFailed, "admin": kerr.ClusterAuthorizationFailed,
}

// kafkaRow is a request. The user who has its needs must get no error at all.
type kafkaRow struct {
	key     kmsg.Key
	variant string
	needs   []string
	// request runs once, and prepares what it needs as the admin.
	request func(*kafkaScene) kmsg.Request
	// listing says that a lack leaves the scene's name out of the answer, with no error.
	listing bool
}

func (k kafkaRow) row() row {
	var request kmsg.Request
	lacking := k.needs // in the order in which they are taken away
	return row{
		name: k.key.Name() + k.variant, needs: k.needs,
		prepare: func(s *scene) {
			if request = k.request(newKafkaScene(s)); request.Key() != k.key.Int16() {
				s.t.Fatalf("the row makes a %T", request)
			}
		},
		try: func(s *scene, as user) error {
			response, err := s.askKafka(as, request)
			if k.listing && err == nil && !strings.Contains(string(response.AppendTo(nil)), s.name) {
				err = errDenied
			}
			if as.name == "" || len(lacking) == 0 {
				return err
			}
			words := strings.Fields(lacking[0])
			if lacking = lacking[1:]; err == kafkaRefusals[words[min(1, len(words)-1)]] && !k.listing { //nolint:errorlint // a code is not wrapped
				return fmt.Errorf("%w: %w", errDenied, err)
			}
			return err
		},
	}
}

package access

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/plaitmq/plaitmq/test/plaittest"
)

// nativeCalls has every call of the native API, by "Service/Method" without "Service".
func nativeCalls() map[string]protoreflect.MethodDescriptor {
	calls := map[string]protoreflect.MethodDescriptor{}
	for file := range func(yield func(protoreflect.FileDescriptor) bool) {
		protoregistry.GlobalFiles.RangeFilesByPackage("plaitmq.v1", yield)
	} {
		for i := range file.Services().Len() {
			service := file.Services().Get(i)
			for j := range service.Methods().Len() {
				calls[strings.TrimSuffix(string(service.Name()), "Service")+"/"+string(service.Methods().Get(j).Name())] = service.Methods().Get(j)
			}
		}
	}
	return calls
}

// apiError is Connect's.
type apiError struct{ Code, Message string }

func (e *apiError) Error() string { return e.Code + ": " + e.Message }

func (e *apiError) Unwrap() error {
	return map[string]error{"unauthenticated": errNoLogin, "permission_denied": errDenied}[e.Code]
}

var note = regexp.MustCompile(`@\w+`)

// call makes a native call with JSON, in which $ is the scene's name and @WORD one of its notes.
func (s *scene) call(as user, name, request string) (answer string, _ error) {
	method := nativeCalls()[name]
	if method == nil {
		s.t.Fatalf("the API has no call %s", name)
	}
	body := []byte(note.ReplaceAllStringFunc(s.expand(request), func(word string) string { return s.notes[word[1:]] }))
	kind := "application/json"
	if method.IsStreamingServer() {
		kind, body = "application/connect+json", append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(body))), body...)
	}
	url := fmt.Sprintf("http://%s/%s/%s", s.HTTP, method.Parent().FullName(), method.Name())
	response, err := plaittest.WebAs(as.name, as.password).Post(url, kind, bytes.NewReader(body))
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if body, err = io.ReadAll(response.Body); err != nil || response.StatusCode != http.StatusOK {
		return "", failureIn(body, err)
	} else if method.IsStreamingServer() {
		return string(body), endOfStream(body)
	}
	return string(body), nil
}

func failureIn(body []byte, readErr error) error {
	failure := &apiError{}
	if readErr != nil || json.Unmarshal(body, failure) != nil {
		return fmt.Errorf("answer %q: %v", body, readErr) //nolint:errorlint // it may be nil
	}
	return failure
}

func endOfStream(frames []byte) error {
	for frames[0] == 0 {
		frames = frames[5+binary.BigEndian.Uint32(frames[1:]):]
	}
	var end struct{ Error *apiError }
	if err := json.Unmarshal(frames[5:], &end); err != nil || end.Error == nil {
		return err
	}
	return end.Error
}

// do is call as the admin. It must succeed.
func (s *scene) do(name, request string) string {
	s.t.Helper()
	answer, err := s.call(admin, name, request)
	s.check(err)
	return answer
}

// keep makes a note of the first text that an answer has under a name.
func (s *scene) keep(name, answer string) {
	s.t.Helper()
	found := regexp.MustCompile(`"` + name + `":\s*"([^"]*)"`).FindStringSubmatch(answer)
	if found == nil {
		s.t.Fatalf("no %s in %s", name, answer)
	}
	s.notes[name] = found[1]
}

// get fetches a path outside the API.
func (s *scene) get(as user, path string) error {
	response, err := plaittest.WebAs(as.name, as.password).Get("http://" + s.HTTP + path)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		return failureIn(body, err)
	}
	return nil
}

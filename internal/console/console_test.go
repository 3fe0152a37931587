package console

import (
	"io/fs"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func get(t *testing.T, path, etag string) *httptest.ResponseRecorder {
	mux, answer := http.NewServeMux(), httptest.NewRecorder()
	Mount(mux)
	request := httptest.NewRequestWithContext(t.Context(), http.MethodGet, path, nil)
	request.Header.Set("If-None-Match", etag)
	mux.ServeHTTP(answer, request)
	return answer
}

func TestEveryFileHasItsTypeAndThePolicy(t *testing.T) {
	paths := []string{"/"}
	err := fs.WalkDir(static, "static", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			paths = append(paths, "/console"+strings.TrimPrefix(name, "static"))
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	for _, path := range paths {
		answer := get(t, path, "")
		if header := answer.Header(); answer.Code != http.StatusOK || header.Get("Content-Type") == "" || header.Get("Content-Security-Policy") != policy {
			t.Errorf("%s: %d %v", path, answer.Code, header)
		}
		if again := get(t, path, answer.Header().Get("ETag")); again.Code != http.StatusNotModified {
			t.Errorf("%s, asked again: %d", path, again.Code)
		}
	}
}

func TestNothingElseIsServed(t *testing.T) {
	for _, path := range []string{"/main.js", "/console/", "/console/lib", "/console/missing.js", "/console/%2e%2e/console.go"} {
		if answer := get(t, path, ""); answer.Code != http.StatusNotFound {
			t.Errorf("%s: %d", path, answer.Code)
		}
	}
}

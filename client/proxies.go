package client

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"

	"connectrpc.com/connect"

	"github.com/plaitmq/plaitmq/api"
)

// proxyError returns an error, and closes the body, for a proxy's answer that Connect would misread.
func proxyError(response *http.Response) error {
	switch response.StatusCode {
	case http.StatusRequestEntityTooLarge:
		_ = response.Body.Close()
		failure := connect.NewError(connect.CodeResourceExhausted, errors.New("the request is too large for the proxy"))
		failure.Meta().Set(api.TooLargeHeader, "true")
		return failure
	case http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		// Any JSON would pass for the broker's "unavailable", which promises that nothing was stored.
		body, _ := io.ReadAll(io.LimitReader(response.Body, 64<<10))
		_ = response.Body.Close()
		var failure struct{ Code connect.Code }
		if json.Unmarshal(body, &failure) != nil || failure.Code == 0 {
			return connect.NewError(connect.CodeUnknown, errors.New(response.Status))
		}
		response.Body = io.NopCloser(bytes.NewReader(body))
	}
	return nil
}

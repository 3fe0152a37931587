package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"mime"
	"net/http"
	"strings"
	"time"

	"connectrpc.com/connect"

	"github.com/plaitmq/plaitmq/api/plaitmq/v1/plaitmqv1connect"
	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
)

const (
	maxLoginBytes = 2 << 10
	// loginPatience is how long one who has not logged in may take over a body.
	loginPatience = 5 * time.Second
)

var (
	errNoLogin   = fmt.Errorf("%w: this broker requires a user and a password, or a token", broker.ErrLogin)
	errCrossSite = fmt.Errorf("%w: a request with the console's cookie must come from the console's page", broker.ErrDenied)

	errUnconfirmed = fmt.Errorf("%w: this node is not ready, and cannot confirm the login", broker.ErrUnavailable)
)

// door finds out who is behind a request, from its headers alone.
type door struct {
	b        *broker.Broker
	refusals *connect.ErrorWriter
}

func newDoor(b *broker.Broker) door { return door{b, connect.NewErrorWriter()} }

// cookieName differs between clusters, as a browser shares a host's cookies among its ports.
func (d door) cookieName() string {
	return fmt.Sprintf("plaitmq_session_%08x", uint32(d.b.ClusterID()))
}

func (d door) identify(r *http.Request) (auth.Principal, error) {
	if !d.b.RequiresLogin() {
		return auth.Principal{Remote: r.RemoteAddr}, nil
	}
	who, err := d.logIn(r)
	if err == nil {
		welcome(r.Context())
	} else if errors.Is(err, broker.ErrLogin) && d.b.Ready() != nil { // this node may not know every user yet
		return who, errUnconfirmed
	}
	return who, err
}

// mayServe holds calls back on a node that has just started, whose users may be from before a revocation.
// Those that an operator needs to find out why it stays so are let through.
func (d door) mayServe(procedure string) error {
	if !d.b.RequiresLogin() || d.b.Cluster().HasCaughtUp() {
		return nil
	}
	switch procedure {
	case plaitmqv1connect.NodeServiceGetStatusProcedure, plaitmqv1connect.NodeServiceListNodesProcedure,
		plaitmqv1connect.ClusterServiceGetClusterStatusProcedure, plaitmqv1connect.DiskServiceGetDiskProcedure,
		plaitmqv1connect.DiagnosisServiceDoctorProcedure:
		return nil
	}
	return errUnconfirmed
}

func (d door) logIn(r *http.Request) (auth.Principal, error) {
	if user, password, given := r.BasicAuth(); given {
		return d.b.LoginWithPassword(r.Context(), r.RemoteAddr, user, password)
	} else if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return d.b.LoginWithToken(r.Context(), r.RemoteAddr, strings.TrimSpace(token))
	}
	cookie, err := r.Cookie(d.cookieName())
	if err != nil {
		return auth.Principal{}, errNoLogin
	} else if !isFromOwnPage(r) {
		return auth.Principal{}, errCrossSite
	}
	return d.b.LoginWithCookie(r.RemoteAddr, cookie.Value)
}

// isFromOwnPage adds to hostGuard, which has refused every foreign Origin. SameSite alone would
// let in the pages of other ports and of sibling domains.
func isFromOwnPage(r *http.Request) bool {
	switch site := r.Header.Get("Sec-Fetch-Site"); {
	case site != "":
		return site == "same-origin" || site == "none" && r.Method == http.MethodGet
	case r.Method == http.MethodGet: // it changes nothing, and another site cannot read the answer
		return r.Header.Get("Upgrade") == ""
	}
	return r.Header.Get("Origin") != "" || hasJSON(r)
}

// hasJSON is true of no request that another site can make without asking first.
func hasJSON(r *http.Request) bool {
	kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	return kind == "application/json"
}

// refuse leaves the body unread.
func (d door) refuse(w http.ResponseWriter, r *http.Request, err error) {
	failure := connectError(err)
	if failure.Code() == connect.CodeUnauthenticated {
		w.Header().Set("WWW-Authenticate", `Bearer realm="plaitmq"`) // Basic would open a browser's own dialog
	}
	if r.ProtoMajor == 1 {
		w.Header().Set("Connection", "close")
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(time.Second))
	}
	_ = d.refusals.Write(w, r, failure)
}

// guard is for a route outside the API, which needs some right on the cluster.
func (d door) guard(action auth.Action, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		who, err := d.identify(r)
		if err == nil {
			err = d.b.Session(who).May(action, auth.Cluster)
		}
		if err != nil {
			d.refuse(w, r, err)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// sessionState is the answer of all three of the console's routes.
type sessionState struct {
	LoginRequired bool       `json:"loginRequired"`
	User          string     `json:"user,omitempty"` // absent unless logged in
	Admin         bool       `json:"admin"`
	Monitor       bool       `json:"monitor"` // it may read the cluster
	ExpiresAt     *time.Time `json:"expiresAt,omitempty"`
}

func (d door) mount(mux *http.ServeMux) {
	mux.HandleFunc("POST /login", d.serveLogin)
	mux.HandleFunc("POST /logout", d.serveLogout)
	mux.HandleFunc("GET /session", func(w http.ResponseWriter, r *http.Request) {
		who, _ := d.identify(r) // nobody is an answer too
		d.describe(w, who)
	})
}

func (d door) describe(w http.ResponseWriter, who auth.Principal) {
	session := d.b.Session(who)
	state := sessionState{
		LoginRequired: d.b.RequiresLogin(), User: who.User,
		Admin: session.May(auth.Administer, auth.Cluster) == nil, Monitor: session.May(auth.Read, auth.Cluster) == nil,
	}
	if who.UntilMs != 0 {
		state.ExpiresAt = new(time.UnixMilli(who.UntilMs).UTC())
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	_ = json.NewEncoder(w).Encode(state)
}

// serveLogin takes {"user", "password"} or {"token"}.
func (d door) serveLogin(w http.ResponseWriter, r *http.Request) {
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(loginPatience))
	var given struct{ User, Password, Token string }
	if !hasJSON(r) || json.NewDecoder(http.MaxBytesReader(w, r.Body, maxLoginBytes)).Decode(&given) != nil {
		d.refuse(w, r, invalid(`send {"user": ..., "password": ...} or {"token": ...} as application/json`))
		return
	}
	who, err := auth.Principal{}, error(nil)
	switch {
	case !d.b.RequiresLogin():
		d.describe(w, who)
		return
	case !isFromOwnPage(r):
		err = errCrossSite
	case given.Token != "":
		who, err = d.b.LoginWithToken(r.Context(), r.RemoteAddr, given.Token)
	default:
		who, err = d.b.LoginWithPassword(r.Context(), r.RemoteAddr, given.User, given.Password)
	}
	if err != nil {
		d.refuse(w, r, err)
		return
	}
	text, until := d.b.NewCookie(who)
	d.setCookie(w, r, text, int(broker.CookieLife/time.Second))
	who.UntilMs = until.UnixMilli()
	d.describe(w, who)
}

func (d door) serveLogout(w http.ResponseWriter, r *http.Request) {
	if !isFromOwnPage(r) {
		d.refuse(w, r, errCrossSite)
		return
	}
	if who, err := d.identify(r); err == nil {
		ctx, cancel := context.WithTimeout(r.Context(), loginPatience)
		defer cancel()
		_ = d.b.Session(who).LogOut(ctx) // without a quorum the browser still forgets it
	}
	d.setCookie(w, r, "", -1)
	d.describe(w, auth.Principal{})
}

func (d door) setCookie(w http.ResponseWriter, r *http.Request, value string, seconds int) {
	http.SetCookie(w, &http.Cookie{
		Name: d.cookieName(), Value: value, Path: "/", MaxAge: seconds, HttpOnly: true, SameSite: http.SameSiteStrictMode,
		Secure: r.TLS != nil || strings.HasPrefix(r.Header.Get("Origin"), "https://"), // the latter behind a proxy
	})
}

// mayMonitor is for a call about the cluster as a whole.
func mayMonitor(ctx context.Context) error { return sessionOf(ctx).May(auth.Read, auth.Cluster) }

func isDenial(err error) bool {
	_, is := errors.AsType[*broker.DeniedError](err)
	return is
}

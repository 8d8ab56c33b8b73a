package http

import (
	"errors"
	"net/http"
	"strings"

	"sluice/ingress"
)

// credentials returns what a request says of its client. The token may be in the
// query, since a browser's EventSource and WebSocket can set no header, nor can some webhooks.
func credentials(r *http.Request) ingress.Credentials {
	c := ingress.Credentials{Address: r.RemoteAddr, TLS: r.TLS}
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	switch {
	case strings.EqualFold(scheme, "Bearer"), strings.EqualFold(scheme, "Token"): // the second is Influx's
		c.Token = strings.TrimSpace(token)
	case scheme != "":
		c.User, c.Password, _ = r.BasicAuth()
	case r.URL.RawQuery != "":
		c.Token = r.URL.Query().Get("access_token")
	}
	return c
}

// A handler serves a client that has logged in.
type handler func(s *Server, w http.ResponseWriter, r *http.Request, principal *ingress.Principal, parameter string) error

// loggedIn holds a login for as long as a request lasts. It comes before the body is read.
func loggedIn(serve handler) func(*Server, http.ResponseWriter, *http.Request, string) error {
	return func(s *Server, w http.ResponseWriter, r *http.Request, parameter string) (err error) {
		c := credentials(r)
		c.Request = r.Method == http.MethodPost
		if r.URL.RawQuery != "" {
			c.Client, err = clientName(r.URL.Query())
			if err != nil {
				return err
			}
		}
		principal, err := s.input.Login(r.Context(), c)
		if err != nil {
			return err
		}
		defer principal.Close()
		return serve(s, w, r, principal, parameter)
	}
}

// statuses are HTTP's terms for the gate's refusals.
var statuses = map[error]int{
	ingress.ErrNoCredentials: http.StatusUnauthorized,
	ingress.ErrCredentials:   http.StatusUnauthorized,
	ingress.ErrExpired:       http.StatusUnauthorized,
	ingress.ErrRevoked:       http.StatusUnauthorized,
	ingress.ErrDisconnected:  http.StatusServiceUnavailable,
	ingress.ErrForbidden:     http.StatusForbidden,
	ingress.ErrQuota:         http.StatusTooManyRequests,
	ingress.ErrBusy:          http.StatusServiceUnavailable,
}

// A serverLog takes what net/http has to say, which is its only word of a client
// whose certificate it has refused.
type serverLog struct{ input *ingress.Input }

func (l serverLog) Write(line []byte) (int, error) {
	text := strings.TrimSpace(string(line))
	rest, handshake := strings.CutPrefix(text, "http: TLS handshake error from ")
	if remote, cause, _ := strings.Cut(rest, ": "); handshake && cause != "EOF" { // a health check just hangs up
		l.input.Refused(errors.New(cause), "address", remote)
	} else {
		l.input.Log.Debug(text)
	}
	return len(line), nil
}

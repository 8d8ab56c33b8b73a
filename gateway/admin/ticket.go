package admin

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// A ticket is a token that signs a browser in. Links end up in histories and chats, so it
// expires, and does not give away the token that asked for it. It is a Caller in JSON, signed
// with the data folder's token, so the gateway stores nothing and a restart signs nobody out.
const (
	ticketPrefix = "ticket."
	ticketLife   = 12 * time.Hour
)

type issuedTicket struct {
	Caller
	Token string `json:"token"`
}

func (g *guard) signTicket(body string) string {
	mac := hmac.New(sha256.New, []byte(g.own.Reveal()))
	mac.Write([]byte(body))
	return ticketPrefix + body + "." + base64.RawURLEncoding.EncodeToString(mac.Sum(nil))
}

func (g *guard) newTicket(holder Caller) string {
	body, _ := json.Marshal(holder) // which has nothing that JSON cannot hold
	return g.signTicket(base64.RawURLEncoding.EncodeToString(body))
}

func (g *guard) readTicket(ticket string) (Caller, error) {
	body, _, _ := strings.Cut(strings.TrimPrefix(ticket, ticketPrefix), ".")
	text, err := base64.RawURLEncoding.DecodeString(body)
	var holder Caller
	if err != nil || !sameToken(ticket, g.signTicket(body)) || json.Unmarshal(text, &holder) != nil {
		return Caller{}, errors.New("this link was altered, or is another gateway's; `sluice console` prints a new one")
	}
	if !time.Now().Before(holder.Expires) {
		return Caller{}, errors.New("this link has expired; `sluice console` prints a new one")
	}
	return holder, nil
}

// issueTicket gives a ticket that ends no later than the token that asks for it, so that
// tickets cannot renew each other.
func (s *Server) issueTicket(w http.ResponseWriter, r *http.Request) {
	holder := CallerOf(r.Context())
	holder.Role = cmp.Or(Role(r.URL.Query().Get("role")), holder.Role)
	if !holder.Role.Covers(Viewer) {
		refuse(w, http.StatusBadRequest, "the role must be %s", roleChoices)
		return
	}
	latest := time.Now().Add(ticketLife).Truncate(time.Second)
	if holder.Expires.IsZero() || holder.Expires.After(latest) {
		holder.Expires = latest
	}
	reply(w, issuedTicket{holder, s.guard.newTicket(holder)})
}

// ConsoleLink returns an address that opens the console in this role, and when it expires.
func (c *Client) ConsoleLink(ctx context.Context, role Role) (link string, expires time.Time, err error) {
	var ticket issuedTicket
	if err := c.call(ctx, http.MethodPost, "/tickets?role="+url.QueryEscape(string(role)), &ticket); err != nil {
		return "", time.Time{}, err
	}
	// A browser sends the fragment to no server or proxy.
	return c.scheme + c.address + "/#token=" + ticket.Token, ticket.Expires, nil
}

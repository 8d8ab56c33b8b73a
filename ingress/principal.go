package ingress

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"sluice/internal/access"
	"sluice/internal/message"
)

// The kinds of refusal by the gate. An error that is one of them has been counted,
// logged and audited, and its text may be sent to the client.
var (
	ErrNoCredentials = access.ErrNoCredentials
	ErrCredentials   = access.ErrCredentials
	ErrBusy          = access.ErrBusy
	ErrForbidden     = errors.New("not allowed")
	ErrQuota         = errors.New("the tenant is over its quota")
	// These end a client that had logged in.
	ErrExpired      = errors.New("the token has expired; log in again with a new one")
	ErrRevoked      = errors.New("the login or its permissions have changed; log in again")
	ErrDisconnected = errors.New("an operator has ended the connection")
)

var refusals = []error{ErrNoCredentials, ErrCredentials, ErrBusy, ErrForbidden, ErrQuota, ErrExpired, ErrRevoked, ErrDisconnected}

// Refusal returns which of the gate's kinds of refusal err is, or nil.
func Refusal(err error) error {
	for _, kind := range refusals {
		if errors.Is(err, kind) {
			return kind
		}
	}
	return nil
}

// A Principal is a client that has logged in: who it is, and what it may do. All that
// it publishes goes through its Publisher, and the broker asks it about all that
// it receives. It is safe for concurrent use, except where a method says not.
type Principal struct {
	input    *Input
	identity access.Identity
	client   string
	address  string
	rights   access.Rights
	tenant   *tenant // nil for none
	reply    string  // a topic that it may read whatever its rights
	site     bool    // it is a linked site
	anyReply bool    // it may give a reply address that it may not read

	id atomic.Uint64 // in the input's watchlist; zero until it is watched
}

// Close ends the login. Call it once.
func (p *Principal) Close() {
	p.Ended(errClosed)
	if id := p.id.Load(); id != 0 {
		p.input.watched.remove(id)
	}
	if p.tenant != nil {
		p.tenant.connections.Add(-1)
	}
}

// Watch lists the client among the input's, and has end called once, from any goroutine,
// with ErrExpired, ErrRevoked or ErrDisconnected, if it must go before Close. Call it at most once.
func (p *Principal) Watch(end func(error)) { p.input.watched.add(p, end) }

// Bound is Watch for a caller that has a context. The cause of its end says why.
func (p *Principal) Bound(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	p.Watch(cancel)
	return ctx, func() { cancel(nil) }
}

// Own returns a name that the client chose, such as its client id or an idempotency
// key, in a form that no other user or tenant can give. It is never one of an
// anonymous client's, as those have no NUL.
func (p *Principal) Own(name string) string {
	if name == "" || p.identity.User == "" && p.tenant == nil {
		return name
	}
	return p.Tenant() + "\x00" + p.identity.User + "\x00" + name
}

// Shared is Own for a name that all users of a tenant share.
func (p *Principal) Shared(name string) string {
	if name == "" || p.tenant == nil {
		return name
	}
	return p.Tenant() + "\x00\x00" + name
}

// Client returns the name that the client goes by.
func (p *Principal) Client() string { return p.client }

// Tenant returns the name of the client's tenant, or "".
func (p *Principal) Tenant() string {
	if p.tenant == nil {
		return ""
	}
	return p.tenant.name
}

// Publisher returns a publisher that holds the client to its rights and quotas.
func (p *Principal) Publisher() *Publisher {
	return &Publisher{input: p.input, client: p.client, principal: p}
}

// User returns the name that the client has proved, or "".
func (p *Principal) User() string { return p.identity.User }

// ReplyAddress returns a topic that nobody can guess, and lets the client read it and those below it.
// Call it before the principal is shared between goroutines.
func (p *Principal) ReplyAddress(prefix string) string {
	p.reply = prefix + rand.Text()
	return p.reply
}

func (p *Principal) mayRead(topic string) bool {
	return p.isReplyAddress(topic) || p.rights.May(access.Read, topic)
}

func (p *Principal) isReplyAddress(topic string) bool {
	rest, below := strings.CutPrefix(topic, p.reply)
	return p.reply != "" && below && (rest == "" || rest[0] == '/')
}

// admit checks a message that the client publishes, and moves it to its tenant's
// space. The new topics point into room, which it returns.
func (p *Principal) admit(m *message.Message, room []byte) ([]byte, error) {
	if err := p.mayPublish(m); err != nil {
		return room, p.refuse(err)
	}
	return p.mount(m, room)
}

func (p *Principal) mayPublish(m *message.Message) error {
	if !p.rights.May(access.Write, m.Topic) {
		return fmt.Errorf("%w to publish to %.200q", ErrForbidden, m.Topic)
	}
	// Otherwise it could have a responder write to where it has no business.
	if m.ReplyTo != "" && !p.anyReply && !p.mayRead(m.ReplyTo) {
		return fmt.Errorf("%w to read %.200q, so that cannot be the reply address", ErrForbidden, m.ReplyTo)
	}
	return nil
}

func (p *Principal) mount(m *message.Message, room []byte) ([]byte, error) {
	if p.tenant == nil {
		return room, nil
	}
	room = message.AppendMounted(room[:0], p.tenant.name, m.Topic)
	size := len(room)
	if m.ReplyTo != "" {
		room = message.AppendMounted(room, p.tenant.name, m.ReplyTo)
	}
	m.Topic, m.ReplyTo = message.Borrow(room[:size]), message.Borrow(room[size:])
	if len(m.ReplyTo) > message.MaxTopicBytes {
		return room, errors.New("the reply address is too long")
	}
	return room, message.CheckTopic(m.Topic)
}

// Will checks a message that is to be published for the client after it has gone,
// and readies it for Input.PublishWill.
func (p *Principal) Will(m *message.Message) error {
	m.Ingress, m.Client = p.input.Name, p.client
	_, err := p.admit(m, nil)
	return err
}

// Mount returns what the site calls one of the client's filters.
func (p *Principal) Mount(filter string) string {
	if p.tenant == nil {
		return filter
	}
	return message.Borrow(message.AppendMounted(nil, p.tenant.name, filter))
}

// Allow says why the client may not subscribe to a filter, as the site calls it.
// One that takes messages from other subscribers must be allowed whole.
func (p *Principal) Allow(filter string, whole bool) error {
	if err := p.checkSubscription(filter, whole); err != nil {
		return p.refuse(err)
	}
	return nil
}

// Tolerate is Allow under lenient_acl, where a forbidden subscription is accepted and Show
// withholds its messages. Only the client's story tells of it.
func (p *Principal) Tolerate(filter string) {
	if err := p.checkSubscription(filter, false); err != nil {
		p.input.noteRefusal(fmt.Errorf("%w; lenient_acl accepts the subscription, but the ACL withholds its messages", err), p.who())
	}
}

func (p *Principal) checkSubscription(filter string, whole bool) error {
	own, ok := p.unmount(filter)
	if ok && (p.isReplyAddress(own) || p.rights.MaySubscribe(own, whole)) {
		return nil
	}
	return fmt.Errorf("%w to subscribe to %.200q", ErrForbidden, cmp.Or(own, filter))
}

// SeesAll reports whether the client may read all that a filter matches, as the site calls it.
func (p *Principal) SeesAll(filter string) bool {
	own, ok := p.unmount(filter)
	return ok && p.rights.MaySubscribe(own, true)
}

// Show returns a message as the client is to see it, or nil if it may not.
func (p *Principal) Show(m *message.Message) *message.Message {
	topic, ok := p.unmount(m.Topic)
	if !ok || !p.mayRead(topic) {
		return nil
	}
	if p.tenant == nil {
		return m
	}
	seen := *m
	seen.Topic = topic
	if replyTo, ok := p.unmount(m.ReplyTo); ok {
		seen.ReplyTo = replyTo
	}
	return &seen
}

func (p *Principal) unmount(topic string) (string, bool) {
	if p.tenant == nil {
		return topic, true
	}
	return message.Unmount(p.tenant.name, topic)
}

// who returns the client's names, for slog.
func (p *Principal) who() (args []any) {
	for _, a := range [...][2]string{
		{"user", p.identity.User}, {"method", p.identity.Method}, {"tenant", p.Tenant()}, {"client", p.client}, {"address", p.address},
	} {
		if a[1] != "" {
			args = append(args, a[0], strings.ToValidUTF8(a[1][:min(len(a[1]), 200)], "?"))
		}
	}
	return args
}

// refuse counts, logs and audits a refusal, and returns it.
func (p *Principal) refuse(cause error) error {
	p.input.report(cause, p.who())
	return cause
}

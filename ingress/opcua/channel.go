package opcua

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/gopcua/opcua/ua"
	"github.com/gopcua/opcua/uacp"
	"github.com/gopcua/opcua/uasc"
)

const (
	maxReply  = 16 << 20
	maxChunk  = 0xffff
	maxChunks = maxReply / 4096
	// perRequest is how many nodes one request names. Small controllers take no more.
	perRequest = 100
)

// A channel is one connection, with its secure channel.
type channel struct {
	conn    *uacp.Conn
	secure  *uasc.SecureChannel
	timeout time.Duration
	token   *ua.NodeID // of the session, once there is one

	// The library writes into adopted whatever policy and certificate the answer to an opening or a
	// renewal names, and trusts them from then on. It offers no hook there.
	offered uasc.Config
	adopted *uasc.Config

	alive context.Context // its cause is why the connection was lost
	lose  context.CancelCauseFunc
}

func openChannel(ctx context.Context, url string, settings uasc.Config) (*channel, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*settings.RequestTimeout)
	defer cancel()
	greeting, cancelGreeting := context.WithTimeout(ctx, settings.RequestTimeout)
	defer cancelGreeting()
	limits := uacp.Acknowledge{ReceiveBufSize: maxChunk, SendBufSize: maxChunk, MaxMessageSize: maxReply, MaxChunkCount: maxChunks}
	ch := &channel{timeout: settings.RequestTimeout, offered: settings, adopted: &settings}
	conn, err := (&uacp.Dialer{ClientACK: new(limits)}).Dial(greeting, url)
	if err != nil {
		return nil, explain(err, ch.timeout)
	}
	// The library would take the server's limits on requests as its own on replies.
	limits.SendBufSize = conn.ReceiveBufSize()
	ch.conn, _ = uacp.NewConn(conn.TCPConn, &limits) // it fails only with no connection

	faults := make(chan error, 8)
	settings.Lifetime = uint32(time.Hour.Milliseconds())
	ch.secure, err = uasc.NewSecureChannel(url, ch.conn, &settings, faults)
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	ch.alive, ch.lose = context.WithCancelCause(context.Background())
	go ch.watch(faults)
	if err := ch.await(ctx, ch.timeout, ch.secure.Open); err != nil {
		ch.close()
		return nil, err
	}
	return ch, nil
}

// watch hangs up at the first fault of the connection, since the library would read on in a tight loop.
func (ch *channel) watch(faults <-chan error) {
	for ch.alive.Err() == nil {
		select {
		case err := <-faults:
			if !isAny(err, ua.StatusBadSessionIDInvalid, ua.StatusBadSessionClosed, ua.StatusBadSessionNotActivated, ua.StatusBadSubscriptionIDInvalid) {
				ch.lose(explain(err, ch.timeout))
			}
		case <-ch.alive.Done():
		}
	}
	_ = ch.conn.Close()
	_ = ch.secure.Close() // it always gives an error
}

// close hangs up, and leaves the session to the server.
func (ch *channel) close() {
	if ch.alive.Err() == nil {
		_ = ch.secure.Close()
	}
	ch.lose(net.ErrClosed)
}

// await runs one exchange. Any error but the server's refusal ends the connection.
func (ch *channel) await(ctx context.Context, timeout time.Duration, exchange func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	defer context.AfterFunc(ch.alive, cancel)()
	if err := ch.checkPeer(); err != nil {
		return err
	}
	err := exchange(ctx)
	if err == nil {
		return ch.checkPeer()
	}
	if code, ok := errors.AsType[ua.StatusCode](err); ok && ch.alive.Err() == nil {
		return refusal{code}
	}
	ch.lose(explain(err, timeout))
	return context.Cause(ch.alive)
}

var errImpostor = errors.New("the server answered under another certificate or policy than it had offered")

// checkPeer ends a connection whose peer is no longer the one that was trusted.
func (ch *channel) checkPeer() error {
	if ch.adopted.SecurityPolicyURI == ch.offered.SecurityPolicyURI && bytes.HasPrefix(ch.adopted.RemoteCertificate, ch.offered.RemoteCertificate) {
		return nil
	}
	ch.lose(errImpostor)
	return errImpostor
}

// call sends a request, and returns its answer, which is an R.
func call[R ua.Response](ctx context.Context, ch *channel, request ua.Request) (R, error) {
	return callWithin[R](ctx, ch, ch.timeout, request)
}

func callWithin[R ua.Response](ctx context.Context, ch *channel, timeout time.Duration, request ua.Request) (answer R, err error) {
	err = ch.await(ctx, timeout, func(ctx context.Context) error {
		return ch.secure.SendRequestWithTimeout(ctx, request, ch.token, timeout, func(response ua.Response) error {
			var fits bool
			answer, fits = response.(R)
			if !fits {
				return fmt.Errorf("it answered with a %T", response)
			}
			return nil
		})
	})
	return answer, err
}

// inChunks asks about a few items at a time, and returns one result for each.
func inChunks[Item, Result any](items []Item, ask func([]Item) ([]Result, error)) (all []Result, err error) {
	for size := perRequest; len(items) > 0; {
		chunk := items[:min(size, len(items))]
		results, err := ask(chunk)
		switch {
		case size > 1 && isAny(err, ua.StatusBadTooManyOperations, ua.StatusBadResponseTooLarge, ua.StatusBadRequestTooLarge):
			size /= 2
		case err != nil:
			return nil, err
		case len(results) != len(chunk):
			return nil, fmt.Errorf("the server gave %d results for %d nodes", len(results), len(chunk))
		default:
			all, items = append(all, results...), items[len(chunk):]
		}
	}
	return all, nil
}

// A refusal is the server's answer to a request, on a connection that still works.
type refusal struct{ code ua.StatusCode }

func (r refusal) Unwrap() error { return r.code }

func (r refusal) Error() string {
	text := "the server answers " + statusName(r.code)
	switch r.code {
	case ua.StatusBadUserAccessDenied, ua.StatusBadIdentityTokenRejected, ua.StatusBadIdentityTokenInvalid:
		return text + "; check the login, and what it may do"
	case ua.StatusBadSecurityChecksFailed, ua.StatusBadCertificateUntrusted, ua.StatusBadCertificateInvalid:
		return text + "; have the server trust Sluice's cert"
	}
	return text
}

func isRefusal(err error) bool { return errors.As(err, new(refusal)) }

func isAny(err error, codes ...ua.StatusCode) bool {
	return slices.ContainsFunc(codes, func(code ua.StatusCode) bool { return errors.Is(err, code) })
}

func isBad(code ua.StatusCode) bool { return code&ua.StatusBad != 0 }

var standardSpelling = strings.NewReplacer("StatusBad", "Bad", "StatusUncertain", "Uncertain", "StatusGood", "Good", "OK", "Good",
	"ID", "Id", "URI", "Uri", "URL", "Url", "TCP", "Tcp")

// statusName returns the standard's name for a code, whatever its flags.
func statusName(code ua.StatusCode) string {
	if known, ok := ua.StatusCodes[code&^0xffff]; ok {
		return standardSpelling.Replace(known.Name)
	}
	return fmt.Sprintf("0x%08X", uint32(code))
}

var errNoAnswer = errors.New("no answer")

// explain says why a connection was lost.
func explain(err error, timeout time.Duration) error {
	network, _ := errors.AsType[net.Error](err)
	goodbye, _ := errors.AsType[*uacp.Error](err)
	switch {
	case network != nil && network.Timeout():
		return fmt.Errorf("%w within %v", errNoAnswer, timeout)
	case network != nil || errors.Is(err, context.Canceled):
		return err
	case goodbye != nil:
		return fmt.Errorf("%s, and hangs up", refusal{ua.StatusCode(goodbye.ErrorCode)}.Error())
	case errors.Is(err, io.EOF) || strings.Contains(err.Error(), "read header failed"):
		return errors.New("the server hung up")
	}
	return fmt.Errorf("its answer is not OPC UA, or is over a limit: %.200q", err.Error())
}

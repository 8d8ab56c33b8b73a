package link

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"slices"
	"time"
)

// Management is what a fleet adds to one end of its links.
type Management struct {
	// Handlers answer the other end's requests.
	Handlers Handlers
	// Linked is told of each link as it comes up, and must not block. At a hub its error refuses the link.
	Linked func(*Conn) error
	// Enroller is set at a hub.
	Enroller Enroller
}

// An Enroller answers a site that has no certificate yet. Such a site gets one exchange over TCP,
// under a protocol name of its own, so no connection without a certificate can become a link.
type Enroller interface {
	// Authorities are sent after the hub's own certificates, since the site knows only a digest of its CA.
	Authorities() []*x509.Certificate
	// Enrol answers a request from a stranger. An error's text is the reply.
	Enrol(ctx context.Context, address string, request []byte) ([]byte, error)
}

const (
	enrolALPN = "sluice-join"

	maxEnrolRequest = 8 << 10
	maxEnrolReply   = MaxRequest
	enrolTimeout    = time.Minute
)

// streamTLS returns the configuration for a TCP connection, which may be an enrolment.
func (l *Listener) streamTLS() *tls.Config {
	if l.Enroller == nil {
		return l.tls
	}
	either := l.tls.Clone()
	either.GetConfigForClient = func(hello *tls.ClientHelloInfo) (config *tls.Config, err error) {
		if l.tls.GetConfigForClient != nil { // which also waits for the handshake's turn
			config, err = l.tls.GetConfigForClient(hello)
		}
		if err != nil || !slices.Equal(hello.SupportedProtos, []string{enrolALPN}) {
			return config, err
		}
		own, err := l.tls.GetCertificate(hello)
		if err != nil {
			return nil, err
		}
		shown := tls.Certificate{Certificate: slices.Clone(own.Certificate), PrivateKey: own.PrivateKey, Leaf: own.Leaf}
		for _, ca := range l.Enroller.Authorities() {
			shown.Certificate = append(shown.Certificate, ca.Raw)
		}
		return &tls.Config{
			Certificates: []tls.Certificate{shown}, NextProtos: []string{enrolALPN}, MinVersion: tls.VersionTLS13, SessionTicketsDisabled: true,
		}, nil
	}
	return either
}

func (l *Listener) serveEnrolment(ctx context.Context, wire io.ReadWriteCloser, address string) {
	ctx, cancel := context.WithTimeout(ctx, enrolTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = wire.Close() })()
	defer drain(wire)
	slow := time.AfterFunc(handshakeTimeout, cancel)
	k, request, err := (&frameReader{Reader: wire}).next(maxEnrolRequest)
	slow.Stop()
	if err != nil || k != kindRequest {
		return
	}
	reply, err := l.Enroller.Enrol(ctx, address, request)
	if err != nil {
		l.hub.Refused(address, err)
		_, _ = wire.Write(closeFrame(err))
		return
	}
	_, _ = wire.Write(frame(kindReply, reply))
}

// An EnrolRefusal is a hub's answer that it will not enrol a site.
type EnrolRefusal string

func (r EnrolRefusal) Error() string { return string(r) }

// Enrol sends a hub's Enroller one request, once trust has accepted the certificates that the hub shows.
func Enrol(ctx context.Context, address string, trust func([]*x509.Certificate) error, request []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, enrolTimeout)
	defer cancel()
	dialer := tls.Dialer{NetDialer: &net.Dialer{Timeout: handshakeTimeout / 2}, Config: &tls.Config{
		NextProtos: []string{enrolALPN}, MinVersion: tls.VersionTLS13,
		InsecureSkipVerify: true, //nolint:gosec // trust verifies the chain, against a pinned CA
		VerifyConnection:   func(state tls.ConnectionState) error { return trust(state.PeerCertificates) },
	}}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if alert, _ := errors.AsType[*net.OpError](err); alert != nil && alert.Op == "remote error" {
		return nil, errors.New("it lets no site join; give its config the key `fleet`, and restart it")
	}
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if _, err := conn.Write(frame(kindRequest, request)); err != nil {
		return nil, err
	}
	k, reply, err := (&frameReader{Reader: conn}).next(maxEnrolReply)
	if refusal, refused := errors.AsType[goodbye](err); refused {
		return nil, EnrolRefusal(refusal)
	}
	if err == nil && k != kindReply {
		err = violation("the answer to an enrolment is not a reply")
	}
	return reply, err
}

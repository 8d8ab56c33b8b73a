package mqtt

import (
	"context"
	cryptotls "crypto/tls"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/quic-go/quic-go"

	"sluice/ingress"
	"sluice/tls"
)

// A quicListener owns its socket, so that connections can outlive the listener
// for as long as they have acknowledgements to send.
type quicListener struct {
	*quic.Listener
	transport *quic.Transport
}

func listenQUIC(address string, settings *tls.Config, input *ingress.Input) (*quicListener, error) {
	secure, err := settings.Server()
	if err != nil {
		return nil, err
	}
	secure.NextProtos = []string{"mqtt"}
	ingress.PaceHandshakes(secure)
	socket, err := net.ListenPacket("udp", address)
	if err != nil {
		return nil, err
	}
	l := &quicListener{transport: &quic.Transport{Conn: socket}}
	l.transport.ConnContext = func(ctx context.Context, client *quic.ClientInfo) (context.Context, error) {
		return ctx, input.Enter(ctx, client.RemoteAddr)
	}
	l.Listener, err = l.transport.Listen(secure, &quic.Config{
		MaxIncomingStreams: 1, MaxIncomingUniStreams: -1,
		InitialStreamReceiveWindow: 128 << 10, MaxStreamReceiveWindow: 1 << 20,
		// MQTT's keep-alive may be far longer than QUIC's idle timeout.
		MaxIdleTimeout: time.Minute, KeepAlivePeriod: 25 * time.Second,
	})
	if err != nil {
		_ = socket.Close()
		return nil, err
	}
	return l, nil
}

func (s *Server) serveQUIC(ctx context.Context) {
	var serving sync.WaitGroup
	for {
		qc, err := s.udp.Accept(ctx)
		if err != nil {
			break
		}
		serving.Go(func() { s.serveStream(ctx, qc) })
	}
	_ = s.udp.Close()
	serving.Wait()
	_ = s.udp.transport.Close()
	_ = s.udp.transport.Conn.Close()
}

// serveStream serves the first stream that the client opens, as TCP would be.
func (s *Server) serveStream(ctx context.Context, qc *quic.Conn) {
	opening, cancel := context.WithTimeout(ctx, s.cfg.ConnectTimeout)
	stream, err := qc.AcceptStream(opening)
	cancel()
	if err == nil {
		s.ServeConn(ctx, quicStream{stream, qc})
		// Closing a QUIC connection drops what is not yet sent, so the client goes first.
		select {
		case <-qc.Context().Done():
		case <-time.After(lingerTime):
		}
	} else if errors.Is(err, context.DeadlineExceeded) {
		s.input.Refused(errors.New("the QUIC client opened no stream in time"), "address", qc.RemoteAddr().String())
	}
	_ = qc.CloseWithError(0, "")
}

type quicStream struct {
	*quic.Stream
	conn *quic.Conn
}

func (q quicStream) ConnectionState() cryptotls.ConnectionState { return q.conn.ConnectionState().TLS }

func (q quicStream) LocalAddr() net.Addr  { return q.conn.LocalAddr() }
func (q quicStream) RemoteAddr() net.Addr { return q.conn.RemoteAddr() }

package link

import (
	"context"
	"fmt"
	"time"
)

// Knock completes the handshake with a hub and hangs up. It sends no hello, so the hub
// admits nothing, and a link that the site has is left alone.
func (d *Dialer) Knock(ctx context.Context, address string) (Transport, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	began := time.Now()
	p, err := d.reach(ctx, address)
	if err == nil {
		// In TLS 1.3 a refusal of the client's certificate follows the handshake.
		defer p.first.Close()
		refused := make(chan error, 1)
		go func() { _, err := p.first.Read(make([]byte, 1)); refused <- err }()
		select {
		case err = <-refused:
		case <-time.After(time.Second + time.Since(began)):
		}
	}
	if err == nil {
		return p.transport, nil
	} else if clearer := explain(err, "hub"); clearer != nil {
		return p.transport, fmt.Errorf("hub %s: %w", address, clearer)
	}
	return p.transport, fmt.Errorf("hub %s: %w; check the line, and that the port is open for UDP or TCP", address, err)
}

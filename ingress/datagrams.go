package ingress

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/netip"
	"os"
	"strings"
	"time"

	"sluice/internal/message"
)

// Datagrams is a collector's UDP port. UDP cannot push back, so what the kernel or
// a full buffer drops is counted in the input's Stats.
type Datagrams struct {
	*net.UDPConn
	input *Input
}

// BindDatagrams listens on UDP.
func (d *Input) BindDatagrams(address string) (*Datagrams, error) {
	conn, err := net.ListenPacket("udp", address)
	if err != nil {
		return nil, err
	}
	udp, _ := conn.(*net.UDPConn)
	_ = udp.SetReadBuffer(4 << 20) // for bursts; the kernel may allow less
	return &Datagrams{udp, d}, nil
}

// Serve calls handle with each datagram, which it borrows, until ctx ends. The port
// stays open, for any answers that are owed.
func (u *Datagrams) Serve(ctx context.Context, handle func(data []byte, from netip.AddrPort)) error {
	defer context.AfterFunc(ctx, func() { _ = u.SetReadDeadline(time.Now()) })()
	data := make([]byte, 64<<10)
	for count := time.Now(); ctx.Err() == nil; {
		if time.Now().After(count) {
			u.input.droppedKernel.Store(kernelDrops(u.UDPConn))
			count = time.Now().Add(time.Second)
			_ = u.SetReadDeadline(count)
		}
		n, from, err := u.ReadFromUDPAddrPort(data)
		if err == nil {
			handle(data[:n], netip.AddrPortFrom(from.Addr().Unmap(), from.Port()))
		} else if !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
	}
	return nil
}

// Offer logs a datagram's sender in, stores its event without waiting for room or for a
// tenant's rate, and reports whether that was taken. The sender's name is its address.
func (u *Datagrams) Offer(ctx context.Context, from netip.AddrPort, sender Credentials, topic string, event any, qos byte) (Receipt, bool) {
	sender.Client, sender.Address, sender.Request = from.Addr().String(), from.String(), true
	principal, err := u.input.Login(ctx, sender)
	if err != nil {
		return Receipt{}, false
	}
	defer principal.Close()
	p := principal.Publisher()
	if err := p.AddEvent(topic, event, qos); err != nil {
		u.input.Refused(err, "address", from)
		return Receipt{}, false
	}
	receipt, err := p.TrySubmit(ctx)
	if p.taken && p.shed(err) {
		receipt, err = p.TrySubmit(ctx)
	}
	if err != nil {
		p.Discard()
		u.input.droppedFull.Add(1)
	}
	return receipt, err == nil
}

// AddEvent stages a collector's event as a message of JSON.
func (p *Publisher) AddEvent(topic string, event any, qos byte) error {
	payload, err := json.Marshal(event)
	if err != nil {
		return err
	}
	if p.tenant() == nil {
		p.level, _, _ = strings.Cut(topic, "/")
	}
	return p.Add(&message.Message{Topic: topic, Payload: payload, ContentType: "application/json", Text: true, QoS: qos})
}

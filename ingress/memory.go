package ingress

import (
	"cmp"
	"context"
	"math"
	"net"
	"sync/atomic"

	"sluice/internal/budget"
	"sluice/internal/config"
	"sluice/internal/story"
	"sluice/internal/wire/socket"
)

// Limits is the `limits` key.
type Limits struct {
	// ReceiveMemory is for all that peers make Sluice hold: unfinished packets, unpacked bodies,
	// transactions, headers, and HTTP/2 and gRPC streams. Past it peers take turns, and those that
	// stall are disconnected. The default is 64MiB.
	ReceiveMemory config.Size `yaml:"receive_memory"`
	// MaxConnections is for all listeners together, but the admin's. One more is closed
	// unread. The default is 20,000.
	MaxConnections int `yaml:"max_connections"`
	// StoryMemory is for what `sluice why` tells of each client. Past it the client that was heard
	// longest ago is forgotten. The default is 32MiB, and 0 keeps nothing.
	StoryMemory *config.Size `yaml:"story_memory"`
}

// Stories returns an empty book for the clients' stories, or nil if none are to be kept.
func (l Limits) Stories() *story.Book {
	if l.StoryMemory == nil {
		return story.NewBook(32 << 20)
	}
	return story.NewBook(int(min(*l.StoryMemory, math.MaxInt32)))
}

// Check records what is wrong with the settings.
func (l Limits) Check(f config.Faults) {
	if l.MaxConnections < 0 {
		f.At("max_connections").Addf("must not be negative")
	}
}

// SmallPacket is the most that is read of one message from a client that has not logged in.
const SmallPacket = 64 << 10

// Memory is the budget for what is being received, and for the connections that it comes by.
type Memory struct {
	budget *budget.Budget

	connections    atomic.Int64
	maxConnections int64
}

// NewMemory returns the budget of a site.
func NewMemory(l Limits) *Memory {
	return &Memory{budget: budget.New(int64(cmp.Or(l.ReceiveMemory, 64<<20))), maxConnections: int64(cmp.Or(l.MaxConnections, 20_000))}
}

// Budget returns the site's memory for what peers send.
func (d *Input) Budget() *budget.Budget { return d.gate.opts.Memory.budget }

// Reserve readies r to draw on the budget. Its waits end with ctx. If the peer stalls while
// others wait, evict is called from another goroutine, and should end the connection.
func (d *Input) Reserve(ctx context.Context, r *budget.Reservation, evict func(error)) {
	d.Budget().Init(ctx, r, evict)
}

// Loan returns memory for what a client sends while it is pushed back.
func (d *Input) Loan() *budget.Loan { return d.Budget().Loan() }

// Metered makes each of a listener's connections a *budget.Meter over a *socket.Watched.
func (d *Input) Metered(l net.Listener) net.Listener { return meteredListener{l, d} }

type meteredListener struct {
	net.Listener
	input *Input
}

func (l meteredListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return l.input.Budget().Meter(&socket.Watched{Conn: conn}, func(err error) { l.input.Refused(err, "address", conn.RemoteAddr().String()) }), nil
}

// MeterOf returns the meter of a connection that a Metered listener accepted, with TLS over
// it or without.
func MeterOf(conn net.Conn) *budget.Meter {
	for {
		if meter, ok := conn.(*budget.Meter); ok {
			return meter
		}
		conn = conn.(interface{ NetConn() net.Conn }).NetConn()
	}
}

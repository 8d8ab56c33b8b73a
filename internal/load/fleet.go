// Package load is a fleet of MQTT devices that remembers what was acknowledged,
// and an audit of what then arrived.
//
// Each device numbers its messages and reconnects for as long as it is asked to.
// No message is ever offered twice as a new one, so any duplicate that an audit
// finds was made by the server.
package load

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// A Fleet says what to publish. Device 7 of the fleet "pump" is the client pump-7,
// and sends payloads like {"device":"pump-7","seq":0,"pad":"..."} to the topic
// telemetry/pump-7/data.
type Fleet struct {
	Addr     string
	Login    Login
	Name     string  // "device" if empty; two fleets at one server need different names
	Topic    string  // the first levels of the topic; "telemetry" if empty
	Devices  int     // 1 if zero
	InFlight int     // the most that a device sends ahead of its acks; 16 if zero
	Size     int     // of a payload, or as near as its fields allow; 256 if zero
	Count    int     // messages from each device; zero is until Stop
	Rate     float64 // messages a second from each device; zero is as fast as acks allow

	// QoS2 keeps a session, and completes every message after a reconnection.
	// Otherwise the QoS is 1, and what a lost connection left unacknowledged is
	// not sent again: it may arrive or not.
	QoS2 bool
	// Retain has each message retained under a topic of its own, such as
	// telemetry/pump-7/data/000000012.
	Retain bool
}

// A Run is a fleet at work.
type Run struct {
	devices  []*device
	stopping chan struct{}
	stop     func()
	abort    context.CancelFunc
	done     chan struct{}
}

// Start sets the devices going. If ctx ends they hang up at once.
func (f Fleet) Start(ctx context.Context) *Run {
	f.Name, f.Topic = cmp.Or(f.Name, "device"), cmp.Or(f.Topic, "telemetry")
	f.Devices, f.InFlight, f.Size = cmp.Or(f.Devices, 1), min(cmp.Or(f.InFlight, 16), packetIDs), cmp.Or(f.Size, 256)
	r := &Run{stopping: make(chan struct{}), done: make(chan struct{})}
	r.stop = sync.OnceFunc(func() { close(r.stopping) })
	ctx, r.abort = context.WithCancel(ctx)
	var all sync.WaitGroup
	for i := range f.Devices {
		d := &device{fleet: &f, name: fmt.Sprintf("%s-%d", f.Name, i), stopping: r.stopping, start: time.Now()}
		if f.Rate > 0 { // so that they do not all speak at once
			d.start = d.start.Add(time.Duration(float64(i) / float64(f.Devices) / f.Rate * float64(time.Second)))
		}
		r.devices = append(r.devices, d)
		all.Go(func() { d.err = d.run(ctx) })
	}
	go func() {
		all.Wait()
		r.abort()
		close(r.done)
	}()
	return r
}

// Acked returns how many messages have been acknowledged so far.
func (r *Run) Acked() int { return r.sum(func(d *device) *atomic.Int64 { return &d.acks }) }

// Connections returns how many times the server has accepted a device.
func (r *Run) Connections() int {
	return r.sum(func(d *device) *atomic.Int64 { return &d.connections })
}

func (r *Run) sum(counter func(*device) *atomic.Int64) (n int) {
	for _, d := range r.devices {
		n += int(counter(d).Load())
	}
	return n
}

// Stop ends the making of new messages, and is otherwise Wait.
func (r *Run) Stop(ctx context.Context) (*Ledger, error) {
	r.stop()
	return r.Wait(ctx)
}

// Wait waits until every device has sent its Count and has nothing in flight. If
// ctx ends first the devices hang up. The ledger is true even after an error.
func (r *Run) Wait(ctx context.Context) (*Ledger, error) {
	defer context.AfterFunc(ctx, r.abort)()
	<-r.done
	ledger := &Ledger{size: r.devices[0].fleet.Size, accounts: map[string]account{}}
	var failed []error
	for _, d := range r.devices {
		ledger.accounts[d.name] = account{sent: d.next, unacked: append(d.abandoned, span{d.acked, d.next})}
		ledger.Sent += d.next
		if d.err != nil && len(failed) < 3 {
			failed = append(failed, fmt.Errorf("%s, after %d messages: %w", d.name, d.next, d.err))
		}
	}
	ledger.Acked = r.Acked()
	return ledger, errors.Join(failed...)
}

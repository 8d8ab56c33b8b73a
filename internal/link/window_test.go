package link

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"sluice/internal/budget"
	"sluice/internal/message"
)

// lendable is what windows may have of the default budget.
const lendable = 8 << 20

// A fleet is edges whose hub has the default budget.
type fleet struct {
	budget *budget.Budget
	memory Memory
}

func newFleet() *fleet {
	b := budget.New(64 << 20)
	return &fleet{b, NewMemory(b)}
}

// join links an edge over a line with this round trip.
func (f *fleet) join(t *testing.T, roundTrip time.Duration) *rig {
	return connect(t, 0, func(d *Dialer, l *Listener) {
		l.Memory = f.memory
		dial := d.Stream
		d.Stream = func(ctx context.Context, address string) (net.Conn, error) {
			return delay(t.Context(), must(dial(ctx, address)), roundTrip), nil
		}
	})
}

// A longLine delays what is written to it, and takes any amount at once.
type longLine struct {
	net.Conn
	delay   time.Duration
	packets chan packet
}

type packet struct {
	due  time.Time
	data []byte
}

func delay(ctx context.Context, conn net.Conn, by time.Duration) net.Conn {
	if by == 0 {
		return conn
	}
	l := longLine{conn, by, make(chan packet, 1<<14)}
	go func() {
		for {
			select {
			case p := <-l.packets:
				select {
				case <-time.After(time.Until(p.due)):
					_, _ = conn.Write(p.data)
				case <-ctx.Done():
				}
			case <-ctx.Done():
				return
			}
		}
	}()
	return l
}

func (l longLine) Write(b []byte) (int, error) {
	l.packets <- packet{time.Now().Add(l.delay), append([]byte(nil), b...)}
	return len(b), nil
}

// backlog returns the nth batch of a run, which has messages of this size.
func backlog(n, messages, size int) *Batch {
	b, payloads := readings(messages), noise(0, messages*size).Items[0].Message.Payload
	for i := range b.Items {
		b.End = uint64(n*messages + i + 1)
		b.Items[i].Place, b.Items[i].Message.Payload = b.End, payloads[i*size:][:size]
	}
	return b
}

// catchUp sends so many batches, and returns once they are stored.
func catchUp(c *Conn, lane message.Lane, batches, messages, size int) (err error) {
	var wait func(context.Context) error
	for n := range batches {
		wait, err = c.Send(c.Context(), lane, backlog(n, messages, size))
		if err != nil {
			return err
		}
	}
	return wait(c.Context())
}

// held is what a lane's unconfirmed batches make the hub hold, by the sender's account.
func (r *rig) held(lane message.Lane) int {
	s := r.edge.lanes[lane]
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sent.bytes + s.sent.heaviest()
}

func TestAFullHubHoldsNoMoreThanItsBudget(t *testing.T) {
	for name, c := range map[string]struct{ batches, messages, size, overdraft int }{
		"small messages": {4, 1000, 256, 0},
		"large messages": {3, 1, 400 << 10, 2 * 3 * 401 << 10},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f, room, rigs := newFleet(), make(chan struct{}), make([]*rig, 30)
				var sending sync.WaitGroup
				for i := range rigs {
					r := f.join(t, 0)
					rigs[i], r.full[message.Normal] = r, room
					sending.Go(func() {
						if err := catchUp(r.edge, message.Normal, c.batches, c.messages, c.size); err != nil {
							t.Error(err)
						}
					})
				}
				time.Sleep(2 * time.Minute)
				held, used := 0, int(f.budget.Used())
				for _, r := range rigs {
					held += r.held(message.Normal)
				}
				if used > lendable+c.overdraft || held > used+len(rigs)*baseWindow || held < lendable/4 {
					t.Errorf("the hub holds %d bytes, and has paid for %d", held, used)
				}
				if err := catchUp(rigs[0].edge, message.Urgent, 1, 1, 1<<20); err != nil {
					t.Errorf("an urgent message: %v", err)
				}
				close(room)
				sending.Wait()
				time.Sleep(2 * idleWindow)
				for _, r := range rigs {
					if got := r.stored[message.Normal].Load(); got != uint64(c.batches*c.messages) || r.edge.Err() != nil {
						t.Errorf("stored up to %d: %v", got, r.edge.Err())
					}
				}
				if used := f.budget.Used(); used != 0 {
					t.Errorf("idle links have %d bytes", used)
				}
			})
		})
	}
}

func TestALinkAloneFillsALongLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newFleet().join(t, time.Second)
		began := time.Now()
		if err := catchUp(r.edge, message.Bulk, 4*8, 256, 1000); err != nil || time.Since(began) > (4+1)*time.Second {
			t.Errorf("four times 2 MiB took %v: %v", time.Since(began), err)
		}
	})
}

func TestBusyLinksComeToEqualWindows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, rigs := newFleet(), make([]*rig, 4)
		for i := range rigs {
			rigs[i] = f.join(t, time.Second/4)
			go func() { _ = catchUp(rigs[i].edge, message.Bulk, 1<<20, 64, 4000) }()
		}
		time.Sleep(4 * time.Second)
		for _, r := range rigs {
			s := r.edge.lanes[message.Bulk]
			s.mu.Lock()
			if fair := lendable / (len(rigs) + 1); s.claim.window < fair*2/3 || s.claim.window > fair*3/2 {
				t.Errorf("a window is %d bytes, and a fair one %d", s.claim.window, fair)
			}
			s.mu.Unlock()
		}
	})
}

func TestTheLargestMessagePassesASiteThatIsPushedBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet()
		stuck, other := f.join(t, 0), f.join(t, 0)
		stuck.full[message.Bulk] = make(chan struct{})
		must(stuck.edge.Send(t.Context(), message.Bulk, noise(1, lendable/2)))
		if err := must(other.edge.Send(t.Context(), message.Bulk, noise(1, MaxBytes-1000)))(t.Context()); err != nil {
			t.Fatal(err)
		}
		stuck.edge.Close(io.EOF)
		<-stuck.far.Ended()
		synctest.Wait()
		if used := f.budget.Used(); used != 0 {
			t.Errorf("%d bytes were not given back", used)
		}
	})
}

func TestASenderOfVersion1NeedsNoGrant(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := connect(t, 0, func(d *Dialer, _ *Listener) { d.versions = span{1, 1} })
		r.full[message.Bulk] = make(chan struct{})
		go flood(r.edge, message.Bulk, 100<<10)
		time.Sleep(time.Minute)
		if in := r.far.Stats().BytesIn; in < flightBytes || r.edge.Err() != nil {
			t.Errorf("%d bytes crossed: %v", in, r.edge.Err())
		}
	})
}

func TestABatchBeyondTheGrantEndsTheLink(t *testing.T) {
	zeros := readings(1)
	zeros.Items[0].Message.Payload = make([]byte, baseWindow)
	for _, b := range []*Batch{noise(1, baseWindow), zeros} {
		synctest.Test(t, func(t *testing.T) {
			r := connect(t, 0)
			must(r.edge.lanes[message.Bulk].wire.Write(frame(kindBatch, must(b.pack(spoken.Max)))))
			<-r.edge.Ended()
			if !errors.Is(r.far.Err(), errOverrun) || !strings.Contains(r.edge.Err().Error(), errOverrun.Error()) {
				t.Errorf("the hub has %v, and the edge %v", r.far.Err(), r.edge.Err())
			}
		})
	}
}

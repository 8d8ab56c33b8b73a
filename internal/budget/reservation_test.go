package budget

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"
)

const mib = 1 << 20

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantEmpty(t *testing.T, b *Budget) {
	t.Helper()
	if used := b.Used(); used != 0 {
		t.Errorf("%d bytes were not given back", used)
	}
}

// receive reads a message that a peer sends with send, as an adapter would.
func receive(ctx context.Context, b *Budget, size int, send func(io.Writer)) error {
	near, far := net.Pipe()
	defer near.Close()
	go send(far)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	context.AfterFunc(ctx, func() { _ = near.Close() })
	var r Reservation
	b.Init(ctx, &r, cancel)
	defer r.Release()
	got, err := r.ReadAll(io.LimitReader(near, int64(size)), size, size)
	defer got.Free()
	if err != nil {
		return errors.Join(context.Cause(ctx), err)
	}
	return nil
}

// sendAt writes size bytes, with a pause after each piece.
func sendAt(size, piece int, pause time.Duration) func(io.Writer) {
	return func(w io.Writer) {
		for zeros, left := make([]byte, piece), size; left > 0; left -= piece {
			if _, err := w.Write(zeros[:min(left, piece)]); err != nil {
				return
			}
			time.Sleep(pause)
		}
	}
}

func TestPartialHoldersAllFinishWithinTheBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const budget, largest = 4 * mib, 2 * mib // larger than the whole share for large messages
		b, random := New(budget), rand.New(rand.NewPCG(1, 2))
		var peak atomic.Int64
		var all sync.WaitGroup
		for range 60 {
			size := 1 + random.IntN(largest>>random.IntN(8))
			all.Go(func() {
				err := receive(t.Context(), b, size, func(w io.Writer) {
					sendAt(size, 32<<10, time.Millisecond)(writerFunc(func(p []byte) (int, error) {
						peak.Store(max(peak.Load(), b.Used()))
						return w.Write(p)
					}))
				})
				if err != nil {
					t.Errorf("a message of %d bytes: %v", size, err)
				}
			})
		}
		all.Wait()
		time.Sleep(time.Second)
		if got := peak.Load(); got < budget/4 || got > b.small.size+b.large.size+smallLimit+largest {
			t.Errorf("at most %d bytes were held, of a budget of %d", got, budget)
		}
		wantEmpty(t, b)
	})
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestHonestPeersGoOnAmongStalledOnes(t *testing.T) {
	for name, c := range map[string]struct {
		size  int
		stall func(io.Writer)
	}{
		"small":    {60 << 10, sendAt(59<<10, 59<<10, 0)},
		"large":    {mib, sendAt(200<<10, 200<<10, 0)},
		"dripping": {60 << 10, func(w io.Writer) { sendAt(9<<10, 9<<10, 0)(w); sendAt(100, 1, 100*time.Millisecond)(w) }},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b := New(16 * mib)
				ctx, end := context.WithCancel(t.Context())
				var stalled sync.WaitGroup
				var evicted atomic.Int64
				for range 500 {
					stalled.Go(func() {
						if errors.Is(receive(ctx, b, c.size, c.stall), ErrEvicted) {
							evicted.Add(1)
						}
					})
				}
				time.Sleep(time.Millisecond)
				for size, patience := range map[int]time.Duration{Allowance: 0, 10 << 10: time.Second, 200 << 10: time.Second} {
					began := time.Now()
					must(t, receive(ctx, b, size, sendAt(size, size, 0)))
					if took := time.Since(began); took > patience {
						t.Errorf("%d bytes took %v", size, took)
					}
				}
				time.Sleep(time.Hour)
				if n := evicted.Load(); n < 400 || n == 500 {
					t.Errorf("%d of 500 were evicted; all should be but those that fit", n)
				}
				end()
				stalled.Wait()
				wantEmpty(t, b)
			})
		})
	}
}

func TestAHolderIsEvictedOnlyForOthers(t *testing.T) {
	for reading, want := range map[bool]time.Duration{true: 2 * time.Second, false: longestHold} {
		synctest.Test(t, func(t *testing.T) {
			b, evicted := New(mib), make(chan struct{})
			var first, second Reservation
			b.Init(t.Context(), &first, func(error) { close(evicted) })
			b.Init(t.Context(), &second, nil)
			must(t, first.Grow(mib))
			time.Sleep(time.Hour)
			first.Release()
			must(t, first.Grow(mib))
			if reading {
				first.BeginRead()
			}
			go func() {
				<-evicted
				first.Release()
			}()
			began := time.Now()
			must(t, second.Grow(smallLimit+1))
			if took := time.Since(began); took < want/2 || took > want+time.Second {
				t.Errorf("a holder that is reading (%v) was evicted after %v, want about %v", reading, took, want)
			}
			second.Release()
			wantEmpty(t, b)
		})
	}
}

func TestAWaitEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(mib)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		var first, second Reservation
		b.Init(ctx, &first, nil)
		b.Init(ctx, &second, nil)
		must(t, errors.Join(first.Grow(mib), second.Grow(10<<10)))
		if err := second.Grow(mib); !errors.Is(err, context.DeadlineExceeded) || second.Size() != 10<<10 {
			t.Errorf("got %v, and %d bytes", err, second.Size())
		}
		first.Detach()()
		second.Release()
		wantEmpty(t, b)
	})
}

func TestLoansAreRefusedAndNeverWaitedFor(t *testing.T) {
	b := New(16 * mib)
	loan := b.Loan()
	if !loan.Grow(3*mib) || loan.Grow(1) {
		t.Error("lasting loans should come to 3 MiB")
	}
	loan.Add(mib)
	loan.Shrink(2 * mib)
	if b.Used() != 2*mib || !loan.Grow(1) {
		t.Errorf("%d bytes are lent", b.Used())
	}
	loan.Release()
	wantEmpty(t, b)
}

func FuzzReadAll(f *testing.F) {
	for _, size := range []uint16{0, 1, 512, 513, Allowance, Allowance + 1, 8192, 65535} {
		f.Add(size, int32(size), size)
		f.Add(size, int32(-1), size-1)
	}
	f.Fuzz(func(t *testing.T, size uint16, expected int32, limit uint16) {
		sent := make([]byte, size)
		for i := range sent {
			sent[i] = byte(i / 3)
		}
		var r Reservation
		got, err := r.ReadAll(iotest.HalfReader(bytes.NewReader(sent)), int(expected), int(limit))
		defer got.Free()
		if size > limit != errors.Is(err, ErrTooLarge) || err == nil && !bytes.Equal(got.Data(), sent) {
			t.Fatalf("read %d of %d bytes, and %v", len(got.Data()), size, err)
		}
		if r.Size() != len(*got.array) {
			t.Fatalf("%d bytes are reserved for an array of %d", r.Size(), len(*got.array))
		}
	})
}

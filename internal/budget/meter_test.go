package budget

import (
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// endless is a peer that fills every read.
type endless struct{ net.Conn }

func (endless) Read(p []byte) (int, error)  { return len(p), nil }
func (endless) Write(p []byte) (int, error) { return len(p), nil }
func (endless) Close() error                { return nil }

func arrive(m *Meter, size int) error {
	for piece := make([]byte, 1<<10); size >= 0; size -= len(piece) {
		if _, err := m.Read(piece[:min(size, len(piece))]); err != nil {
			return err
		}
	}
	return nil
}

func TestAMeterChargesWhatNoHandlerHasTaken(t *testing.T) {
	b := New(64 * mib)
	m := b.Meter(endless{}, nil)
	want := func(when string, low, high int64) {
		t.Helper()
		must(t, arrive(m, 0))
		if used := b.Used(); used < low || used > high {
			t.Errorf("%s, %d bytes are charged; want %d to %d", when, used, low, high)
		}
	}
	s, err := m.Open(500, true, nil)
	must(t, err)
	want("for one ordinary request", 0, 0)
	must(t, arrive(m, 200<<10))
	_, _ = m.Write(nil)
	want("with its data unread", 170<<10, 200<<10)
	s.BeginRead(0)
	s.EndRead(200<<10, true)
	want("once that is read", 0, 0)
	must(t, arrive(m, 10*mib))
	want("after more framing than the window", 0, Window+HeadLimit)
	s.BeginRead(0)
	_, _ = m.Write(nil)
	want("when the handler is up to date", 0, 0)
	s.Close()
	must(t, arrive(m, 20<<10))
	want("for unfinished headers", 20<<10, smallLimit)
	must(t, m.Close())
	wantEmpty(t, b)
}

func TestAGreedyConnectionMakesWayForAModestOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(16 * mib)
		var ended atomic.Int64
		var streams []*Stream
		open := func(m *Meter) error {
			s, err := m.Open(60<<10, true, func(error) { ended.Add(1) })
			if err == nil {
				streams = append(streams, s)
			}
			return err
		}
		greedy := b.Meter(endless{}, nil)
		for open(greedy) == nil {
		}
		if n := len(streams); n < 40 || n > 44 || ended.Load() > 0 {
			t.Fatalf("%d streams of 70 KiB were let into 3 MiB, and %d ended", n, ended.Load())
		}
		must(t, arrive(greedy, mib))
		synctest.Wait()
		if n := ended.Load(); n < 12 || n > 16 || b.Used() > b.streams.size {
			t.Fatalf("for 1 MiB of data %d streams were ended, and %d bytes are charged", n, b.Used())
		}
		modest := b.Meter(endless{}, nil)
		for range 5 {
			must(t, open(modest))
			synctest.Wait()
		}
		if b.Used() > b.streams.size || len(modest.streams) != 5 {
			t.Errorf("%d bytes are charged, and the modest one has %d streams", b.Used(), len(modest.streams))
		}
		for _, s := range streams {
			s.Close()
		}
		wantEmpty(t, b)
	})
}

func TestStalledHeadersMakeWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, causes := New(mib), make(chan error, 3)
		var meters []*Meter
		for range 3 { // one fits, and one overdraws
			meters = append(meters, b.Meter(endless{}, func(err error) { causes <- err }))
			must(t, arrive(meters[len(meters)-1], 40<<10))
		}
		time.Sleep(time.Minute)
		if len(causes) == 0 || !errors.Is(<-causes, ErrEvicted) {
			t.Error("the third was read, and nobody was evicted for it")
		}
		for _, m := range meters {
			must(t, m.Close())
		}
		wantEmpty(t, b)
	})
}

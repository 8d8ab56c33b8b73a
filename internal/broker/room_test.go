package broker

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"sluice/buffer"
	"sluice/internal/message"
)

var smallBuffer = buffer.Config{MaxSize: 4 << 20}

func padded(n int) string { return fmt.Sprint(n, strings.Repeat(" ", 2000)) }

// offer reports whether a publisher would be acknowledged now.
func (s *site) offer(m *message.Message) bool {
	s.t.Helper()
	batch := s.stage(m)
	defer batch.Reset()
	receipt, err := s.buf.TrySubmit(s.t.Context(), batch)
	if errors.Is(err, buffer.ErrStateFull) {
		return false
	}
	s.must(err)
	s.must(receipt.Wait(s.t.Context()))
	return true
}

// flood publishes until that is pushed back, and returns what was acknowledged.
func (s *site) flood(topic string) (acknowledged []string) {
	s.t.Helper()
	for s.offer(msg(topic, padded(len(acknowledged)), 1)) {
		acknowledged = append(acknowledged, padded(len(acknowledged)))
		if len(acknowledged) > 10_000 {
			s.t.Fatal("the publisher is never pushed back")
		}
	}
	synctest.Wait()
	return acknowledged
}

func (s *site) wantNoDrops() {
	s.t.Helper()
	for reason, n := range s.Stats().Dropped {
		if n > 0 {
			s.t.Fatalf("%d dropped as %s", n, reason)
		}
	}
}

func (s *site) wantSessions(want ...string) {
	s.t.Helper()
	var names []string
	for session := range s.Sessions {
		names = append(names, session.Name)
	}
	slices.Sort(names)
	same(s.t, names, want...)
}

func TestWithNoRoomPublishersWaitAndNothingIsLost(t *testing.T) {
	for filter, topic := range map[string]string{"t": "t", "$share/g/t": "t", "$queue/t": "$queue/t"} {
		t.Run(filter, func(t *testing.T) {
			runOn(t, 1, smallBuffer, Config{}, func(s *site) {
				s.attach(keeper("absent"), at(1, filter)).Close()
				healthy := s.attach(keeper("healthy"), at(1, "other"))
				want := s.flood(topic)
				if st := s.Stats(); !st.Full || st.Largest[0].Messages != len(want) || len(want) < 50 {
					s.t.Fatalf("after %d messages: %+v", len(want), st)
				}
				for _, n := range numbers(20) {
					s.publish(msg("other", n, 1))
					same(s.t, healthy.drain(), n)
				}
				s.wantNoDrops()
				s.powerCut()

				batch, waiting := s.stage(msg(topic, "last", 1)), make(chan error, 1)
				go func() { waiting <- s.buf.Write(s.t.Context(), batch) }()
				s.pass(time.Hour)
				same(s.t, []int{len(waiting)}, 0)
				back := s.attach(keeper("absent"))
				got := back.drain()
				s.must(<-waiting)
				same(s.t, append(got, back.drain()...), append(want, "last")...)
			})
		})
	}
}

func TestASlowSubscriberWithNoSessionLosesNothing(t *testing.T) {
	runOn(t, 1, smallBuffer, Config{Memory: 64 << 10}, func(s *site) {
		slow := s.attach(Client{}, at(1, "t"))
		for range 3 {
			want := s.flood("t")
			s.pass(stuckAfter / 2)
			same(s.t, slow.drain(), want...)
			s.pass(time.Second)
		}
		s.wantNoDrops()
	})
}

func TestASlowSubscriberAtQoS0PushesNobodyBack(t *testing.T) {
	runOn(t, 1, smallBuffer, Config{Memory: 64 << 10}, func(s *site) {
		s.attach(Client{}, at(0, "t"))
		quick := s.attach(keeper("quick"), at(1, "t"))
		for n := 0; s.Stats().Dropped["disk_full"] < 100; n++ {
			same(s.t, []bool{s.offer(msg("t", padded(n), 1))}, true)
			same(s.t, quick.drain(), padded(n))
		}
	})
}

func TestRetainedMessagesPushBackButCanBeReplacedAndCleared(t *testing.T) {
	runOn(t, 1, smallBuffer, Config{}, func(s *site) {
		n := 0
		for s.offer(retained(fmt.Sprint("r/", n), padded(n))) {
			n++
		}
		same(s.t, []bool{s.offer(retained("r/1", padded(2)))}, true)
		s.wantNoDrops()
		s.powerCut()
		same(s.t, []int{len(s.attach(Client{}, at(1, "r/#")).drain())}, n)
		for i := range 10 {
			same(s.t, []bool{s.offer(retained(fmt.Sprint("r/", i), ""))}, true)
		}
		same(s.t, []bool{s.offer(retained("r/new", "x"))}, true)
	})
}

func TestOneTenantsBacklogLeavesRoomForAnother(t *testing.T) {
	runOn(t, 1, smallBuffer, Config{AbandonAfter: time.Hour}, func(s *site) {
		s.SetTenants(map[string]Quota{"a": {}, "b": {}})
		for _, tenant := range []string{"a", "b"} {
			s.attach(Client{Name: tenant, Expiry: Forever, View: inTenant(tenant)}, at(1, "tenants/"+tenant+"/t")).Close()
		}
		s.flood("tenants/a/t")
		for n := range 10 {
			same(s.t, []bool{s.offer(msg("tenants/b/t", padded(n), 1))}, true)
		}
		s.pass(2 * time.Hour)
		s.wantSessions("b")
	})
}

func TestQuietSessionsAreEndedLargestFirstOnlyWhenRoomRunsOut(t *testing.T) {
	runOn(t, 1, smallBuffer, Config{AbandonAfter: time.Hour}, func(s *site) {
		for _, name := range []string{"small", "large", "empty"} {
			s.attach(keeper(name), at(1, name)).Close()
		}
		s.publish(msg("small", "kept", 1))
		s.pass(2 * time.Hour)
		s.wantSessions("empty", "large", "small")
		lost := len(s.flood("large"))
		s.pass(3 * time.Second)
		s.wantSessions("empty", "small")
		if st := s.Stats(); st.Full || st.Abandoned != 1 || st.Dropped["abandoned"] != uint64(lost) {
			s.t.Fatalf("%+v", st)
		}
		s.powerCut()
		same(s.t, []bool{s.attach(keeper("large")).Resumed()}, false)
		same(s.t, s.attach(keeper("small")).drain(), "kept")
	})
}

func TestOnlyAnAcknowledgementPutsAbandonmentOff(t *testing.T) {
	for name, c := range map[string]struct {
		meanwhile func(*site)
		ended     bool
	}{
		"restarts":            {func(s *site) { s.powerCut() }, true},
		"comes back and goes": {func(s *site) { c := s.attach(keeper("k")); c.fetch(); c.Close() }, true},
		"stays through a restart": {func(s *site) {
			s.powerCut()
			s.attach(keeper("k")).fetch()
		}, true},
		"acknowledges one": {func(s *site) {
			c := s.attach(keeper("k"))
			c.Ack(c.fetch()[0].ID)
			s.pass(time.Second)
			s.powerCut()
			s.flood("t")
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			runOn(t, 1, smallBuffer, Config{AbandonAfter: time.Hour}, func(s *site) {
				s.attach(keeper("k"), at(1, "t")).fetch()
				s.flood("t")
				for range 2 {
					s.pass(25 * time.Minute)
					c.meanwhile(s)
				}
				s.pass(9 * time.Minute)
				s.wantSessions("k")
				s.pass(2 * time.Minute)
				same(s.t, []bool{s.Stats().Sessions == 0}, c.ended)
			})
		})
	}
}

func TestASubscriberThatWasOwedNothingIsNotQuiet(t *testing.T) {
	runOn(t, 1, smallBuffer, Config{AbandonAfter: time.Hour}, func(s *site) {
		c := s.attach(keeper("k"), at(1, "t"))
		c.fetch()
		s.pass(2 * time.Hour)
		s.powerCut()
		want := s.flood("t")
		s.pass(30 * time.Minute)
		same(s.t, s.attach(keeper("k")).drain(), want...)
	})
}

func TestAStuckSubscriberWithNoSessionIsDisconnected(t *testing.T) {
	runOn(t, 1, smallBuffer, Config{Memory: 64 << 10}, func(s *site) {
		told := make(chan error, 1)
		stuck := s.attach(Client{End: func(cause error) { told <- cause }}, at(1, "t"))
		s.pass(time.Hour)
		s.flood("t")
		stuck.fetch()
		s.pass(stuckAfter + 3*time.Second)
		_, err := stuck.Fetch(s.t.Context(), nil)
		if len(told) == 0 || !errors.Is(<-told, ErrEnded) || !errors.Is(err, ErrEnded) || s.Stats().Full {
			s.t.Fatalf("Fetch gave %v; %+v", err, s.Stats())
		}
	})
}

func TestSessionsThatReturnTogetherShareAWindowAndMissNothing(t *testing.T) {
	run(t, Config{}, func(s *site) {
		const sessions, each = 400, 300
		for _, name := range numbers(sessions) {
			s.attach(keeper(name), at(1, "t")).Close()
		}
		var all []*message.Message
		for _, n := range numbers(each) {
			all = append(all, msg("t", n, 1))
		}
		s.publish(all...)
		s.powerCut()
		var clients []*client
		var first [][]Delivery
		for _, name := range numbers(sessions) {
			c := s.attach(keeper(name))
			clients, first = append(clients, c), append(first, c.fetch())
		}
		same(s.t, []int{len(first[0]), len(first[sessions-1])}, 256, streamWindow/sessions/8)
		sent := len(slices.Concat(first...))
		if most := streamWindow + (sessions-crowd)*streamWindow/crowd/8; sent > most || s.streamed.Load() != int64(sent) {
			s.t.Fatalf("%d are in flight, %d are counted, and at most %d may be", sent, s.streamed.Load(), most)
		}
		s.publish(msg("t", fmt.Sprint(each), 1))
		for i, c := range clients {
			for _, d := range first[i] {
				c.Ack(d.ID)
			}
			same(s.t, append(payloads(first[i]), c.drain()...), numbers(each+1)...)
		}
		same(s.t, []int64{s.streamed.Load()}, 0)
	})
}

func TestACrowdIsWokenOnlyAsTurnsToReadComeFree(t *testing.T) {
	run(t, Config{MaxInFlight: 1}, func(s *site) {
		names := numbers(2 * crowd)
		for _, name := range names {
			s.attach(keeper(name), at(1, "t")).Close()
		}
		s.publish(msg("t", "a", 1), msg("t", "b", 1))
		var clients []*client
		var ids []uint16
		for _, name := range names {
			c := s.attach(keeper(name))
			clients, ids = append(clients, c), append(ids, c.fetch()[0].ID)
		}
		woken := func() (n int) {
			synctest.Wait()
			for _, c := range clients {
				if c.woken.Load() {
					n++
				}
			}
			return n
		}
		for range crowdReaders {
			s.turns <- struct{}{}
		}
		for i, c := range clients {
			c.Ack(ids[i])
		}
		clients[0].Close()
		whileBusy := woken()
		for range crowdReaders {
			<-s.turns
		}
		same(s.t, []int{whileBusy, woken()}, 0, len(clients)-1) // though none of them has fetched
		for _, c := range clients[1:] {
			same(s.t, c.drain(), "b")
		}
	})
}

func TestAnOperatorDropsASessionOrEmptiesAQueue(t *testing.T) {
	runOn(t, 1, buffer.Config{SyncInterval: time.Second}, Config{}, func(s *site) {
		s.attach(keeper("\x00ann\x00k"), at(1, "t"))
		s.publish(msg("t", "a", 1), msg("$queue/jobs", "old", 1))
		_, err := s.buf.Submit(s.t.Context(), s.stage(msg("$queue/jobs", "on its way", 1)))
		s.must(err)
		for _, found := range slices.SortedFunc(s.Sessions, LargestFirst) {
			full, err := s.Session(found.ID)
			s.must(err)
			if full.Kind == KindPersistent && (full.Name != "k" || full.User != "ann" || full.Messages != 1 || full.Subscriptions[0] != Filter{"t", 1}) {
				s.t.Fatalf("%+v", full)
			}
			_, err = s.Drop(s.t.Context(), found.ID)
			s.must(err)
		}
		s.publish(msg("$queue/jobs", "new", 1))
		same(s.t, []int{s.Stats().Queued, s.Stats().Sessions}, 1, 0)
		s.powerCut()
		same(s.t, s.attach(Client{}, at(1, "$queue/jobs")).drain(), "new")
		if _, err := s.Drop(s.t.Context(), 1<<40); !errors.Is(err, ErrNoSession) || s.Stats().Sessions != 1 {
			s.t.Fatal(err)
		}
	})
}

func TestAFullDiskDelaysTheAckAndLosesNothing(t *testing.T) {
	runOn(t, 1, buffer.Config{MaxSize: 16 << 20}, Config{}, func(s *site) {
		s.attach(keeper("k"), at(1, "t")).Close()
		s.disk.SetCapacity(0)
		var want []string
		for n := range 200 {
			want = append(want, padded(n))
		}
		done := make(chan error, 1)
		go func() {
			var err error
			for _, payload := range want {
				err = errors.Join(err, s.buf.Write(s.t.Context(), s.stage(msg("t", payload, 1))))
			}
			done <- err
		}()
		s.pass(time.Hour)
		same(s.t, []int{len(done)}, 0)
		s.disk.SetCapacity(1 << 30)
		s.must(<-done)
		s.stop()
		s.open()
		same(s.t, s.attach(keeper("k")).drain(), want...)
	})
}

func TestShortBacklogsShareTheWindowUntilTheyAreSettled(t *testing.T) {
	run(t, Config{}, func(s *site) {
		s.attach(keeper("k"), at(1, "t")).Close()
		s.publish(msg("t", "a", 1), msg("t", "b", 1))
		c := s.attach(keeper("k"))
		for _, d := range c.fetch() {
			same(s.t, []int64{s.streaming.Load()}, 1)
			c.Ack(d.ID)
		}
		same(s.t, []int64{s.streaming.Load()}, 0)
	})
}

func TestAFlightsTermsDoNotKeepItsMessageInMemory(t *testing.T) {
	data := appendOutgoing(nil, terms{qos: 1}, msg("t", strings.Repeat("x", 256), 1))
	stored := weak.Make(&data[0])
	kept, err := decodeOutgoing(data, new(message.Message))
	runtime.GC()
	if err != nil || stored.Value() != nil {
		t.Fatalf("the stored bytes are still held; error: %v", err)
	}
	runtime.KeepAlive(kept)
}

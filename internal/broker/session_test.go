package broker

import (
	"errors"
	"testing"
	"time"

	"sluice/buffer"
	"sluice/buffer/simdisk"
)

func (s *site) keys() (all []string) {
	s.pass(time.Second)
	s.must(s.buf.Scan(statePrefix, func(key string, _ []byte) error { all = append(all, key); return nil }))
	return append(all, s.buf.Queues("")...)
}

func TestAPersistentSessionSurvivesAPowerCut(t *testing.T) {
	run(t, Config{}, func(s *site) {
		c := s.attach(keeper("k"), at(0, "t"), at(1, "gone"), at(1, "$share/g/shared"))
		c.take(Subscription{Filter: "t", QoS: 1, ID: 9})
		existed, err := c.Unsubscribe(s.t.Context(), "gone", "never")
		s.must(err)
		same(s.t, existed, true, false)
		c.Close()
		s.publish(msg("t", "a", 1), msg("t", "unacknowledged", 0), msg("shared", "s", 1))
		s.powerCut()
		s.publish(msg("t", "b", 1), msg("gone", "x", 1))
		s.powerCut()
		c = s.attach(keeper("k"))
		got := c.fetch()
		same(s.t, payloads(got), "a", "b", "s")
		same(s.t, got[1].SubscriptionIDs, 9)
		c.Ack(got[0].ID, got[2].ID)
		s.must(c.Sync(s.t.Context()))
		s.powerCut()
		same(s.t, s.attach(keeper("k")).drain(), "b")
	})
}

func TestASessionThatEndsLeavesNothing(t *testing.T) {
	endings := map[string]func(*site, *client){
		"clean start": func(s *site, _ *client) { s.attach(Client{Name: "k", Clean: true}).Close() },
		"expiry":      func(s *site, c *client) { c.Close(); s.pass(time.Hour) },
		"expiry set to zero": func(_ *site, c *client) {
			c.SetExpiry(0)
			c.Close()
		},
		"expiry across restarts": func(s *site, _ *client) {
			for range 3 {
				s.powerCut()
				same(s.t, []int{s.Stats().Sessions}, 1)
				s.pass(21 * time.Minute)
			}
		},
	}
	for name, end := range endings {
		t.Run(name, func(t *testing.T) {
			run(t, Config{MaxInFlight: 1}, func(s *site) {
				c := s.attach(Client{Name: "k", Expiry: time.Hour}, at(2, "t"), at(1, "$share/g/t"))
				s.publish(msg("t", "a", 2), msg("t", "b", 2))
				c.fetch()
				own := &buffer.Batch{}
				own.Put(c.StatePrefix()+"x", []byte("x"))
				s.must(s.buf.Write(s.t.Context(), own))
				late := s.stage(msg("t", "late", 1))
				end(s, c)
				if c.s.b == s.Broker {
					s.must(s.buf.Write(s.t.Context(), late))
				}
				same(s.t, s.keys())
				if st := s.Stats(); st.Sessions+st.Subscriptions != 0 || s.attach(keeper("k")).Resumed() {
					s.t.Fatalf("%+v", st)
				}
			})
		})
	}
}

func TestLimitsAndBadFilters(t *testing.T) {
	run(t, Config{MaxSessions: 1, MaxSubscriptions: 1}, func(s *site) {
		c := s.attach(Client{}, at(0, "a"))
		if _, err := s.Attach(s.t.Context(), Client{}); !errors.Is(err, ErrLimit) {
			s.t.Fatal(err)
		}
		for filter, want := range map[string]error{
			"a": nil, "b": ErrLimit, "a+": ErrFilter, "$share/g": ErrFilter, "$share//t": ErrFilter, "$share/+/t": ErrFilter, "$queue/#": ErrFilter,
		} {
			if refusals, _ := c.Subscribe(s.t.Context(), at(0, filter)); !errors.Is(refusals[0], want) {
				s.t.Errorf("%s: got %v, want %v", filter, refusals[0], want)
			}
		}
	})
}

func TestWills(t *testing.T) {
	who := func(delay, expiry time.Duration) Client {
		return Client{Name: "d", Expiry: expiry, Will: retained("state", "offline"), WillDelay: delay}
	}
	cases := map[string]func(s *site){
		"dropped": func(s *site) {
			c := s.attach(who(0, 0))
			c.DropWill()
			c.Close()
			s.pass(time.Second)
			s.powerCut()
			s.wantWills()
		},
		"before the takeover returns": func(s *site) {
			watcher := s.attach(Client{}, at(1, "state"))
			s.attach(who(0, Forever))
			s.attach(keeper("d"))
			s.publish(retained("state", "online"))
			same(s.t, watcher.drain(), "offline", "online")
		},
		"delayed": func(s *site) {
			s.attach(who(time.Minute, Forever)).Close()
			s.pass(30 * time.Second)
			s.powerCut()
			s.pass(29 * time.Second)
			s.wantWills()
			s.pass(2 * time.Second)
			s.wantWills("offline")
		},
		"back in time": func(s *site) {
			s.attach(who(time.Minute, Forever)).Close()
			s.attach(keeper("d"))
			s.pass(time.Hour)
			s.powerCut()
			s.wantWills()
		},
		"the session ends first": func(s *site) {
			s.attach(who(time.Hour, time.Minute)).Close()
			s.pass(time.Minute)
			s.wantWills("offline")
			s.attach(who(time.Hour, Forever))
			s.attach(Client{Name: "d", Clean: true})
			s.wantWills("offline", "offline")
		},
		"after a crash, once": func(s *site) {
			s.attach(who(0, 0))
			s.powerCut()
			s.wantWills("offline")
			s.pass(time.Second)
			s.powerCut()
			s.wantWills("offline")
		},
	}
	for name, f := range cases {
		t.Run(name, func(t *testing.T) { run(t, Config{}, f) })
	}
}

func TestAWillArrivesOnceWhereverThePowerIsCut(t *testing.T) {
	for writes := range 8 {
		runOn(t, uint64(writes), buffer.Config{}, Config{}, func(s *site) {
			s.attach(keeper("watcher"), at(1, "state")).Close()
			c := s.attach(Client{Name: "d", Will: msg("state", "offline", 1)})
			s.pass(time.Second)
			left := writes
			s.disk.Inject(func(string, string) simdisk.Fault {
				left--
				if left < 0 {
					return simdisk.PowerCut
				}
				return simdisk.None
			})
			c.Close()
			s.pass(time.Second)
			s.disk.Inject(nil)
			s.powerCut()
			same(s.t, s.attach(keeper("watcher")).drain(), "offline")
		})
	}
}

func TestMaxSessionExpiryEndsASessionThatAskedForLonger(t *testing.T) {
	run(t, Config{MaxSessionExpiry: time.Hour}, func(s *site) {
		s.attach(keeper("back"), at(1, "t")).Close()
		s.attach(keeper("gone"), at(1, "t")).Close()
		s.pass(40 * time.Minute)
		s.powerCut()
		s.attach(keeper("back")).Close()
		s.pass(40 * time.Minute)
		same(s.t, []bool{s.attach(keeper("back")).Resumed(), s.attach(keeper("gone")).Resumed()}, true, false)
	})
}

func TestQueueQoS0KeepsThemForAnAbsentSessionInOrder(t *testing.T) {
	run(t, Config{QueueQoS0: true}, func(s *site) {
		s.attach(keeper("k"), at(1, "t")).Close()
		s.publish(msg("t", "a", 0), msg("t", "b", 1), msg("t", "c", 0))
		s.powerCut()
		same(s.t, s.attach(keeper("k")).drain(), "a", "b", "c")
		s.pass(time.Second)
		s.powerCut()
		same(s.t, s.attach(keeper("k")).drain())
	})
}

package broker

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"sluice/buffer"
	"sluice/internal/message"
)

func TestOverlappingSubscriptionsGiveOneDelivery(t *testing.T) {
	for _, who := range []Client{{}, keeper("k")} {
		run(t, Config{}, func(s *site) {
			c := s.attach(who, Subscription{Filter: "a/#", ID: 7}, Subscription{Filter: "a/+", QoS: 2, ID: 300, RetainAsPublished: true})
			other := s.attach(Client{}, at(0, "#"))
			s.publish(retained("a/b", "x"), msg("b", "y", 2))
			got := c.fetch()
			same(s.t, payloads(got), "x")
			same(s.t, slices.Sorted(slices.Values(got[0].SubscriptionIDs)), 7, 300)
			if d := got[0]; d.QoS != 1 || !d.Retain || d.ID == 0 {
				s.t.Fatalf("got %+v", d)
			}
			got = other.fetch()
			same(s.t, payloads(got), "x", "y")
			if d := got[0]; d.QoS != 0 || d.Retain || d.ID != 0 {
				s.t.Fatalf("got %+v", d)
			}
		})
	}
}

func TestNoLocalSkipsOnlyThePublisher(t *testing.T) {
	run(t, Config{}, func(s *site) {
		a, b := s.attach(Client{}, Subscription{Filter: "t", NoLocal: true}), s.attach(Client{}, Subscription{Filter: "t", NoLocal: true})
		m := msg("t", "x", 0)
		m.Origin = a.Origin()
		s.publish(m)
		same(s.t, a.drain())
		same(s.t, b.drain(), "x")
	})
}

func TestNothingIsSeenBeforeItsSyncOrFromADiscardedBatch(t *testing.T) {
	runOn(t, 1, buffer.Config{SyncInterval: time.Minute}, Config{}, func(s *site) {
		volatile, kept := s.attach(Client{}, at(1, "#")), s.attach(keeper("k"), at(1, "#"))
		s.stage(retained("t", "discarded"), msg("$queue/q", "discarded", 1)).Reset()
		for _, m := range []string{"first", "second"} {
			_, err := s.buf.Submit(s.t.Context(), s.stage(msg("t", m, map[string]byte{"first": 1}[m])))
			s.must(err)
		}
		same(s.t, append(volatile.drain(), kept.drain()...))
		s.pass(time.Minute)
		same(s.t, append(volatile.drain(), kept.drain()...), "first", "second", "first", "second")
		if st := s.Stats(); st.Retained+st.Queues+st.Queued != 0 {
			s.t.Fatalf("left behind: %+v", st)
		}
	})
}

func TestABurstSpillsToDiskAndKeepsEachPublishersOrder(t *testing.T) {
	run(t, Config{Memory: 64 << 10}, func(s *site) {
		const publishers, each = 4, 1500
		clients := []*client{s.attach(Client{}, at(1, "#")), s.attach(keeper("k"), at(1, "#")), s.attach(Client{}, at(0, "#"))}
		var wg sync.WaitGroup
		for p := range publishers {
			wg.Go(func() {
				random := rand.New(rand.NewPCG(1, uint64(p)))
				for i := range each {
					if _, err := s.buf.Submit(s.t.Context(), s.stage(msg("t", fmt.Sprint(p, " ", i), byte(random.IntN(2))))); err != nil {
						s.t.Error(err)
					}
					if i%100 == 0 {
						<-time.After(time.Millisecond)
					}
				}
			})
		}
		got := make([][]string, len(clients))
		for range 8 {
			s.pass(2 * time.Millisecond)
			got[0] = append(got[0], clients[0].drain()...)
		}
		wg.Wait()
		s.pass(time.Second)
		if items, _ := s.buf.QueueSize(clients[2].s.queue); items == 0 {
			s.t.Fatal("nothing was spilled")
		}
		for i, c := range clients {
			var of [publishers][]string
			for _, payload := range append(got[i], c.drain()...) {
				of[payload[0]-'0'] = append(of[payload[0]-'0'], payload[2:])
			}
			for p := range of {
				same(s.t, of[p], numbers(each)...)
			}
		}
		s.pass(time.Second)
		same(s.t, s.buf.Queues(""))
		same(s.t, []int64{s.inMemory.Load()}, 0)
	})
}

func TestAStalledSubscriberIsBoundedAndDelaysNobody(t *testing.T) {
	for _, who := range []Client{{}, keeper("k")} {
		run(t, Config{MaxQueued: 10}, func(s *site) {
			stalled, quick := s.attach(who, at(1, "t")), s.attach(Client{}, at(1, "t"))
			for _, n := range numbers(25) {
				s.publish(msg("t", n, 1))
				same(s.t, quick.drain(), n)
			}
			same(s.t, stalled.drain(), numbers(10)...)
			same(s.t, []uint64{s.Stats().Dropped["queue_full"]}, 15)
			s.publish(msg("t", "again", 1))
			same(s.t, stalled.drain(), "again")
		})
	}
}

func TestOnlyACrowdThatIsBusyReadingSlowsAPublisher(t *testing.T) {
	for _, c := range []struct {
		reading, stalled, keepingUp int
		slowed                      bool
	}{{reading: 8, slowed: true}, {reading: 7}, {stalled: 8}, {reading: 8, keepingUp: 8}} {
		run(t, Config{}, func(s *site) {
			var clients []*client
			for range c.reading + c.stalled + c.keepingUp {
				clients = append(clients, s.attach(Client{}, at(0, "t")))
			}
			s.publish(slices.Repeat([]*message.Message{msg("t", "x", 0)}, paceBehind+2*fetchMessages)...)
			for _, reader := range clients[:c.reading] {
				_, err := reader.Fetch(s.t.Context(), nil)
				s.must(err)
			}
			for _, quick := range clients[c.reading+c.stalled:] {
				quick.drain()
			}
			start := time.Now()
			s.publish(slices.Repeat([]*message.Message{msg("t", "x", 0)}, 2*fetchMessages)...)
			var want time.Duration
			if c.slowed {
				want = time.Duration(c.reading*fetchMessages) * paceEarning
			}
			same(s.t, []time.Duration{time.Since(start)}, want)
		})
	}
}

func TestWindowNackAndResume(t *testing.T) {
	run(t, Config{}, func(s *site) {
		who := Client{Name: "k", Expiry: time.Hour, Window: 2}
		c := s.attach(who, at(1, "t"))
		s.publish(msg("t", "a", 1), msg("t", "b", 1), msg("t", "c", 1), msg("t", "d", 1))
		first := c.fetch()
		same(s.t, payloads(first), "a", "b")
		c.Nack(first[0].ID)
		same(s.t, payloads(c.fetch()), "a")
		c.Ack(first[0].ID)
		same(s.t, payloads(c.fetch()), "c")

		evicted := false
		c.evict = func() { evicted = true }
		who.Window = 1
		next := s.attach(who)
		c.Ack(first[1].ID) // too late
		again := next.fetch()
		same(s.t, payloads(again), "b")
		if _, err := c.Fetch(s.t.Context(), nil); !errors.Is(err, errLeft) || !evicted || !next.Resumed() || !again[0].Dup || again[0].ID != first[1].ID {
			s.t.Fatalf("old Fetch %v, evicted %v, sent again as %+v", err, evicted, again[0])
		}
		next.Ack(again[0].ID)
		same(s.t, next.drain(), "c", "d")
	})
}

func TestPacketIDsWrapAroundThoseInFlight(t *testing.T) {
	w := window{flights: []flight{{id: 65535}, {id: 1}, {id: 3}}}
	seen := map[uint16]int{}
	for range 2 * (65535 - 3) {
		seen[w.newID()]++
	}
	same(t, []int{len(seen), seen[0], seen[1], seen[2], seen[3], seen[65534], seen[65535]}, 65532, 0, 0, 2, 0, 2, 0)
}

// The receiver here is MQTT's: it takes a message unless it holds its packet id,
// and forgets the id on a release.
func TestQoS2ArrivesOnceThroughPowerCuts(t *testing.T) {
	for seed := range uint64(10) {
		for _, filter := range []string{"t", "$share/g/t"} {
			t.Run(fmt.Sprint("seed ", seed, " ", filter), func(t *testing.T) {
				runOn(t, seed, buffer.Config{SyncInterval: time.Second}, Config{MaxInFlight: 5}, func(s *site) {
					random := rand.New(rand.NewPCG(seed, 0))
					c := s.attach(keeper("k"), at(2, filter))
					for _, n := range numbers(20) {
						s.publish(msg("t", n, 2))
					}
					var got []string
					holds := map[uint16]bool{}
					interrupted := func() bool {
						switch random.IntN(24) {
						case 0:
							s.powerCut()
						case 1:
							c.Close()
						default:
							return false
						}
						c = s.attach(keeper("k"))
						return true
					}
					for batch := c.fetch(); len(batch) > 0; batch = c.fetch() {
						for _, d := range batch {
							if interrupted() {
								break
							}
							if !d.Release && !holds[d.ID] {
								got = append(got, string(d.Message.Payload))
							}
							if holds[d.ID] = !d.Release; interrupted() {
								break
							}
							if d.Release {
								c.Ack(d.ID)
							} else if known, err := c.Received(d.ID); !known || err != nil {
								s.t.Fatal("unknown id", d.ID)
							}
						}
					}
					same(s.t, got, numbers(20)...)
				})
			})
		}
	}
}

func TestMessagesExpireWhileTheyWait(t *testing.T) {
	run(t, Config{}, func(s *site) {
		s.attach(keeper("k"), at(1, "t")).Close()
		short, long := msg("t", "short", 1), msg("t", "long", 1)
		short.TTL, long.TTL = time.Minute, time.Hour
		s.publish(short, long)
		s.pass(2 * time.Minute)
		s.powerCut()
		same(s.t, s.attach(keeper("k")).drain(), "long")
		same(s.t, []uint64{s.Stats().Dropped["expired"]}, 1)
	})
}

func TestSharedSubscriptionsTakeTurnsAndPassOnWhatALeaverHad(t *testing.T) {
	run(t, Config{}, func(s *site) {
		a, b := s.attach(Client{}, at(1, "$share/g/t/#")), s.attach(Client{}, at(1, "$share/g/t/#"))
		alone := s.attach(Client{}, at(0, "$share/h/t/#"))
		for _, n := range numbers(6) {
			s.publish(retained("t/x", n))
		}
		same(s.t, alone.drain(), numbers(6)...)
		same(s.t, payloads(b.fetch()), "0", "2", "4")
		same(s.t, a.drain(), "1", "3", "5")
		b.Close()
		same(s.t, a.drain(), "0", "2", "4")
		a.take(at(1, "$share/late/t/#"))
		same(s.t, a.drain())
	})
}

func TestAQueueKeepsMessagesUntilOneConsumerAcknowledges(t *testing.T) {
	run(t, Config{MaxQueued: 4, MaxQueues: 1}, func(s *site) {
		for _, n := range numbers(4) {
			s.publish(msg("$queue/jobs", n, 0))
		}
		for _, topic := range []string{"$queue/jobs", "$queue/second"} {
			var batch buffer.Batch
			if _, err := s.Offer(&batch, msg(topic, "x", 1)); !errors.Is(err, ErrLimit) || batch.Size() > 0 {
				s.t.Fatalf("%s took one too many: %v", topic, err)
			}
		}
		s.powerCut()
		a := s.attach(Client{Window: 2}, at(1, "$queue/jobs"))
		held := a.fetch()
		same(s.t, payloads(held), "0", "1")
		b := s.attach(Client{}, at(1, "$queue/jobs"))
		same(s.t, b.drain(), "2", "3")
		a.Nack(held[1].ID)
		a.Close()
		same(s.t, slices.Sorted(slices.Values(payloads(b.fetch()))), "0", "1")
		s.must(b.Sync(s.t.Context()))
		s.powerCut()
		last := s.attach(Client{}, at(1, "$queue/jobs"))
		same(s.t, last.drain(), "0", "1")
		last.Close()
		same(s.t, s.attach(Client{}, at(1, "$queue/jobs")).drain())
	})
}

func TestAQueueFeedsAConsumerPastItsWindow(t *testing.T) {
	for qos := range byte(3) {
		run(t, Config{MaxInFlight: 3}, func(s *site) {
			for _, n := range numbers(50) {
				s.publish(msg("$queue/jobs", n, 2))
			}
			c := s.attach(Client{}, at(qos, "$queue/jobs"))
			same(s.t, c.drain(), numbers(50)...)
			c.Close()
			s.pass(time.Minute)
			same(s.t, []int{s.Stats().Queues}, 0)
		})
	}
}

func TestABusyQueueDoesNotStarveASessionsOwnSubscriptions(t *testing.T) {
	run(t, Config{MaxInFlight: 2}, func(s *site) {
		for _, n := range numbers(50) {
			s.publish(msg("$queue/jobs", n, 1))
		}
		c := s.attach(Client{}, at(1, "$queue/jobs"), at(1, "cmd"))
		s.publish(msg("cmd", "stop", 1))
		if i := slices.Index(c.drain(), "stop"); i < 0 || i > 2 {
			s.t.Fatal("the command came at", i)
		}
	})
}

func TestSystemTopics(t *testing.T) {
	run(t, Config{}, func(s *site) {
		all, c := s.attach(Client{}, at(0, "#")), s.attach(Client{}, at(0, "$SYS/broker/clients/connected"))
		s.publish(retained("$SYS/broker/clients/connected", "forged"))
		same(s.t, c.drain(), "2")
		s.attach(Client{})
		s.pass(systemInterval)
		same(s.t, c.drain(), "3")
		same(s.t, all.drain())
	})
}

func TestSystemLoadsAreMovingAveragesForEachMinute(t *testing.T) {
	run(t, Config{}, func(s *site) {
		for range 6 {
			s.Traffic().Received.Add(Tally{Packets: 100})
			s.pass(systemInterval)
		}
		// A minute at 600 a minute, from nothing, gives 600 * (1 - e^(-1/minutes)).
		same(s.t, s.attach(Client{}, at(0, "$SYS/broker/load/messages/received/+")).drain(), "379.27", "108.76", "38.70")
	})
}

func TestABridgesStateTopicIsAMessageLikeAnyOther(t *testing.T) {
	run(t, Config{}, func(s *site) {
		s.publish(retained("$SYS/broker/connection/site.b/state", "1"), retained("$SYS/broker/connection/site.b/other", "x"))
		same(s.t, s.attach(Client{}, at(0, "$SYS/broker/connection/#")).drain(), "1")
	})
}

func TestAMessageThatNobodyWantsAllocatesNothing(t *testing.T) {
	run(t, Config{}, func(s *site) {
		s.attach(Client{}, at(1, "cmd/+/x"))
		var batch buffer.Batch
		m := msg("cmd/a/b", strings.Repeat("x", 256), 1)
		same(s.t, []float64{testing.AllocsPerRun(1000, func() {
			if taken, _ := s.Offer(&batch, m); taken {
				s.t.Fatal("taken")
			}
		})}, 0)
	})
}

func BenchmarkFanOut(b *testing.B) {
	buf, err := buffer.Open(buffer.Options{Dir: b.TempDir()})
	if err != nil {
		b.Fatal(err)
	}
	defer buf.Close()
	br, _ := Open(Options{Buffer: buf})
	defer br.Close()
	const subscribers, burst = 100, 100
	var round sync.WaitGroup
	for i := range subscribers {
		wake := make(chan struct{}, 1)
		c, _ := br.Attach(b.Context(), Client{Name: strconv.Itoa(i), Wake: func() {
			select {
			case wake <- struct{}{}:
			default:
			}
		}})
		_, _ = c.Subscribe(b.Context(), at(1, "t/#"))
		go func() {
			var out []Delivery
			for {
				select {
				case <-wake:
				case <-b.Context().Done():
					return
				}
				for out, _ = c.Fetch(b.Context(), out[:0]); len(out) > 0; out, _ = c.Fetch(b.Context(), out[:0]) {
					for _, d := range out {
						c.Ack(d.ID)
					}
					round.Add(-len(out))
				}
			}
		}()
	}
	m := msg("t/x", strings.Repeat("x", 256), 1)
	for b.Loop() {
		var batch buffer.Batch
		for range burst {
			_, _ = br.Offer(&batch, m)
		}
		round.Add(subscribers * burst)
		_, _ = buf.Submit(b.Context(), &batch)
		round.Wait()
	}
	b.ReportMetric(float64(b.N*subscribers*burst)/b.Elapsed().Seconds(), "deliveries/s")
}

// Whoever settles a delivery holds its session's lock, which the dispatcher needs too.
func TestAStuckDiskDoesNotHoldUpAnAcknowledgement(t *testing.T) {
	runOn(t, 1, buffer.Config{MaxSize: buffer.MinSize}, Config{}, func(s *site) {
		c := s.attach(keeper("c"), at(2, "t"))
		s.publish(msg("t", "once", 2))
		id := c.fetch()[0].ID

		s.disk.SetCapacity(0)
		defer s.disk.SetCapacity(1 << 30)
		for range 2 { // one commit that cannot be written, and a full one behind it
			var batch buffer.Batch
			batch.Put("large", make([]byte, 64<<10))
			_, err := s.buf.Submit(t.Context(), &batch)
			s.must(err)
			s.pass(time.Second)
		}
		received := make(chan bool, 1)
		go func() { known, _ := c.Received(id); received <- known }()
		synctest.Wait()
		if len(received) == 0 {
			t.Error("a PUBREC waits for the disk")
		}
	})
}

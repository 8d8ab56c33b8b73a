package broker

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"sluice/buffer"
	"sluice/internal/message"
)

func TestRetainedMessagesSurviveAPowerCut(t *testing.T) {
	run(t, Config{}, func(s *site) {
		s.publish(retained("a", "top"), retained("a/b", "old"), retained("a/c", "gone"), retained("ab", "other"), retained("$x/a", "hidden"))
		s.publish(retained("a/b", "new"), retained("a/c", ""))
		s.powerCut()
		for filter, want := range map[string][]string{
			"a/#": {"top", "new"}, "a": {"top"}, "+/b": {"new"}, "#": {"top", "new", "other"}, "$x/+": {"hidden"}, "a/c": nil,
		} {
			got := s.attach(Client{}, at(0, filter)).fetch()
			same(s.t, payloads(got), want...)
			if len(got) > 0 && (!got[0].Retain || got[0].QoS != 0) {
				s.t.Fatalf("%+v", got[0])
			}
		}
	})
}

func TestRetainHandling(t *testing.T) {
	run(t, Config{}, func(s *site) {
		s.publish(retained("t", "x"))
		for handling, want := range map[byte]int{RetainedAlways: 2, RetainedIfNew: 1, RetainedNever: 0} {
			sub := Subscription{Filter: "t", RetainHandling: handling}
			same(s.t, []int{len(s.attach(Client{}, sub, sub).drain())}, want)
		}
	})
}

func TestASubscriberEndsOnTheLatestValue(t *testing.T) {
	run(t, Config{}, func(s *site) {
		s.publish(retained("t", "old"))
		slow := s.attach(Client{}, at(1, "t"))
		underWay := s.stage(retained("t", "newer"))
		late := s.attach(Client{}, at(1, "t"))
		same(s.t, late.drain(), "old")
		s.must(s.buf.Write(s.t.Context(), underWay))
		same(s.t, late.drain(), "newer")
		s.publish(retained("t", "newest"))
		same(s.t, slow.drain(), "newer", "newest")
	})
}

func TestRetainedMessagesAreBoundedAndExpire(t *testing.T) {
	run(t, Config{MaxRetained: 1}, func(s *site) {
		live := s.attach(Client{}, at(0, "#"))
		first := retained("a", "first")
		first.TTL = time.Minute
		s.publish(first)
		s.publish(retained("b", "second"))
		same(s.t, live.drain(), "first", "second")
		same(s.t, s.attach(Client{}, at(0, "#")).drain(), "first")
		same(s.t, []uint64{s.Stats().Dropped["not_retained"]}, 1)
		s.pass(2 * time.Minute)
		same(s.t, s.keys())
		s.publish(retained("b", "third"))
		same(s.t, s.attach(Client{}, at(0, "#")).drain(), "third")
	})
}

func TestASubscriptionSeesWhatWasSubmittedBeforeIt(t *testing.T) {
	runOn(t, 1, buffer.Config{SyncInterval: time.Second}, Config{}, func(s *site) {
		s.publish(retained("set", "old"), retained("cleared", "old"))
		_, err := s.buf.Submit(s.t.Context(), s.stage(retained("set", "new"), retained("cleared", "")))
		s.must(err)
		c := s.attach(Client{}, at(1, "#"))
		same(s.t, payloads(c.fetch()))
		s.pass(2 * time.Second)
		got := c.fetch()
		same(s.t, payloads(got), "new")
		same(s.t, []bool{got[0].Retain}, true)
	})
}

func TestAValueThatCrossesASubscriptionComesOnce(t *testing.T) {
	run(t, Config{}, func(s *site) {
		again := s.attach(Client{}, at(1, "t"))
		underWay := s.stage(retained("t", "first"), retained("t", "second"))
		fresh := s.attach(Client{}, at(1, "t"))
		again.take(at(1, "t"))
		s.must(s.buf.Write(s.t.Context(), underWay))
		same(s.t, fresh.drain(), "first", "second")
		same(s.t, again.drain(), "first", "second")
	})
}

func manyRetained(n int) (all []*message.Message, want []string) {
	for i := range n {
		want = append(want, fmt.Sprintf("%05d", i))
		all = append(all, retained("r/"+want[i]+"/state", want[i]))
	}
	return all, want
}

func TestAWildcardStreamsRetainedMessagesAheadOfNewOnes(t *testing.T) {
	run(t, Config{}, func(s *site) {
		all, want := manyRetained(snapshotReach + 100)
		s.publish(append(all, retained("r/zzz/rare", "rare"))...)
		same(s.t, s.attach(Client{}, at(1, "r/+/rare")).drain(), "rare")

		c := s.attach(Client{}, at(1, "r/+/state"))
		first := c.fetch()
		same(s.t, []int{len(first), len(c.s.ready)}, 256, 0)
		s.publish(retained("r/00001/state", "changed"), retained("r/05000/state", "changed too"))
		for _, d := range first {
			c.Ack(d.ID)
		}
		same(s.t, append(payloads(first), c.drain()...), append(slices.Delete(want, 5000, 5001), "changed", "changed too")...)
	})
}

func TestAPersistentSessionGetsTheRestOfItsRetainedMessagesAfterAPowerCut(t *testing.T) {
	run(t, Config{MaxInFlight: 10}, func(s *site) {
		all, want := manyRetained(100)
		s.publish(all...)
		c := s.attach(keeper("k"), at(1, "r/#"))
		for _, d := range c.fetch()[:4] {
			c.Ack(d.ID)
		}
		s.publish(retained("r/00099/state", "changed"))
		s.pass(time.Second)
		s.powerCut()
		same(s.t, s.attach(keeper("k")).drain(), append([]string{"changed"}, want[4:99]...)...)
		s.pass(time.Second)
		s.powerCut()
		same(s.t, s.attach(keeper("k")).drain())
	})
}

func TestAnExpiredValueIsSweptAndANewerOneIsNot(t *testing.T) {
	brief := func(topic string) *message.Message {
		m := retained(topic, "brief")
		m.TTL = time.Minute
		return m
	}
	run(t, Config{}, func(s *site) {
		s.publish(brief("a"), brief("b"))
		s.stage(retained("a", "never submitted")).Reset()
		s.pass(2 * time.Minute)
		s.publish(brief("c"))
		same(s.t, s.keys(), retainedPrefix+"c")
		s.powerCut()
		s.pass(2 * time.Minute)
		same(s.t, s.keys())
	})
	// A new value is submitted at each point of the sweep in turn.
	for delay := range 12 {
		runOn(t, 1, buffer.Config{SyncInterval: 4 * time.Second}, Config{}, func(s *site) {
			s.publish(brief("t"))
			s.pass(time.Minute + time.Duration(delay)*time.Second)
			s.publish(msg("$queue/busy", "x", 1))
			s.publish(retained("t", "lasting"))
			s.pass(time.Minute)
			same(s.t, s.attach(Client{}, at(1, "t")).drain(), "lasting")
		})
	}
}

package broker

import (
	"testing"
	"time"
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

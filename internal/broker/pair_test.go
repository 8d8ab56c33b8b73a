package broker

import (
	"testing"
	"time"

	"sluice/internal/message"
)

func local(topic, payload string) *message.Message {
	m := retained(topic, payload)
	m.Site = "east"
	return m
}

// fromWest is a value that came in at the other site, so long from now.
func fromWest(topic, payload string, when time.Duration) *message.Message {
	m := retained(topic, payload)
	m.ID, m.Site, m.Rank = message.ID{Run: 1, Seq: 1}, "west", time.Now().Add(when).UnixNano()
	return m
}

func runPaired(t *testing.T, f func(s *site)) {
	run(t, Config{}, func(s *site) {
		s.SetPaired(true)
		f(s)
	})
}

func (s *site) wantRetained(topic string, want ...string) {
	s.t.Helper()
	same(s.t, s.attach(Client{}, at(1, topic)).drain(), want...)
}

func TestALateValueOfThePairIsDeliveredAndNotRetained(t *testing.T) {
	runPaired(t, func(s *site) {
		s.publish(local("set", "new"), local("cleared", "old"), local("cleared", ""))
		s.pass(time.Second)
		s.powerCut()
		s.SetPaired(true)
		live := s.attach(Client{}, at(1, "set"))
		s.publish(fromWest("set", "late", -time.Minute), fromWest("cleared", "late", -time.Minute))
		same(s.t, live.drain(), "new", "late")
		s.wantRetained("set", "new")
		s.wantRetained("cleared")

		s.publish(fromWest("set", "newer", time.Minute), fromWest("cleared", "newer", time.Minute))
		s.wantRetained("#", "newer", "newer")
	})
}

func TestAValueReplacesOneFromAClockThatIsAhead(t *testing.T) {
	runPaired(t, func(s *site) {
		theirs, ours := fromWest("t", "theirs", time.Hour), local("t", "ours")
		s.publish(theirs)
		s.publish(ours)
		s.wantRetained("t", "ours")
		same(s.t, []bool{rankOf(theirs).below(rankOf(ours))}, true)
	})
}

func TestTheHigherValueStaysWhicheverIsSubmittedFirst(t *testing.T) {
	runPaired(t, func(s *site) {
		lower, higher := s.stage(local("t", "lower")), s.stage(fromWest("t", "higher", time.Second))
		s.must(s.buf.Write(s.t.Context(), higher))
		for range 3 { // so many that the higher is no longer among the recent ones
			many, _ := manyRetained(rankPageSize)
			s.publish(many...)
		}
		s.must(s.buf.Write(s.t.Context(), lower))
		s.wantRetained("t", "higher")
	})
}

func TestAWillReplacesOnlyWhatCameBeforeItsClientMoved(t *testing.T) {
	for topic, want := range map[string][]string{"stayed": {"online", "offline"}, "moved": {"online", "online at west"}} {
		runPaired(t, func(s *site) {
			device := s.attach(Client{Name: "pump", Will: local(topic, "offline")})
			s.pass(time.Second)
			live := s.attach(Client{}, at(1, topic))
			s.publish(local(topic, "online"))
			s.pass(time.Second)
			s.publish(fromWest("moved", "online at west", 0))
			s.pass(time.Minute)
			device.Close()
			s.pass(time.Second)
			same(s.t, live.drain(), want...)
			s.wantRetained(topic, want[1])
		})
	}
}

func TestAClearedTopicIsForgottenInTheEnd(t *testing.T) {
	runPaired(t, func(s *site) {
		s.publish(local("t", ""))
		s.must(s.sweepCleared())
		s.pass(time.Second)
		same(s.t, s.keys(), clearedPrefix+"t")
		s.stop()
		time.Sleep(clearedFor)
		s.open()
		s.pass(clearedSweep + time.Second)
		same(s.t, s.keys())
	})
}

func TestASiteThatIsNotPairedKeepsTheLastToArrive(t *testing.T) {
	run(t, Config{}, func(s *site) {
		s.publish(fromWest("t", "first", time.Hour))
		s.publish(fromWest("t", "second", -time.Hour))
		s.wantRetained("t", "second")
	})
}

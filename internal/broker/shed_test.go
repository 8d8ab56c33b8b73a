package broker

import (
	"fmt"
	"strings"
	"testing"

	"sluice/buffer"
)

func padded(n int) (all []string) {
	for _, number := range numbers(n) {
		all = append(all, number+strings.Repeat(" ", 1000))
	}
	return all
}

func TestTheAbsentWithMostWaitingPayForAFullStore(t *testing.T) {
	runOn(t, 1, buffer.Config{MaxSize: 16 << 20}, Config{}, func(s *site) {
		s.attach(keeper("modest"), at(1, "few")).Close()
		s.publish(msg("few", "kept", 1))
		healthy, want := s.attach(keeper("healthy"), at(1, "flood/#")), padded(1000)

		// One pair after another goes away, and each pair alone would fill the store.
		for round := range 4 {
			topic := fmt.Sprint("flood/", round)
			s.attach(keeper(topic), at(1, topic)).Close()
			s.attach(keeper("twin of "+topic), at(1, topic)).Close()
			var got []string
			for i, payload := range want {
				if s.publish(msg(topic, payload, 1)); i%10 == 9 {
					got = append(got, healthy.drain()...)
				}
			}
			same(s.t, got, want...)
		}
		s.must(healthy.Sync(s.t.Context()))
		s.publish(msg("flood/3", "last", 1))
		dropped := s.Stats().Dropped
		if dropped["not_stored"]+dropped["disk_full"] > 0 {
			s.t.Errorf("dropped %v", dropped)
		}

		// Half of the absent come back before a power cut, and half after it.
		missed := 0
		comeBack := func(prefix string) {
			for round := range 4 {
				got := s.attach(keeper(fmt.Sprint(prefix, round))).drain()
				if round == 3 {
					got = got[:len(got)-1]
				}
				if len(got) < 100 {
					s.t.Errorf("%s%d kept only %d", prefix, round, len(got))
				}
				same(s.t, got, want[len(want)-len(got):]...)
				missed += len(want) - len(got)
			}
		}
		comeBack("flood/")
		s.powerCut()
		comeBack("twin of flood/")
		same(s.t, s.attach(keeper("healthy")).drain(), "last")
		same(s.t, s.attach(keeper("modest")).drain(), "kept")
		same(s.t, []uint64{dropped["crowded_out"]}, uint64(missed))
	})
}

func TestAFullQueueCostsNoSessionItsMessages(t *testing.T) {
	runOn(t, 1, buffer.Config{MaxSize: 16 << 20}, Config{}, func(s *site) {
		s.attach(keeper("absent"), at(1, "t")).Close()
		want := padded(100)
		for _, payload := range want {
			s.publish(msg("t", payload, 1))
		}
		for s.buf.Room() {
			s.publish(msg("$queue/jobs", want[0], 1))
		}
		same(s.t, s.attach(keeper("absent")).drain(), want...)
	})
}

package tests

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"sluice/internal/load"
	"sluice/tests/harness"
)

// lossStays checks that a loss outlasts restarts with the same count, and that a clearing does too.
func lossStays(t *testing.T, s *harness.Sluice, kind string) {
	t.Helper()
	count := fmt.Sprintf("losses.#(kind==%q).count", kind)
	want := s.Status(count).Int()
	for range 2 {
		s.Stop()
		s.Start()
		if got := s.Status(count).Int(); got != want || got == 0 || !s.Status(`attention.#(part=="losses")`).Exists() {
			t.Fatalf("%d were %s, and after a restart %d, with the findings %s", want, kind, got, s.Status("attention"))
		}
	}
	s.Run("losses", "clear")
	s.Restart()
	if left := s.Status("losses"); left.Exists() {
		t.Errorf("after a clearing and a crash there are %s", left)
	}
}

func TestWhatALaneDropsStaysAFinding(t *testing.T) {
	t.Parallel()
	addr := harness.Addr(t)
	s := harness.StartSluice(t, "buffer: {max_size: 2MiB, lanes: {normal: {when_full: drop_oldest}}}"+toArchive(addr))
	s.Run("pause", "archive")
	if _, err := (load.Fleet{Addr: addr, Name: "pump", Devices: 1, InFlight: 16, Count: 1000, Size: 4096}).Start(t.Context()).Wait(t.Context()); err != nil {
		t.Fatal(err)
	}
	s.Run("resume", "archive")
	s.WaitStatus("egress.archive.backlog", 0)
	if dropped, delivered := s.Status("losses.0.count").Int(), s.Status("egress.archive.delivered").Int(); dropped+delivered != 1000 {
		t.Errorf("of 1000 messages, %d were dropped and %d delivered", dropped, delivered)
	}
	lossStays(t, s, "dropped")
}

// Each start reads the store again, and so meets its damage again.
func TestDamageIsOneLossHoweverOftenItIsMet(t *testing.T) {
	t.Parallel()
	addr := harness.Addr(t)
	s := harness.StartSluice(t, toArchive(addr))
	for _, name := range []string{"before", "victim", "after"} {
		harness.Output(t, "", "mosquitto_pub", "-h", "127.0.0.1", "-p", harness.Port(addr), "-q", "1", "-r", "-t", name, "-m", "the-"+name)
	}
	s.Stop()
	files, _ := filepath.Glob(filepath.Join(s.Data, "buffer", "store-*"))
	for _, name := range files {
		data, _ := os.ReadFile(name)
		if err := os.WriteFile(name, bytes.Replace(data, []byte("the-victim"), []byte("the-VICTIM"), 1), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	s.Start()
	lossStays(t, s, "damaged")
}

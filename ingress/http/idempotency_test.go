package http

import (
	"bytes"
	"fmt"
	"math"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"sluice/buffer"
	"sluice/ingress/ingresstest"
	"sluice/internal/broker"
)

func (s *site) post(key, body string) (replayed bool) {
	s.t.Helper()
	return s.do("POST /v1/publish/up", body, "Idempotency-Key: "+key).expect(202, "").Header.Get("Idempotent-Replayed") == "true"
}

func (s *site) keysOnDisk() (n int) {
	must(s.t, s.Input.Scan("http/devices/key/", func(string, []byte) error { n++; return nil }))
	return n
}

func TestKeyStoresOnceAcrossAPowerCut(t *testing.T) {
	simulate(t, Config{}, func(t *testing.T, s *site) {
		s.do("POST /v1/publish/up", "1\n2\n", ndjson, "Idempotency-Key: a").expect(202, `{"accepted":2}`)
		s.cutPower()
		s.do("POST /v1/publish/up", compress(t, "gzip", "1\n2\n"), ndjson, `Idempotency-Key: "a"`, "Content-Encoding: gzip").expect(202, `{"accepted":2}`)
		s.do("POST /v1/publish/up", "1\n3\n", ndjson, "Idempotency-Key: a").expect(422, "different request")
		s.do("POST /v1/publish/up/other", "1\n2\n", ndjson, "Idempotency-Key: a").expect(422, "different request")
		s.do("POST /v1/publish/up", "1\n2\n", "Idempotency-Key: a").expect(422, "different request")
		s.expectStored("1 2")
	})
}

func TestRetryWithANewTraceIsTheSameRequest(t *testing.T) {
	simulate(t, Config{}, func(_ *testing.T, s *site) {
		for attempt := range 2 {
			s.do("POST /v1/publish/up", "x", "Idempotency-Key: a", fmt.Sprint("Traceparent: 00-", attempt)).expect(202, "")
		}
		s.expectStored("x")
	})
}

func TestConcurrentDuplicatesWaitForTheOriginal(t *testing.T) {
	simulate(t, Config{}, func(t *testing.T, s *site) {
		var all sync.WaitGroup
		replays := make(chan bool, 20)
		for range cap(replays) {
			all.Go(func() { replays <- s.post("a", "x") })
		}
		if synctest.Wait(); len(replays) > 0 {
			t.Error("a duplicate was answered before the sync")
		}
		all.Wait()
		originals := 0
		for len(replays) > 0 {
			if !<-replays {
				originals++
			}
		}
		if s.expectStored("x"); originals != 1 {
			t.Errorf("%d requests were taken for the first", originals)
		}
	})
}

func TestKeysAreBoundedInCountAndAge(t *testing.T) {
	simulate(t, Config{Idempotency: Idempotency{MaxKeys: 3, MaxAge: time.Hour}}, func(t *testing.T, s *site) {
		for _, key := range []string{"a", "b", "c", "d"} {
			s.post(key, key)
		}
		for i := range 5 { // refused requests push nothing out
			s.do("POST /v1/publish/up", "{", ndjson, fmt.Sprint("Idempotency-Key: ", i)).expect(400, "")
		}
		time.Sleep(3 * time.Second) // for the sweep's commit
		if s.keysOnDisk() != 3 || !s.post("b", "b") || s.post("a", "a") {
			t.Errorf("the wrong keys are held; %d are on disk", s.keysOnDisk())
		}
		s.cutPower()
		time.Sleep(time.Hour + 2*sweepInterval)
		if s.post("d", "new") || s.keysOnDisk() != 1 {
			t.Errorf("old keys are held; %d are on disk", s.keysOnDisk())
		}
		s.cutPower()
		s.post("d", "new")
		s.expectStored("a b c d a new")
	})
}

func TestNoCountOfKeysIsTooMany(t *testing.T) {
	if testing.Short() {
		t.Skip("it stores 110,000 keys")
	}
	s := &site{Site: ingresstest.New(t, buffer.Config{MaxSize: 256 << 20}, broker.Config{}), t: t}
	s.serve()
	s.post("first", "x")
	k, err := openKeys(s.Input, Idempotency{})
	must(t, err)
	p := s.Input.Publisher("")
	for n := range 110_000 {
		u := use{at: s.Input.Now()}
		copy(u.key[:], fmt.Sprintf("%016d", n))
		k.put(p, &u)
		if n%1000 == 999 {
			receipt, err := p.Submit(t.Context())
			must(t, err)
			must(t, receipt.Wait(t.Context()))
		}
	}
	must(t, k.sweep(t.Context()))
	s.cutPower()
	if !s.post("first", "x") || s.post("last", "x") || s.keysOnDisk() != 110_002 {
		t.Errorf("a key is forgotten; %d are on disk", s.keysOnDisk())
	}
}

func TestAKeyIsInItsMessagesCommit(t *testing.T) {
	for n := range 16 {
		simulate(t, Config{}, func(_ *testing.T, s *site) {
			s.CutPowerAt(n)
			s.do("POST /v1/publish/up", "1", "Idempotency-Key: a")
			s.cutPower()
			s.post("a", "1")
			s.expectStored("1")
		})
	}
}

func TestAShortOrOddStoredKeyIsRefused(t *testing.T) {
	name, content := "00000000000000ff"+strings.Repeat("ab", 16), strings.Repeat("c", 16)
	sound := "\x01\x10" + content + "\x02"
	for _, c := range []struct{ name, value string }{
		{name, sound},
		{name, ""},
		{name, sound[:10]},
		{name, sound[:len(sound)-1]},
		{name, "\x02" + sound[1:]},
		{name, "\x01\x00\x02"},
		{name, "\x01\x11" + content + "c\x02"},
		{name, "\x01\x10" + content + strings.Repeat("\xff", 9) + "\x01"},
		{"", sound},
		{name[:20], sound},
		{name + "ab", sound},
		{name + "/", sound},
	} {
		input := ingresstest.New(t, buffer.Config{MaxSize: buffer.MinSize}, broker.Config{}).Input
		p := input.Publisher("")
		p.Put("http/devices/keys/"+c.name, []byte(c.value))
		receipt, err := p.Submit(t.Context())
		must(t, err)
		must(t, receipt.Wait(t.Context()))
		k, err := openKeys(input, Idempotency{})
		if c.name != name || c.value != sound {
			if err == nil || !strings.Contains(err.Error(), "is not in a format") {
				t.Errorf("%q, %q: got %v", c.name, c.value, err)
			}
			continue
		}
		must(t, err)
		k.limits.MaxAge = math.MaxInt64
		u, err := k.find(digest(bytes.Repeat([]byte{0xab}, 16)))
		if err != nil || u == nil || u.at != 0xff || u.messages != 2 || string(u.content[:]) != content || input.Count("http/devices/keys/") > 0 {
			t.Errorf("a sound key of format 1 is read as %+v: %v", u, err)
		}
	}
}

package control

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"sluice/buffer"
	"sluice/buffer/simdisk"
	"sluice/gateway/fleet"
	"sluice/gateway/status"
	"sluice/tls"
	"sluice/tls/tlstest"
)

// A partition stands in for Kafka's.
type partition struct {
	mu      sync.Mutex
	entries []Entry // one that compaction has removed has no key
	grown   signal
	down    atomic.Bool
}

type connection struct {
	*partition
	next int
}

var errDown = errors.New("the broker is down")

func (p *partition) Append(_ context.Context, entries []Entry) error {
	if p.down.Load() {
		return errDown
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.entries = append(p.entries, entries...)
	p.grown.raise()
	return nil
}

func (p *partition) all() []Entry {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.entries)
}

func (p *partition) End(context.Context) (int64, error) {
	if p.down.Load() {
		return 0, errDown
	}
	return int64(len(p.all())), nil
}

func (p *partition) Close() {}

func (p *partition) compact() {
	p.mu.Lock()
	defer p.mu.Unlock()
	seen := map[string]bool{}
	for i, e := range slices.Backward(p.entries) {
		if seen[e.Key] {
			p.entries[i] = Entry{}
		}
		seen[e.Key] = true
	}
}

func (c *connection) Read(ctx context.Context) ([]Entry, int64, error) {
	for {
		c.mu.Lock()
		entries, grown := slices.Clone(c.entries[c.next:]), c.grown.wait()
		c.mu.Unlock()
		if len(entries) > 0 {
			c.next += len(entries)
			return entries, int64(c.next), nil
		}
		select {
		case <-grown:
		case <-ctx.Done():
			return nil, 0, ctx.Err()
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// startHub starts one with a blank disk.
func startHub(t *testing.T, ca *tlstest.CA, name string, p *partition) *Hub {
	b, err := buffer.Open(buffer.Options{Dir: "buffer", FS: simdisk.New(1).Mount(), Config: buffer.Config{MaxSize: 16 << 20}})
	must(t, err)
	_, key := tls.Files(ca.Dir, "ca")
	files, quiet := ca.Issue(name), slog.New(slog.DiscardHandler)
	h, err := Open(Options{
		Name: name, Config: fleet.Config{CAKey: key, Addresses: []string{"localhost:1"}}, Buffer: b, Log: quiet, Audit: quiet,
		TLS: func() *tls.Config { return files }, HasLinked: func(string) bool { return false },
		Connect: func(context.Context) (Topic, error) { return &connection{partition: p}, nil },
	})
	must(t, err)
	var running sync.WaitGroup
	running.Go(func() { h.Run(t.Context()) })
	t.Cleanup(func() {
		running.Wait()
		must(t, b.Close())
	})
	return h
}

func invited(t *testing.T, h *Hub, site string) *fleet.Token {
	text, err := h.Invite(t.Context(), "test", site, Invitation{Traits: Traits{Variables: map[string]*string{"PASSWORD": new("hunter2")}}})
	must(t, err)
	token, err := fleet.ParseToken(text)
	must(t, err)
	return token
}

// enrolment is that of a new key.
func enrolment(t *testing.T, token *fleet.Token) []byte {
	_, request, err := tls.NewRequest(token.Site)
	must(t, err)
	body, err := json.Marshal(fleet.Enrolment{Secret: token.Secret, Request: request})
	must(t, err)
	return body
}

func stateAt(t *testing.T, h *Hub, site string) string {
	must(t, h.refresh(t.Context()))
	return h.Status().Sites[site].State
}

func TestOfTwoHubsThatRedeemOneTokenOneWins(t *testing.T) {
	t.Parallel()
	ca, p := tlstest.New(t), new(partition)
	hubs := []*Hub{startHub(t, ca, "hub-a", p), startHub(t, ca, "hub-b", p)}
	for range 10 {
		token := invited(t, hubs[0], "plant")
		bodies, errs := [][]byte{enrolment(t, token), enrolment(t, token)}, make([]error, 2)
		var racing sync.WaitGroup
		for i, h := range hubs {
			racing.Go(func() { _, errs[i] = h.Enrol(t.Context(), "", bodies[i]) })
		}
		racing.Wait()
		winner := slices.Index(errs, nil)
		if winner < 0 || errs[1-winner] == nil || !strings.Contains(errs[1-winner].Error(), "already been used") {
			t.Fatalf("the hubs said %v", errs)
		}
		// The winner's answer may have been lost, and then it asks the next hub.
		_, err := hubs[1-winner].Enrol(t.Context(), "", bodies[winner])
		must(t, err)
	}
}

func TestWritingTheTopicUndoesNoRevocation(t *testing.T) {
	t.Parallel()
	ca, p := tlstest.New(t), new(partition)
	h := startHub(t, ca, "hub-a", p)
	token := invited(t, h, "plant")
	_, err := h.Enrol(t.Context(), "", enrolment(t, token))
	must(t, err)
	before := p.all()
	must(t, h.Revoke(t.Context(), "test", "plant", false))
	for _, e := range p.all() {
		if bytes.Contains(e.Value, []byte("hunter2")) || bytes.Contains(e.Value, token.Secret) {
			t.Errorf("%s holds a secret", e.Key)
		}
	}

	key := h.sealer.prefix + "member/plant"
	stranger := startHub(t, tlstest.New(t), "other", new(partition)).sealer
	stranger = &sealer{stranger.authority, h.sealer.prefix, stranger.cipher}
	forged, err := stranger.seal(record{head{Version: 1 << 60}, "member/plant", []byte(`{"key":"theirs"}`)})
	must(t, err)
	invitation := before[slices.IndexFunc(before, func(e Entry) bool { return strings.Contains(e.Key, "/invite/") })]
	for name, entries := range map[string][]Entry{
		"replayed": before, "deleted": {{Key: key}}, "forged": {forged}, "moved": {{key, invitation.Value}}, "garbled": {{key, []byte{200}}},
	} {
		must(t, p.Append(t.Context(), entries))
		if got := stateAt(t, h, "plant"); got != status.SiteRevoked {
			t.Errorf("after an entry was %s, the site is %s", name, got)
		}
		must(t, h.flush(t.Context()))
		p.compact()
		if got := stateAt(t, startHub(t, ca, "blank-"+name, p), "plant"); got != status.SiteRevoked {
			t.Errorf("after an entry was %s, a blank hub has the site as %s", name, got)
		}
	}
	if forged := h.Status().Forged; forged != 3 {
		t.Errorf("%d forged entries were counted", forged)
	}
}

func TestWithKafkaAwayARevocationHoldsAndNoTokenIsRedeemed(t *testing.T) {
	t.Parallel()
	ca, p := tlstest.New(t), new(partition)
	a, b := startHub(t, ca, "hub-a", p), startHub(t, ca, "hub-b", p)
	_, err := a.Enrol(t.Context(), "", enrolment(t, invited(t, a, "old")))
	must(t, err)
	token := invited(t, a, "new")

	p.down.Store(true)
	if _, err := a.Enrol(t.Context(), "", enrolment(t, token)); err == nil {
		t.Error("a token was redeemed that another hub may have spent")
	}
	if err := a.Revoke(t.Context(), "test", "old", false); !errors.Is(err, errDown) || a.Status().Sites["old"].State != status.SiteRevoked {
		t.Errorf("revoking gave %v, and %+v", err, a.Status())
	}
	p.down.Store(false)
	must(t, b.await(t.Context(), &b.share.moved, func() bool { return b.share.topic != nil && b.states()["old"] == status.SiteRevoked }))
	_, err = b.Enrol(t.Context(), "", enrolment(t, token))
	must(t, err)
}

func TestWavesGrowAndNoneIsEmpty(t *testing.T) {
	for _, c := range []struct {
		waves string
		sites int
		want  []int
	}{{"", 1000, []int{1, 100}}, {"", 10, []int{1}}, {"", 1, nil}, {"", 0, nil}, {"5, 2,50%,100%", 21, []int{5, 11}}} {
		if got, err := waveEnds(c.waves, c.sites); err != nil || !slices.Equal(got, c.want) {
			t.Errorf("%q of %d gave %v, %v", c.waves, c.sites, got, err)
		}
	}
	for _, waves := range []string{"0", "-1", "101%", "half"} {
		if _, err := waveEnds(waves, 10); err == nil {
			t.Errorf("%q was taken", waves)
		}
	}
}

package gateway

import (
	"errors"
	"os"
	"runtime"
	"testing"
)

// successor returns what a reload would put in the place of a wiring's only part.
func successor(g *Gateway, w *wiring) *part {
	p := &part{section: w.parts[0].section, opened: w.parts[0].opened}
	g.attach(p, w.config)
	return p
}

// pauseDuringCommit plays the commit of a reload to these parts, and has a pause of the
// egress "archive" come just before it.
func pauseDuringCommit(t *testing.T, g *Gateway, parts ...*part) {
	t.Helper()
	last := g.current()
	t.Cleanup(func() { g.wired.Store(last) }) // for Stop
	done, err := g.beginChange()
	if err != nil {
		t.Fatal(err)
	}
	paused := make(chan error, 1)
	go func() { paused <- g.Pause("archive", true) }()
	for len(paused) == 0 && !g.Egress("archive").Status().Paused {
		runtime.Gosched()
	}
	g.wired.Store(&wiring{config: last.config, parts: parts})
	done()
	if err := <-paused; err != nil {
		t.Fatal(err)
	}
}

func TestAPauseReachesTheLoopThatAReloadHasJustMade(t *testing.T) {
	g := start(t, parse(t, t.TempDir(), "egress: {archive: {type: log}}"))
	next := successor(g, g.current())
	if pauseDuringCommit(t, g, next); !next.loop.Status().Paused {
		t.Error("the new loop is not paused")
	}
}

// reloadTo has the gateway take up a config that parse would.
func reloadTo(t *testing.T, g *Gateway, text string) {
	t.Helper()
	if err := os.WriteFile(g.Config().File, []byte("admin: {listen: '127.0.0.1:0'}\n"+text), 0o600); err != nil {
		t.Fatal(err)
	}
	if outcome, err := g.Reload(); err != nil || len(outcome.Warnings) > 0 {
		t.Fatal(err, outcome.Warnings)
	}
}

func TestAPauseEndsWithItsEgress(t *testing.T) {
	const both = "egress: {gone: {type: log}, reopened: {type: log}}"
	g := start(t, parse(t, t.TempDir(), both))
	for _, name := range []string{"gone", "reopened"} {
		if err := g.Pause(name, true); err != nil {
			t.Fatal(err)
		}
	}
	reloadTo(t, g, "egress: {reopened: {type: log, max_age: 1h}}")
	reloadTo(t, g, both)
	if e := g.Status().Egress; e["gone"].Paused || !e["reopened"].Paused {
		t.Errorf("paused: the one that came back %v, the one that stayed %v", e["gone"].Paused, e["reopened"].Paused)
	}
}

func TestAPauseEndsWithAnEgressThatIsRemovedWhileStopped(t *testing.T) {
	dir := t.TempDir()
	const both = "egress: {gone: {type: log}, kept: {type: log}}"
	g := start(t, parse(t, dir, both))
	if err := errors.Join(g.Pause("gone", true), g.Pause("kept", true), g.Stop()); err != nil {
		t.Fatal(err)
	}
	g = start(t, parse(t, dir, "egress: {kept: {type: log}}"))
	reloadTo(t, g, both)
	if e := g.Status().Egress; e["gone"].Paused || !e["kept"].Paused {
		t.Errorf("paused: the one that came back %v, the one that stayed %v", e["gone"].Paused, e["kept"].Paused)
	}
}

func TestAPauseThatFallsInsideARemovalIsNotKept(t *testing.T) {
	g := start(t, parse(t, t.TempDir(), "egress: {archive: {type: log}}"))
	last := g.current()
	if pauseDuringCommit(t, g); successor(g, last).loop.Status().Paused {
		t.Error("the next egress of that name is paused")
	}
}

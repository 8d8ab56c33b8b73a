package egress

import (
	"math/rand/v2"
	"slices"
	"testing"

	"sluice/internal/message"
)

func TestPiecesAreASetInTheFewestSpans(t *testing.T) {
	rng, want := rand.New(rand.NewPCG(1, 0)), map[piece]bool{}
	var all pieces
	draw := func() piece { return piece{Series: rng.Uint64N(3) << 62, Number: rng.Uint64N(40) - 20} }
	for range 20_000 {
		p, adds := draw(), rng.IntN(3) > 0
		if adds {
			all.add(p)
		} else if all.remove(p) != want[p] {
			t.Fatalf("removing %v from %v", p, all)
		}
		want[p] = adds
		if p = draw(); all.has(p) != want[p] {
			t.Fatalf("%v has %v: %v", all, p, all.has(p))
		}
		spans := 0
		for p, in := range want {
			if in && (p.Number == 0 || !want[piece{Series: p.Series, Number: p.Number - 1}]) {
				spans++
			}
		}
		if again := parsePieces(&message.Fields{Rest: all.append(nil)}); len(all) != spans || !slices.Equal(again, all) {
			t.Fatalf("%v should be %d spans, and came back as %v", all, spans, again)
		}
	}
}

func TestAHoleClosesOnlyWhenAWayHasDeliveredAllThatItMakes(t *testing.T) {
	mark := message.Mark{Run: 1, Place: 9}
	sent := func(way uint32, number uint64, more bool) step {
		return step{mark: mark, way: way, piece: piece{Series: 1, Number: number}, more: more}
	}
	aside := func(s step) step { s.setAside = true; return s }
	dropped := func(s step) step { s.leftOut = true; return s }
	unsure := func(s step) step { s.floor = mark.Place; return s }
	for what, steps := range map[string][]step{
		"one way":             {sent(1, 1, true), sent(1, 2, false)},
		"another goes on":     {sent(1, 1, true), sent(2, 1, true), sent(2, 2, false)},
		"a letter":            {aside(sent(1, 1, true)), aside(sent(1, 2, false)), sent(1, 2, true), sent(1, 1, true)},
		"each fills the rest": {aside(sent(1, 1, true)), sent(1, 2, false), aside(sent(2, 1, true)), sent(2, 2, false), sent(2, 1, true)},
		"two unfinished":      {aside(sent(1, 1, true)), sent(1, 2, false), sent(2, 7, true), aside(sent(2, 8, false)), sent(2, 8, true)},
		"the same at two":     {aside(sent(1, 1, false)), aside(sent(2, 1, false)), aside(sent(3, 7, false)), sent(1, 1, true)},
		"one makes fewer":     {sent(1, 1, true), aside(sent(1, 2, false)), sent(2, 1, false), sent(1, 2, true)},
		"each drops one":      {dropped(sent(1, 1, true)), aside(sent(1, 2, false)), aside(sent(2, 1, true)), dropped(sent(2, 2, false)), sent(1, 2, true)},
		"one lacks a piece":   {unsure(dropped(sent(1, 2, true))), sent(1, 3, false), sent(2, 1, true), sent(2, 2, true), sent(2, 3, false)},
	} {
		var h hole
		for i := range steps {
			h.take(&steps[i])
			if h = parseHole(&message.Fields{Rest: h.append(nil)}); h.closed() != (i == len(steps)-1) {
				t.Errorf("%s: after step %d it is closed: %v", what, i+1, h.closed())
			}
		}
	}
}

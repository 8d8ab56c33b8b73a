package stage_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tidwall/gjson"
	"google.golang.org/protobuf/encoding/protowire"
)

// A metric is a UInt64. Zero is no alias.
type metric struct {
	name         string
	alias, value uint64
}

// node publishes for the Sparkplug node g/n. The path is such as NDATA, or DDATA/device.
func (r *rig) node(path string, seq int, metrics ...metric) {
	r.t.Helper()
	varint := func(b []byte, number protowire.Number, n uint64) []byte {
		return protowire.AppendVarint(protowire.AppendTag(b, number, protowire.VarintType), n)
	}
	var payload []byte
	for _, m := range metrics {
		b := varint(nil, 11, m.value)
		if m.name != "" {
			b = varint(protowire.AppendString(protowire.AppendTag(b, 1, protowire.BytesType), m.name), 4, 8)
		}
		if m.alias != 0 {
			b = varint(b, 2, m.alias)
		}
		payload = protowire.AppendBytes(protowire.AppendTag(payload, 2, protowire.BytesType), b)
	}
	if seq >= 0 {
		payload = varint(payload, 3, uint64(seq))
	}
	kind, device, _ := strings.Cut(path, "/")
	r.publish(strings.TrimSuffix("spBv1.0/g/"+kind+"/n/"+device, "/"), string(payload))
}

// readings lets time pass, and checks what the core has had since the last call.
func (r *rig) readings(d time.Duration, want string) {
	r.t.Helper()
	time.Sleep(d)
	var got []string
	for _, payload := range r.payloads() {
		v := gjson.Parse(payload)
		quality := strings.TrimSuffix(":"+v.Get("quality").Str, ":good")
		got = append(got, strings.TrimPrefix(v.Get("source").Str+"/"+v.Get("name").Str, "g/n/")+"="+v.Get("value").Raw+quality)
	}
	if strings.Join(got, " ") != want {
		r.t.Fatalf("the core has had %s, want %s; dead: %q", got, want, r.reasons())
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.got = nil
}

func (r *rig) expectRebirthsAndDead(rebirths, dead int) {
	r.t.Helper()
	reasons := r.reasons()
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Equal(r.published, slices.Repeat([]string{"spBv1.0/g/NCMD/n"}, rebirths)) || len(reasons) != dead {
		r.t.Fatalf("asked %q, and the dead letters are %q; want %d and %d", r.published, reasons, rebirths, dead)
	}
}

func withANode(t *testing.T, settings string, test func(*rig)) {
	inBubble(t, route("rules: [{decode: {format: sparkplug"+settings+"}}]"), func(r *rig) {
		r.node("NBIRTH", 0, metric{"bdSeq", 0, 7}, metric{"a", 1, 10}, metric{"b", 2, 20})
		r.node("DBIRTH/d", 1, metric{"c", 3, 30})
		r.readings(time.Second, "a=10 b=20 d/c=30")
		test(r)
	})
}

func TestAliasesOutlastARestartAndABacklog(t *testing.T) {
	withANode(t, "", func(r *rig) {
		r.asleep = true
		r.restart()
		r.node("NBIRTH", 0, metric{"b", 2, 20})
		r.node("NDATA", 1, metric{"", 2, 21})
		r.node("NBIRTH", 0, metric{"a", 2, 12})
		r.node("NDATA", 1, metric{"", 2, 13})
		r.asleep = false
		r.restart()
		r.readings(time.Second, "b=20 b=21 a=12 a=13")
		r.node("NBIRTH", 0)
		for seq := 1; seq < 260; seq++ {
			r.node("NDATA", seq%256)
		}
		r.expectRebirthsAndDead(0, 0)
	})
}

func TestAnUnknownAliasIsDeadAloneAndNoLaterBirthNamesIt(t *testing.T) {
	withANode(t, "", func(r *rig) {
		r.node("NDATA", 2, metric{"", 1, 11}, metric{"", 3, 99})
		r.node("NDATA", 3, metric{"", 3, 98})
		r.readings(time.Second, "a=11")
		r.expectRebirthsAndDead(1, 2)
		r.node("NBIRTH", 0, metric{"a", 1, 12}, metric{"z", 3, 0})
		_, err := r.loop.Retry(ctx, time.Second)
		r.must(err)
		r.readings(time.Minute, "a=12 z=0")
		r.node("NDATA", 1, metric{"", 4, 97})
		r.expectRebirthsAndDead(2, 3)
	})
}

func TestAfterAGapARebirthDecidesTheNames(t *testing.T) {
	withANode(t, "", func(r *rig) {
		r.node("NDATA", 9, metric{"", 1, 11}, metric{"", 2, 99})
		r.node("DDATA/d", 10, metric{"", 3, 99}) // a lost DBIRTH may have said otherwise than the two that agree
		r.readings(time.Second, "")
		r.restart()
		r.node("NBIRTH", 0, metric{"a", 1, 12}, metric{"other", 2, 0})
		r.node("DBIRTH/d", 1, metric{"c", 3, 32})
		r.node("DDATA/d", 2, metric{"", 3, 33})
		r.readings(time.Minute, "a=11 a=12 other=0 d/c=32 d/c=33")
		r.expectRebirthsAndDead(1, 2)
	})
}

func TestAGapSoonAfterARebirthWaitsForTheNextRequest(t *testing.T) {
	withANode(t, "", func(r *rig) {
		r.node("NDATA", 5)
		r.node("NBIRTH", 0, metric{"a", 1, 10})
		r.node("NDATA", 5, metric{"", 1, 11})
		r.readings(9*time.Second, "a=10")
		r.expectRebirthsAndDead(1, 0)
		r.readings(2*time.Second, "")
		r.node("NBIRTH", 0, metric{"a", 1, 12})
		r.readings(time.Second, "a=11 a=12")
		r.expectRebirthsAndDead(2, 0)
	})
}

func TestWithNoRebirthAValueThatMayHaveAnotherNameIsDead(t *testing.T) {
	for settings, rebirths := range map[string]int{"": 2, ", rebirth: false": 0} {
		withANode(t, settings, func(r *rig) {
			r.node("NDATA", 9, metric{"", 1, 11})
			r.node("DDATA/d", 10, metric{"", 3, 99}) // the gap can hide its birth, but not the node's
			r.readings(6*time.Second, "a=11")
			r.node("NDATA", 11, metric{"", 1, 12})
			r.readings(time.Second, "a=12")
			r.node("NDATA", 1, metric{"", 1, 99}, metric{"b", 0, 21}) // the birth at 0 was lost
			r.readings(time.Minute, "b=21")
			r.expectRebirthsAndDead(rebirths, 2)
		})
	}
}

func TestEverySignOfALostBirthVoidsTheAliases(t *testing.T) {
	// Each returns the next seq.
	for name, sign := range map[string]func(*rig) int{
		"a long gap":            func(*rig) int { return 100 },
		"a gap at a restart":    func(r *rig) int { r.restart(); return 4 },
		"a gap after a silence": func(r *rig) int { time.Sleep(time.Hour); return 4 },
		"a gap, where births start anywhere": func(r *rig) int {
			r.node("NBIRTH", 7, metric{"a", 1, 10})
			r.readings(time.Second, "a=10")
			return 10
		},
		"a gap and an unknown alias": func(r *rig) int { r.node("NDATA", 4, metric{"", 9, 99}); return 5 },
		"an alias with another name": func(r *rig) int {
			r.node("NDATA", 2, metric{"z", 2, 5})
			r.readings(time.Second, "z=5")
			return 3
		},
		"an alias with another type": func(r *rig) int {
			r.publish("spBv1.0/g/NDATA/n", "\x12\x06\x10\x02\x20\x03\x50\x07\x18\x02") // alias 2 as an Int32, at seq 2
			return 3
		},
	} {
		t.Run(name, func(t *testing.T) {
			withANode(t, "", func(r *rig) {
				r.node("NDATA", sign(r), metric{"", 1, 99}, metric{"own", 0, 1})
				r.readings(time.Minute, "own=1")
				if reasons := r.reasons(); len(reasons) == 0 || !strings.Contains(reasons[len(reasons)-1], "alias 1 has no name") {
					r.t.Errorf("the dead letters are %q", reasons)
				}
			})
		})
	}
}

func TestAfterARestartTheNextSeqKeepsItsNamesUnlessARebirthDiffers(t *testing.T) {
	withANode(t, "", func(r *rig) {
		r.restart()
		r.node("NDATA", 2, metric{"", 1, 11})
		r.readings(6*time.Second, "a=11")
		r.node("DDATA/d", 3, metric{"", 3, 31})
		r.readings(time.Minute, "d/c=31")
		r.restart()
		r.node("NDATA", 4, metric{"", 1, 99}, metric{"", 2, 21})
		r.node("NBIRTH", 0, metric{"other", 1, 0}, metric{"b", 2, 22})
		r.readings(time.Minute, "b=21 other=0 b=22")
		r.expectRebirthsAndDead(2, 1)
	})
}

func TestDataThatCannotBeReadHidesNoBirth(t *testing.T) {
	withANode(t, "", func(r *rig) {
		r.publish("spBv1.0/g/NDATA/n", "\x12\x7f")
		r.node("DDATA/d", 3, metric{"", 3, 31})
		r.readings(time.Second, "d/c=31")
		r.expectRebirthsAndDead(0, 1)
	})
}

func TestOnlyTheRightDeathMakesMetricsStale(t *testing.T) {
	withANode(t, "", func(r *rig) {
		r.node("NDEATH", -1, metric{"bdSeq", 0, 6})
		r.node("NCMD", -1, metric{"a", 0, 1})
		r.publish("spBv1.0/STATE/host", `{"online":true}`)
		r.node("DBIRTH/e", 2, metric{"f", 4, 40})
		r.node("DDEATH/e", 3)
		r.readings(time.Second, "e/f=40 e/f=null:stale")
		r.node("NDEATH", -1, metric{"bdSeq", 0, 7})
		r.node("NDEATH", -1, metric{"bdSeq", 0, 7})
		r.node("NDATA", 4, metric{"", 1, 99})
		r.readings(time.Minute, "a=null:stale b=null:stale d/c=null:stale")
		r.expectRebirthsAndDead(1, 1)
		r.expectDropped("decode:4")
	})
}

func TestABirthThatCannotBeReadVoidsTheOldAliases(t *testing.T) {
	withANode(t, "", func(r *rig) {
		r.publish("spBv1.0/g/DBIRTH/n/d", "\x12\x7f")
		r.node("DDATA/d", 2, metric{"", 3, 99})
		r.readings(time.Minute, "")
		r.expectRebirthsAndDead(1, 2)
	})
}

func TestEachOfManyReadingsHasItsOwnID(t *testing.T) {
	inBubble(t, route("rules: [{decode: {format: csv, columns: [n]}}]"), func(r *rig) {
		const rows = 25_000
		r.publish("t", strings.Repeat("1\n", rows))
		time.Sleep(time.Second)
		synctest.Wait()
		ids := map[string]bool{}
		for _, item := range r.taken() {
			ids[item.Message.ID.String()] = true
		}
		if len(ids) != rows || len(r.taken()) != rows {
			t.Errorf("%d messages have %d ids", len(r.taken()), len(ids))
		}
	})
}

func TestACodecThatMustWaitMakesNoDeadLetter(t *testing.T) {
	inBubble(t, route(`rules: [{sample: {every: 2}}, {lookup: {retained: "rows/{payload.id}", into: row}}]`), func(r *rig) {
		var mended atomic.Bool
		r.codecs.Retained = func(topic string) ([]byte, error) {
			if topic == "rows/3" && !mended.Load() {
				return nil, errors.New("the disk is slow")
			}
			return map[string][]byte{"rows/1": []byte("north"), "rows/3": []byte(`{"a":1}`)}[topic], nil
		}
		r.asleep = true
		r.restart()
		for id := range 5 {
			r.publish("t", fmt.Sprintf(`{"id":%d}`, id+1))
		}
		r.asleep = false
		r.restart()
		r.after(time.Minute, `{"id":1,"row":"north"}`)
		if cause := r.stages["r"].Status().Cause; !strings.Contains(cause, "the disk is slow") || len(r.reasons()) > 0 {
			t.Errorf("the cause is %q, and the dead letters are %q", cause, r.reasons())
		}
		mended.Store(true)
		r.after(time.Minute, `{"id":1,"row":"north"}`, `{"id":3,"row":{"a":1}}`, `{"id":5}`)
		if missing := r.table.Route("r").Stats().MissingRows; missing != 1 {
			t.Errorf("%d rows were missing", missing)
		}
	})
}

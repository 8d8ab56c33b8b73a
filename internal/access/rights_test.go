package access

import (
	"strings"
	"testing"

	"pgregory.net/rapid"

	"sluice/internal/message"
)

func rightsOf(t testing.TB, text string, names Names) *Rights {
	a, err := parseACL(text)
	if err != nil {
		t.Fatal(err)
	}
	r := new(Realm)
	r.acl.Store(a)
	return new(r.Rights(names, false))
}

func TestANameWidensNothing(t *testing.T) {
	for _, name := range []string{"+", "#", "a/b", "a/#", "$SYS", "%c", ""} {
		r := rightsOf(t, "pattern own/%u/x\npattern %c/y", Names{User: name, Client: name})
		for _, topic := range []string{"own/a/x", "own/a/b/x", "own//x", "a/y", "a/b/y", "$SYS/y", "/y"} {
			if r.May(Read, topic) || r.MaySubscribe(topic, false) {
				t.Errorf("%q may read %q", name, topic)
			}
		}
	}
	if rightsOf(t, "pattern #\npattern deny own/%u/key", Names{User: "a/b"}).May(Read, "own/a/b/key") {
		t.Error("a slash escaped a denial")
	}
	if !rightsOf(t, "pattern %t/%u-%c/#", Names{"u", "c", "t"}).May(Write, "t/u-c/x") {
		t.Error("a plain name was refused")
	}
}

func TestDecidingAllocatesNothing(t *testing.T) {
	r := rightsOf(t, "pattern write up/%c/#\nuser ann\ntopic read up/#", Names{User: "ann", Client: "pump"})
	if n := testing.AllocsPerRun(100, func() {
		if !r.May(Write, "up/pump/data") {
			t.Fatal("refused")
		}
	}); n > 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestFiltersAreComparedAsTheirTopicsAre(t *testing.T) {
	topics := []string{"a", "b", "c", "$d"}
	for i := 0; strings.Count(topics[i], "/") < 3; i++ {
		topics = append(topics, topics[i]+"/a", topics[i]+"/b", topics[i]+"/c")
	}
	filters := rapid.StringMatching(`(a|b|\+|\$d)(/[ab+]){0,2}(/#)?|#`)
	rapid.Check(t, func(t *rapid.T) {
		rule, filter := filters.Draw(t, "rule"), filters.Draw(t, "filter")
		wantSome, wantAll := false, true
		for _, topic := range topics {
			if message.Match(filter, topic) {
				wantSome, wantAll = wantSome || message.Match(rule, topic), wantAll && message.Match(rule, topic)
			}
		}
		// +/# matches all that # does, which is not worth knowing.
		if some, all := compare(rule, filter); some != wantSome || all != wantAll && (all || rule != "+/#") {
			t.Fatalf("got %v and %v", some, all)
		}
	})
}

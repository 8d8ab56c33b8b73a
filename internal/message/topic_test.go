package message

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestTopicsAndFiltersFollowMQTT(t *testing.T) {
	for _, c := range []struct {
		name          string
		topic, filter bool
	}{
		{"a/b", true, true}, {"/", true, true}, {"a//b ü", true, true}, {"$SYS/a", true, true},
		{"#", false, true}, {"+", false, true}, {"+/a/+/#", false, true},
		{"", false, false}, {"a+", false, false}, {"a/b#", false, false}, {"#/a", false, false}, {"a/#/", false, false},
		{"a\x00", false, false}, {"+/\xff", false, false}, {"\xed\xa0\x80", false, false},
		{strings.Repeat("a", MaxTopicBytes), true, true}, {strings.Repeat("a", MaxTopicBytes+1), false, false},
		{strings.Repeat("/", maxTopicLevels-1), true, true}, {strings.Repeat("/", maxTopicLevels), false, false},
	} {
		if topic, filter := CheckTopic(c.name), CheckFilter(c.name); (topic == nil) != c.topic || (filter == nil) != c.filter {
			t.Errorf("%.20q as a topic: %v; as a filter: %v", c.name, topic, filter)
		}
	}
}

// matchByRegexp is the rule for matching, written another way.
func matchByRegexp(filter, topic string) bool {
	if topic[0] == '$' && (filter[0] == '+' || filter[0] == '#') {
		return false
	}
	pattern := strings.NewReplacer(`\+`, `[^/]*`, `/#`, `(/.*)?`, `#`, `.*`).Replace(regexp.QuoteMeta(filter))
	return regexp.MustCompile(`(?s)^` + pattern + `$`).MatchString(topic)
}

func names(check func(string) error, levels ...string) *rapid.Generator[string] {
	join := func(levels []string) string { return strings.Join(levels, "/") }
	return rapid.Map(rapid.SliceOfN(rapid.SampledFrom(levels), 1, 4), join).Filter(func(s string) bool { return check(s) == nil })
}

func TestIndexAgreesWithANaiveMatcher(t *testing.T) {
	type entry struct {
		filter string
		value  int
	}
	topics, filters := names(CheckTopic, "a", "b", "", "$s"), names(CheckFilter, "a", "b", "", "$s", "+", "+", "#")
	rapid.Check(t, func(t *rapid.T) {
		var index Index[int]
		var model []entry
		remove := func(e entry) {
			index.Remove(e.filter, e.value)
			model = slices.DeleteFunc(model, func(held entry) bool { return held == e })
		}
		t.Repeat(map[string]func(*rapid.T){
			"add": func(t *rapid.T) {
				filter := filters.Draw(t, "filter")
				for value := range rapid.SampledFrom([]int{1, 2, 2 * searchedValues}).Draw(t, "values") {
					index.Add(filter, value)
					if !slices.Contains(model, entry{filter, value}) {
						model = append(model, entry{filter, value})
					}
				}
			},
			"remove": func(t *rapid.T) {
				remove(rapid.SampledFrom(append(model, entry{filters.Draw(t, "filter"), 0})).Draw(t, "entry"))
			},
			"": func(t *rapid.T) {
				topic, matches := topics.Draw(t, "topic"), map[string]bool{}
				var want []int
				for _, e := range model {
					if _, known := matches[e.filter]; !known {
						if matches[e.filter] = matchByRegexp(e.filter, topic); Match(e.filter, topic) != matches[e.filter] {
							t.Fatalf("Match(%q, %q) is wrong", e.filter, topic)
						}
					}
					if matches[e.filter] {
						want = append(want, e.value)
					}
				}
				got := index.Match(topic, nil)
				slices.Sort(got)
				if slices.Sort(want); !slices.Equal(got, want) {
					t.Fatalf("%q matched %v, want %v", topic, got, want)
				}
			},
		})
		for len(model) > 0 {
			remove(model[0])
		}
		if root := index.root; len(root.named) > 0 || root.one != nil || root.rest != nil {
			t.Fatalf("an emptied index still holds %+v", root)
		}
	})
}

func TestIndexCopiesFiltersAndMatchesWithoutAllocating(t *testing.T) {
	var index Index[int]
	borrowed := []byte("a/+/#")
	index.Add(Borrow(borrowed), 1)
	copy(borrowed, "zzzzz")
	out := make([]int, 0, 1)
	if n := testing.AllocsPerRun(100, func() { out = index.Match("a/b", out[:0]) }); n != 0 || len(out) != 1 {
		t.Errorf("matched %v with %v allocations", out, n)
	}
}

func FuzzMatch(f *testing.F) {
	f.Add("a/+/#", "a/b")
	f.Add("#", "$x/a")
	f.Add("+/+", "/")
	f.Fuzz(func(t *testing.T, filter, topic string) {
		if CheckFilter(filter) != nil || CheckTopic(topic) != nil {
			return
		}
		var index Index[bool]
		index.Add(filter, true)
		if want := matchByRegexp(filter, topic); Match(filter, topic) != want || (len(index.Match(topic, nil)) == 1) != want {
			t.Fatalf("%q matching %q should be %v", filter, topic, want)
		}
	})
}

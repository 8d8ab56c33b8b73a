package routing

import (
	"errors"
	"maps"
	"math"
	"slices"
	"strings"
	"unicode/utf8"
)

var (
	listOf = &function{takes: takes(anything), variadic: true, gives: givesOther, run: func(_ *scope, a []any) (any, error) {
		return append([]any{}, a...), nil
	}}

	// memberOf gives nil for a name that an object lacks, and no value for an item that a list lacks.
	memberOf = &function{takes: takes(aValue, aValue), run: func(_ *scope, a []any) (any, error) { return partOf(a[0], a[1]) }}

	sliceOf = &function{takes: takes(aValue, aWhole, aWhole), run: slice}
)

func partOf(of, name any) (any, error) {
	if object, ok := of.(map[string]any); ok {
		text, ok := toText(name)
		if !ok {
			return nil, errors.New("needs the name of a field")
		}
		return object[text], nil
	}
	list, isList := of.([]any)
	i, isIndex := toWhole(name)
	if !isIndex || !isList && !isTextual(of) {
		return nil, errMissing
	}
	bytes, _ := toText(of)
	length := int64(len(list) + len(bytes))
	if i < 0 {
		i += length
	}
	switch {
	case i < 0 || i >= length:
		return nil, errMissing
	case isList:
		return list[i], nil
	}
	return int64(bytes[i]), nil
}

func partOrNil(of, name any) (any, error) {
	v, err := partOf(of, name)
	if errors.Is(err, errMissing) {
		return nil, nil
	}
	return v, err
}

var errNoLength = errors.New("needs a list, an object or text")

func length(_ *scope, a []any) (any, error) {
	switch v := a[0].(type) {
	case []any:
		return int64(len(v)), nil
	case map[string]any:
		return int64(len(v)), nil
	case []byte:
		return int64(len(v)), nil
	}
	text, ok := toText(a[0])
	if !ok {
		return nil, errNoLength
	}
	return int64(utf8.RuneCountInString(text)), nil
}

func slice(_ *scope, a []any) (any, error) {
	from, to := a[1].(int64), int64(math.MaxInt64)
	if len(a) > 2 {
		to = a[2].(int64)
	}
	switch v := a[0].(type) {
	case []any:
		return between(v, from, to), nil
	case []byte:
		return between(v, from, to), nil
	}
	text, ok := toText(a[0])
	switch {
	case !ok:
		return nil, errors.New("needs a list or text")
	case !utf8.ValidString(text):
		return between([]byte(text), from, to), nil
	}
	return string(between([]rune(text), from, to)), nil
}

// between counts a negative bound from the end.
func between[T any](all []T, from, to int64) []T {
	within := func(i int64) int64 {
		if i < 0 {
			i += int64(len(all))
		}
		return min(max(i, 0), int64(len(all)))
	}
	return all[min(within(from), within(to)):within(to)]
}

var listFunctions = map[string]*function{
	"len":   {takes: takes(aValue), gives: givesOther, run: length},
	"first": {takes: takes(aList), run: func(_ *scope, a []any) (any, error) { return partOrNil(a[0], int64(0)) }},
	"last":  {takes: takes(aList), run: func(_ *scope, a []any) (any, error) { return partOrNil(a[0], int64(-1)) }},
	"get":   {takes: takes(anything, aValue), run: func(_ *scope, a []any) (any, error) { return partOrNil(a[0], a[1]) }},
	"take": {takes: takes(aList, aWhole), gives: givesOther, run: func(_ *scope, a []any) (any, error) {
		if a[1].(int64) < 0 {
			return nil, errNeeds("a count of 0 or more", a[1])
		}
		return between(a[0].([]any), 0, a[1].(int64)), nil
	}},
	"reverse": {takes: takes(aList), gives: givesOther, run: func(_ *scope, a []any) (any, error) {
		reversed := slices.Clone(a[0].([]any))
		slices.Reverse(reversed)
		return reversed, nil
	}},
	"concat": {takes: takes(aList), variadic: true, gives: givesOther, run: func(_ *scope, a []any) (any, error) {
		all := []any{}
		for _, list := range a {
			all = append(all, list.([]any)...)
		}
		return all, nil
	}},
	"flatten": {takes: takes(aList), gives: givesOther, run: func(s *scope, a []any) (any, error) { return s.flatten([]any{}, a, 0) }},
	"uniq":    {takes: takes(aList), gives: givesOther, run: uniq},
	"sort": {takes: takes(aList, anOrder), optional: 1, gives: givesOther, run: func(_ *scope, a []any) (any, error) {
		return sortBy(a[0].([]any), slices.Clone(a[0].([]any)), a[1:])
	}},

	"keys":      eachField(func(name string, _ any) any { return name }),
	"values":    eachField(func(_ string, v any) any { return v }),
	"toPairs":   eachField(func(name string, v any) any { return []any{name, v} }),
	"fromPairs": {takes: takes(aList), gives: givesOther, run: fromPairs},
	"merge": {takes: takes(anObject, anObject), variadic: true, gives: givesOther, run: func(_ *scope, a []any) (any, error) {
		merged := map[string]any{}
		for _, object := range a {
			maps.Copy(merged, object.(map[string]any))
		}
		return merged, nil
	}},
}

func (s *scope) flatten(flat, items []any, depth int) (_ []any, err error) {
	if depth > 2*maxJSONDepth {
		return nil, s.spend(maxSteps + 1)
	}
	err = s.spend(int64(len(items)))
	for i := 0; i < len(items) && err == nil; i++ {
		if list, ok := items[i].([]any); ok {
			flat, err = s.flatten(flat, list, depth+1)
		} else {
			flat = append(flat, items[i])
		}
	}
	return flat, err
}

func uniq(s *scope, a []any) (any, error) {
	kept, seen := []any{}, map[string]bool{}
	for _, item := range a[0].([]any) {
		b, err := appendJSON(nil, item, 0)
		if err == nil {
			err = s.spend(int64(len(b) / bytesPerStep))
		}
		if err != nil {
			return nil, err
		}
		if !seen[string(b)] {
			kept, seen[string(b)] = append(kept, item), true
		}
	}
	return kept, nil
}

var anOrder = &parameter{`"asc" or "desc"`, func(v any) (any, bool) { return v, v == "asc" || v == "desc" }}

// sortBy orders items by their keys, which it overwrites. Those must be all numbers, all times,
// all lengths of time or all text.
func sortBy(items, keys, order []any) (any, error) {
	compare := func(a, b any) int {
		order, _ := compareValues(a, b)
		return order
	}
	all := func(p *parameter) bool {
		return !slices.ContainsFunc(keys, func(key any) bool {
			_, ok := p.convert(key)
			return !ok
		})
	}
	kind := aNumber
	switch {
	case all(aNumber):
	case all(aTime):
		kind = aTime
	case all(only[string]("")):
		kind, compare = aText, func(a, b any) int { return strings.Compare(a.(string), b.(string)) }
	case all(aDuration):
		kind = aDuration
	}
	if err := convertAll(keys, kind); err != nil {
		return nil, err
	}
	direction, places := 1, make([]int, len(items))
	if len(order) > 0 && order[0] == "desc" {
		direction = -1
	}
	for i := range places {
		places[i] = i
	}
	slices.SortStableFunc(places, func(i, j int) int { return direction * compare(keys[i], keys[j]) })
	sorted := make([]any, len(items))
	for i, place := range places {
		sorted[i] = items[place]
	}
	return sorted, nil
}

// eachField goes by name, so that a message always gives the same result.
func eachField(item func(name string, v any) any) *function {
	return &function{takes: takes(anObject), gives: givesOther, run: func(_ *scope, a []any) (any, error) {
		object, list := a[0].(map[string]any), []any{}
		for _, name := range slices.Sorted(maps.Keys(object)) {
			list = append(list, item(name, object[name]))
		}
		return list, nil
	}}
}

func fromPairs(_ *scope, a []any) (any, error) {
	object := map[string]any{}
	for _, item := range a[0].([]any) {
		pair, _ := item.([]any)
		if len(pair) != 2 {
			return nil, errNeeds("a pair of a name and a value", item)
		}
		name, ok := toText(pair[0])
		if !ok {
			return nil, errNeeds("text or a number as a name", pair[0])
		}
		object[name] = pair[1]
	}
	return object, nil
}

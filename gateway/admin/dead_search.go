package admin

import (
	"cmp"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"sluice/egress"
)

// One search reads no more than this, the oldest letters first.
const (
	searchedLetters = 100_000
	searchedBytes   = 256 << 20
	listedReasons   = 20
)

// A letterFilter chooses dead letters by a request's query.
type letterFilter struct {
	text    string // in lower case
	reason  string
	through uint64
}

// filterOf reports whether the query has a filter at all.
func filterOf(r *http.Request) (f letterFilter, given bool, err error) {
	query := r.URL.Query()
	f = letterFilter{text: strings.ToLower(query.Get("search")), reason: query.Get("reason"), through: math.MaxUint64}
	if query.Has("through") {
		f.through, err = strconv.ParseUint(query.Get("through"), 10, 64)
	}
	if err != nil {
		return f, true, fmt.Errorf("%w: through must be a letter's number", errBadRequest)
	}
	return f, query.Has("search") || query.Has("reason") || query.Has("through"), nil
}

func (f letterFilter) mentions(l Letter) bool {
	return f.text == strconv.FormatUint(l.Number, 10) || mentions(f.text, l.Topic, l.Client, l.Site, l.Route, l.Reason)
}

func (f letterFilter) hasReason(l Letter) bool { return f.reason == "" || l.Reason == f.reason }

// scan visits the letters that have the filter's text, whatever their reason. It returns the
// number of the last that it read, and whether a limit kept it from the rest.
func (f letterFilter) scan(r *http.Request, loop *egress.Loop, visit func(Letter)) (last uint64, partial bool, err error) {
	for read, bytes := 0, 0; r.Context().Err() == nil; {
		page, err := loop.Dead(last, largestPage)
		if err != nil || len(page) == 0 {
			return last, false, err
		}
		for _, found := range page {
			if found.Number > f.through || read == searchedLetters || bytes >= searchedBytes {
				return last, found.Number <= f.through, nil
			}
			l := summarize(found)
			last, read, bytes = l.Number, read+1, bytes+l.Size
			if f.mentions(l) {
				visit(l)
			}
		}
	}
	return last, false, r.Context().Err()
}

// foundLetters is the body of GET /api/v1/egress/NAME/dead/search.
type foundLetters struct {
	Matching int           `json:"matching"`
	Through  uint64        `json:"through"`           // the last letter that was looked at
	Partial  bool          `json:"partial,omitempty"` // there are later ones
	Reasons  []reasonCount `json:"reasons"`           // of those that have the text, the commonest first
	More     bool          `json:"more"`              // follow this page
	Letters  []Letter      `json:"letters"`
}

type reasonCount struct {
	Reason string `json:"reason"`
	Count  int    `json:"count"`
}

func searchLetters(r *http.Request, loop *egress.Loop, _ ...uint64) (any, error) {
	after, limit, err := paging(r, "a letter's number")
	if err != nil {
		return nil, err
	}
	filter, _, err := filterOf(r)
	if err != nil {
		return nil, err
	}
	found, reasons := foundLetters{Letters: []Letter{}, Reasons: []reasonCount{}}, map[string]int{}
	found.Through, found.Partial, err = filter.scan(r, loop, func(l Letter) {
		// A letter's texts point into its page, payloads and all, which must not be kept.
		if len(reasons) < largestPage || reasons[l.Reason] > 0 {
			reasons[strings.Clone(l.Reason)]++
		}
		if !filter.hasReason(l) {
			return
		}
		found.Matching++
		switch {
		case l.Number <= after:
		case len(found.Letters) == limit:
			found.More = true
		default:
			for _, text := range []*string{&l.Reason, &l.Route, &l.Site, &l.Client, &l.Topic} {
				*text = strings.Clone(*text)
			}
			found.Letters = append(found.Letters, l)
		}
	})
	for reason, n := range reasons {
		found.Reasons = append(found.Reasons, reasonCount{reason, n})
	}
	slices.SortFunc(found.Reasons, func(x, y reasonCount) int { return cmp.Or(y.Count-x.Count, cmp.Compare(x.Reason, y.Reason)) })
	found.Reasons = found.Reasons[:min(len(found.Reasons), listedReasons)]
	return found, err
}

// filtered makes a change of all letters act only on those that the query chooses, if it chooses.
func filtered(do changeFunc) changeFunc {
	return func(r *http.Request, loop *egress.Loop, numbers ...uint64) (Changed, error) {
		filter, given, err := filterOf(r)
		if err != nil {
			return Changed{}, err
		}
		if !given || len(numbers) > 0 {
			return do(r, loop, numbers...)
		}
		_, _, err = filter.scan(r, loop, func(l Letter) {
			if filter.hasReason(l) {
				numbers = append(numbers, l.Number)
			}
		})
		if err != nil || len(numbers) == 0 { // no number would mean all
			return Changed{}, err
		}
		return do(r, loop, numbers...)
	}
}

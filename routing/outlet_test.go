package routing

import (
	"fmt"
	"testing"
)

func TestRoutesFollowEachOtherOnlyWhereTheirOrderShows(t *testing.T) {
	const dedupe = "rules: [{dedupe: {within: 1m}}]"
	for _, c := range []struct {
		a, aTopic, b, bTopic string
		want                 bool
	}{
		{"match: t/a, " + dedupe, "out", "match: t/b", "out", true},
		{"match: t/a, " + dedupe, "out", "match: t/b", "other", false},
		{"match: t/a, " + dedupe, "", "match: t/b", "", false},
		{"match: t/a/#, " + dedupe, "", "match: t/ab/#", "", false},
		{"match: t/a/#, " + dedupe, "", "match: t/+", "", true},
		{"match: t/#, " + dedupe, "clean/{topic}", "match: t/#", "", false},
		{"match: t/a, " + dedupe, "x/{topic}", "match: t/b", "x/{topic}", false},
		{"match: t/a, " + dedupe, "t/b", "match: t/+", "", true},
		{"match: 'a/{id}', " + dedupe, "x.{id}", "match: 'b/{id}'", "{id}.y", true},
		{"match: 'a/{id}', " + dedupe, "{id}.x", "match: 'b/{id}'", "{id}.y", false},
		{"match: 'a/{id}', " + dedupe, "x/{id}", "match: 'b/{id}'", "x/{id}/raw", false},
		{"match: t/a, " + dedupe, "x/{payload.id}", "match: 'b/{id}'", "x/{id}/raw", true},
		{"match: t/a, " + dedupe, "alarms/{site}", "match: '#'", "", true},
		{"match: t/a, " + dedupe, "", "match: '#'", "", true},
		{"match: t/a, from: [web], " + dedupe, "out", "match: t/b, from: [devices]", "out", false},
		{"match: t/a, lane: urgent, " + dedupe, "out", "match: t/b", "out", true},
		{"match: t/a, lane: urgent, " + dedupe, "out", "match: t/+", "out", true},
		{"match: t/a, rules: [{aggregate: {window: 1m, fields: [v]}}]", "out", "match: t/b", "out", false},
		{"match: t/a, rules: [{absent: {for: 1m}}]", "out", "match: t/b", "out", false},
		{"match: t/a, rules: [{delay: {for: 1m}}]", "out", "match: t/b", "out", false},
		{"match: t/a, rules: [{delay: {header: wait}}]", "out", "match: t/b", "out", true},
	} {
		const route = "{name: %s, %s, to: [{egress: %s, topic: '%s'}]}"
		e := newEdits(t)
		e.apply(fmt.Sprintf(route, "a", c.a, "core", c.aTopic), fmt.Sprintf(route, "b", c.b, "core", c.bTopic), fmt.Sprintf(route, "c", c.b, "archive", c.bTopic))
		a, b := e.table.Route("a"), e.table.Route("b")
		if b.Queued() != c.want || len(a.Follows()) > 0 != c.want || len(b.Follows()) > 0 != c.want || e.table.Route("c").Queued() {
			t.Errorf("%+v: a follows %d, and b %d", c, len(a.Follows()), len(b.Follows()))
		}
	}
}

package stage

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"sluice/buffer"
	"sluice/internal/message"
	"sluice/routing"
	"sluice/routing/codec"
)

// The routing.Queue passes each message on by all its routes before the next, so what a site has sent to
// an egress stays in that site's order. It carries out the steps of Forgetful routes, whose results keep
// their message's place, as its pieces (egress/pieces.go). Each is told whether it is the first that its
// egress gets, and the last. A message that a rule fails on goes to every egress, since each keeps its own cursor.

// A sharedQueue is the host of the queue's engine.
type sharedQueue struct {
	*output
	stage    *Stage
	released [message.Lanes]map[string]uint64 // the last record that an operator has given up, by Ref
	pauses   [message.Lanes]pause

	// These are for the message in hand.
	lane    message.Lane
	history *routing.History // of the route at work
	awaited []string         // those of its egresses that the message waits for
	held    []result         // the latest of each route, which may be an egress's last
	holding bool             // the route at work has one
	begun   []string         // the egresses that have had a piece
	plain   []*buffer.Address
	groups  [4][]*buffer.Address
}

type result struct {
	message message.Message
	to      []*buffer.Address
}

// A pause lets the other lanes go on while one waits for a codec.
type pause struct {
	cause error
	until time.Time
}

// A routeWait is that of a route's codec.
type routeWait struct {
	route *routing.Route
	error
}

func (w routeWait) Error() string { return fmt.Sprintf("route %q: %v", w.route.Name, w.error) }
func (w routeWait) Unwrap() error { return w.error }

func (q *sharedQueue) load() (err error) {
	for lane := range message.Lanes {
		if q.released[lane], err = q.stage.inputs[lane].cursor.Released(); err != nil {
			return err
		}
	}
	return nil
}

func (q *sharedQueue) paused(lane message.Lane) bool {
	return q != nil && q.pauses[lane].cause != nil && time.Now().Before(q.pauses[lane].until)
}

func (q *sharedQueue) cause() (err error) {
	for lane := 0; q != nil && lane < len(q.pauses); lane++ {
		if q.stage.inputs[lane].hasHead {
			err = cmp.Or(err, q.pauses[lane].cause)
		}
	}
	return err
}

func (q *sharedQueue) version(m *message.Message) *routing.Route {
	return q.history.Version(m.Version).InQueue(m, q.awaited)
}

// addressesOf leaves out an egress that an edit has added, since the site's later messages may have reached it already.
func (q *sharedQueue) addressesOf(route *routing.Route) []*buffer.Address {
	if slices.Equal(route.Egresses, q.awaited) {
		return q.addresses(route)
	}
	return slices.DeleteFunc(slices.Clone(q.addresses(route)), func(a *buffer.Address) bool { return !slices.Contains(q.awaited, a.Consumer()) })
}

// forward passes on the message at the head of a lane. Routes with no step give it one record, so that they still
// share their copies. If a codec must wait, the engine's journal fails, and the lane pauses if nothing came before.
func (q *sharedQueue) forward(lane message.Lane, isFirst bool) error {
	in, routes := &q.stage.inputs[lane], q.stage.routes
	released := func(ref string) bool { return in.record.Seq <= q.released[lane][ref] }
	if i := slices.IndexFunc(in.record.Routes, func(ref string) bool { return !released(ref) && routes.Version(ref) == nil }); i >= 0 {
		return fmt.Errorf("the version %q of a route is not stored", in.record.Routes[i])
	}
	q.lane, q.held, q.begun, q.plain = lane, q.held[:0], q.begun[:0], q.plain[:0]
	for _, ref := range in.record.Routes {
		if released(ref) {
			continue
		}
		route := routes.Version(ref)
		q.awaited = route.Egresses
		if only := in.head.Hop.Only; len(only) > 0 {
			q.awaited = slices.DeleteFunc(slices.Clone(q.awaited), func(name string) bool { return !slices.Contains(only, name) })
		}
		if len(q.awaited) == 0 {
			continue
		}
		if len(route.Steps) > 0 {
			route = route.InQueue(&in.head, q.awaited)
		}
		if len(route.Steps) == 0 {
			q.plain = append(q.plain, q.addressesOf(route)...)
		} else if !q.run(route, in.head, isFirst) {
			return nil
		}
	}
	if len(q.plain) > 0 {
		q.held = append(q.held, result{in.head, q.plain})
	}
	for i := range q.held {
		q.write(&q.held[i], func(egress string) bool {
			return slices.ContainsFunc(q.held[i+1:], func(r result) bool {
				return slices.ContainsFunc(r.to, func(a *buffer.Address) bool { return a.Consumer() == egress })
			})
		})
	}
	clear(q.held)
	q.pauses[lane] = pause{}
	return nil
}

func (q *sharedQueue) run(route *routing.Route, m message.Message, isFirst bool) (ok bool) {
	e, began := q.stage.engine, time.Now()
	q.history, q.holding = q.stage.routes.History(route.Lineage), false
	m.Version, e.made = route.Version, 0
	e.pass(&m, q.lane)
	if !codec.MustWait(e.journal.err) {
		return true
	}
	e.journal.err = routeWait{route, e.journal.err}
	if isFirst {
		const patience = 4 // times as long as the attempt has held up the other lanes
		q.pauses[q.lane] = pause{e.journal.err, time.Now().Add(max(retryInterval, patience*time.Since(began)))}
	}
	return false
}

// Emit writes the route's last result, now that another follows it.
func (q *sharedQueue) Emit(route *routing.Route, m *message.Message, _ message.Lane) {
	if q.holding {
		q.write(&q.held[len(q.held)-1], func(string) bool { return true })
		q.held = q.held[:len(q.held)-1]
	}
	q.held, q.holding = append(q.held, result{*m, q.addressesOf(route)}), true
}

// write appends a result once for all the egresses at which it is the same piece.
func (q *sharedQueue) write(r *result, more func(egress string) bool) {
	const follows, notLast = 1, 2
	if r.message.Hop.Sender == "" {
		q.append(r.to, r.message, q.lane)
		return
	}
	for _, a := range r.to {
		group := 0
		if slices.Contains(q.begun, a.Consumer()) {
			group |= follows
		}
		if more(a.Consumer()) {
			group |= notLast
		}
		q.groups[group] = append(q.groups[group], a)
	}
	piece := &r.message.Hop.First.Piece
	came := *piece
	for group, to := range q.groups {
		if len(to) == 0 {
			continue
		}
		piece.Follows, piece.More = came.Follows || group&follows != 0, came.More || group&notLast != 0
		q.append(to, r.message, q.lane)
		for i := 0; group&follows == 0 && i < len(to); i++ {
			q.begun = append(q.begun, to[i].Consumer())
		}
		q.groups[group] = to[:0]
	}
}

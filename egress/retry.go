package egress

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"sluice/buffer"
	"sluice/internal/message"
	"sluice/internal/story"
	"sluice/routing"
)

// A retry takes a letter out of the dead queue and puts its message back on its way, in one
// commit. The message carries the letter's number from then on. Whatever would discard another
// message, an expiry or a rule, makes this one a dead letter again, so only Drop destroys one.
// The number also lets the retry's caller be told what became of each.

// Retried says what has become of the dead letters of one retry.
type Retried struct {
	Delivered int    `json:"delivered"`
	Waiting   int    `json:"waiting"`          // are on their way, and will be delivered or come back
	Kept      int    `json:"kept"`             // are dead letters again, wholly or in part
	Reason    string `json:"reason,omitempty"` // of the first that was kept
}

// Retry sends the numbered dead letters again, or all if none is numbered, under their own
// ids. It follows them until each has an outcome, or none has had one for as long as patience.
func (l *Loop) Retry(ctx context.Context, patience time.Duration, numbers ...uint64) (Retried, error) {
	r := l.retries.begin()
	defer l.retries.end(r)
	sendAgain := func(batch *buffer.Batch, letter Letter) bool {
		batch.Then(func(buffer.Receipt) { r.expect(letter.Number) })
		if letter.unreadable {
			batch.Then(func(buffer.Receipt) { r.note(letter.Number, kept, letter.Reason) })
			return false
		}
		l.noteFate(letter.Message, letter.Route, story.Retried, "")
		l.sendAgain(batch, letter)
		return true
	}
	_, err := l.takeLetters(ctx, numbers, sendAgain)
	for _, ln := range l.lanes {
		notify(ln.retried)
		notify(ln.relisted)
	}
	status := l.Status()
	if err == nil && !status.Paused && status.Cause == "" {
		r.follow(ctx, patience)
	}
	result := r.result()
	if err == nil && result.Kept > 0 {
		err = l.opts.Buffer.Latest().Wait(ctx) // so that they can be listed
	}
	return result, err
}

// sendAgain stages a letter's message where it is to go on from.
func (l *Loop) sendAgain(batch *buffer.Batch, letter Letter) {
	table, m := l.routes.Load(), letter.Message
	version, failedInStage := table.Version(letter.Route), m.Fault != ""
	m.Fault, m.Retry = "", letter.Number

	var to []*buffer.Address
	keepsPlace, shared := inOrder(m), failedInStage && !inOrder(m) // one letter for all the route's egresses
	if keepsPlace {
		m.Hop.Only = []string{l.opts.Name}
	}
	if !l.stillTakes(version, m, failedInStage) {
		if keepsPlace {
			to = l.rerouteInPlace(table, letter)
		}
		if len(to) == 0 {
			to = l.reroute(table, letter, shared)
			keepsPlace = keepsPlace && len(to) == 0
		}
	}
	switch {
	case len(to) > 0 || !failedInStage || version == nil:
	case keepsPlace:
		to = []*buffer.Address{l.opts.Buffer.Address(routing.Stage(routing.Queue), letter.Route)}
	default:
		to = l.resume(table, version, letter)
	}
	if len(to) == 0 {
		letter.Reason = ""
		letter.push(batch, l.opts.Name, l.lanes[letter.Lane].parkedQueue(unfiled))
		return
	}
	if keepsPlace { // It is to fill its hole, as a kept copy would.
		m.Hop.First.Floor = max(m.Hop.First.Floor, m.Hop.Origin().Mark.Place-1)
	}
	if m.Hop.Sender != "" {
		l.lanes[letter.Lane].relist(batch, letter)
	}
	batch.Derived, m.Hop.OutOfOrder = true, m.Hop.Sender != "" && !keepsPlace
	batch.Append(letter.Lane, to, m)
}

// resume addresses a message that failed in a stage. If its route no longer has one, all its egresses get it.
func (l *Loop) resume(table *routing.Table, version *routing.Route, letter Letter) (to []*buffer.Address) {
	consumers := version.Egresses
	if table.History(version.Lineage).Staged() {
		consumers = []string{routing.Stage(version.Lineage)}
	}
	for _, consumer := range consumers {
		to = append(to, l.opts.Buffer.Address(consumer, letter.Route))
	}
	return to
}

// stillTakes reports whether a letter's own route has it go on. One that a rule has changed
// must: another route would apply its rules to their result.
func (l *Loop) stillTakes(version *routing.Route, m *message.Message, inStage bool) bool {
	switch {
	case m.Step > 0:
		return true
	case version == nil:
		return false
	case inStage && inOrder(m):
		version = version.InQueue(m)
	case inStage:
		version = version.InStage(m)
	default:
		version = version.AtEgress(m, l.opts.Name, routing.Latest)
	}
	return version.InForce() && version.Takes(m) && (inStage || version.SendsTo(l.opts.Name))
}

// rerouteInPlace addresses another site's message by today's routes to this egress, less those that have
// taken it already. With no such route, or one that remembers, it cannot keep its place.
func (l *Loop) rerouteInPlace(table *routing.Table, letter Letter) (to []*buffer.Address) {
	routes := slices.DeleteFunc(table.Taking(letter.Message), func(r *routing.Route) bool {
		return !r.SendsTo(l.opts.Name) || slices.Contains(letter.copies.lineages, r.Lineage)
	})
	if slices.ContainsFunc(routes, (*routing.Route).Remembers) {
		return nil
	}
	consumer := l.opts.Name
	if slices.ContainsFunc(routes, (*routing.Route).Forgetful) {
		consumer = routing.Stage(routing.Queue)
	}
	for _, route := range routes {
		to = append(to, l.opts.Buffer.Address(consumer, route.Ref()))
	}
	return to
}

// reroute addresses a letter's message by today's routes, less those that have taken it already.
// If any of them goes to this egress, that is where it was meant to go. Otherwise it goes to the
// egresses that have not had it. With no address, the letter goes by its route as that was.
func (l *Loop) reroute(table *routing.Table, letter Letter, failedInStage bool) []*buffer.Address {
	hadIt := func(egress string) bool {
		return egress != l.opts.Name && slices.Contains(letter.copies.egresses, egress)
	}
	routes := slices.DeleteFunc(table.Taking(letter.Message), func(r *routing.Route) bool {
		repeats := len(r.Steps) > 0 && slices.ContainsFunc(r.Egresses, hadIt) // a stage serves them all
		return repeats || slices.Contains(letter.copies.lineages, r.Lineage)
	})
	here := slices.ContainsFunc(routes, func(r *routing.Route) bool { return r.SendsTo(l.opts.Name) })
	var to []*buffer.Address
	for _, route := range routes {
		if here && !route.SendsTo(l.opts.Name) {
			continue
		}
		for _, consumer := range route.Consumers() {
			elsewhere := len(route.Steps) == 0 && consumer != l.opts.Name
			if elsewhere && (hadIt(consumer) || here && !failedInStage) {
				continue
			}
			to = append(to, l.opts.Buffer.Address(consumer, route.Ref()))
		}
	}
	return to
}

// copies is where else a dead letter's message went. A retry by other routes must not repeat those.
type copies struct {
	lineages []string // of the other routes that took it
	egresses []string // that they or its own route gave it to
}

func copiesOf(table *routing.Table, e *entry) (c copies) {
	if e.source.Step > 0 {
		return c // it can go by no other route
	}
	own, _ := routing.ParseRef(e.route)
	if e.version != nil && (e.source.Fault == "" || inOrder(e.source)) {
		c.egresses = slices.Clone(e.version.Egresses)
	}
	for _, route := range table.Taking(e.source) {
		if route.Lineage != own {
			c.lineages, c.egresses = append(c.lineages, route.Lineage), append(c.egresses, route.Egresses...)
		}
	}
	slices.Sort(c.egresses)
	c.egresses = slices.Compact(c.egresses)
	return c
}

var errWouldDrop = errors.New("a rule of its route would drop it; change the rule, or drop this letter")

// spare keeps a retried letter from being left out.
func (e *entry) spare() {
	e.retry = e.source.Retry
	switch {
	case e.expired:
		e.expired, e.fault = false, fmt.Errorf("it expired %v ago; if its route's expire did that, raise it, or else drop this letter", -e.TTL.Round(time.Second))
	case e.leftOut():
		e.fault = errWouldDrop
	}
}

// An outcome is what is known of a retried letter. A later one replaces an earlier: a letter
// can have several copies, and one that comes back outweighs those that arrive.
type outcome uint8

const (
	onItsWay outcome = iota + 1
	delivered
	kept
)

// retries are those of a loop whose callers wait. Its locks may be taken under the buffer's.
type retries struct {
	mu      sync.Mutex
	waiting []*retry
}

func (all *retries) begin() *retry {
	all.mu.Lock()
	defer all.mu.Unlock()
	r := &retry{outcomes: map[uint64]outcome{}, changed: make(chan struct{}, 1)}
	all.waiting = append(all.waiting, r)
	return r
}

func (all *retries) end(r *retry) {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.waiting = slices.DeleteFunc(all.waiting, func(other *retry) bool { return other == r })
}

func (all *retries) note(number uint64, o outcome, reason string) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, r := range all.waiting {
		r.note(number, o, reason)
	}
}

type retry struct {
	changed chan struct{}

	mu       sync.Mutex
	outcomes map[uint64]outcome // by the letters' numbers
	counts   [kept + 1]int
	reason   string
}

func (r *retry) expect(number uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.outcomes[number] = onItsWay
	r.counts[onItsWay]++
}

func (r *retry) note(number uint64, o outcome, reason string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	known, ours := r.outcomes[number]
	if !ours || o <= known {
		return
	}
	r.outcomes[number] = o
	r.counts[known]--
	r.counts[o]++
	if r.reason == "" {
		r.reason = reason
	}
	notify(r.changed)
}

func (r *retry) result() Retried {
	r.mu.Lock()
	defer r.mu.Unlock()
	return Retried{Delivered: r.counts[delivered], Waiting: r.counts[onItsWay], Kept: r.counts[kept], Reason: r.reason}
}

func (r *retry) follow(ctx context.Context, patience time.Duration) {
	for r.result().Waiting > 0 {
		select {
		case <-r.changed:
		case <-time.After(patience):
			return
		case <-ctx.Done():
			return
		}
	}
}

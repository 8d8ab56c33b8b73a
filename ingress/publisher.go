package ingress

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"sluice/buffer"
	"sluice/internal/message"
	"sluice/routing"
)

// A Publisher stages one client's messages and state, and submits them together.
// One goroutine owns it.
type Publisher struct {
	input     *Input
	client    string
	principal *Principal // nil for a source that is not a device
	offered   bool       // subscribers have had its message already
	answers   bool       // subscribers are offered its messages, whatever the input
	level     string     // the first of all its topics, if that is known
	mounted   []byte     // the topics of the message in hand, in its tenant's space

	lastBegun int64 // when its last batch was, by the steady clock

	routes []*routing.Route
	to     []*buffer.Address
	claims claims

	batch buffer.Batch
	staging
	observed
}

// staging is what a Publisher knows of the batch in hand.
type staging struct {
	begun                     bool
	wall, steady              int64 // one reading serves the batch
	messages, bytes, unrouted uint64
	weight                    uint64 // what a tenant's byte rate counts
	paid                      bool   // the tenant's rates have been charged
	taken, routed             bool   // subscribers, and routes, take some of its messages
	acknowledged              bool   // it has a message that will be acknowledged
	nodes                     batchNodes
	sync                      []string // the egresses that the ack waits for
}

// Publisher returns a publisher for the client of this name, which is empty if
// the client gave none. It asks for no permission, and so takes no message at a
// input that has auth: a device's publisher comes from its Principal.
func (d *Input) Publisher(client string) *Publisher { return &Publisher{input: d, client: client} }

// SetClient names the sender of the messages that are added next, for a source that reads many devices.
func (p *Publisher) SetClient(name string) { p.client = name }

// Responder returns a publisher for the answers to commands. Local subscribers are offered
// those even by a source, since the one who asked may be among them.
func (d *Input) Responder() *Publisher { return &Publisher{input: d, answers: true} }

// occasionalGap is the least time between the batches of a publisher that is not waiting on its acks.
const occasionalGap = 100 * time.Millisecond

func (p *Publisher) begin() {
	if !p.begun {
		b := p.input.gate.opts.Buffer
		p.begun, p.wall, p.steady, p.batch.Lazy = true, b.Date().UnixNano(), b.Now(), true
		p.batch.Occasional = p.lastBegun != 0 && p.steady-p.lastBegun >= int64(occasionalGap)
		p.lastBegun = p.steady
	}
}

// Add stages a message that enters Sluice here. It borrows m, fills in where and
// when it came in, and takes out any header that only Sluice may set. An error
// says why m is refused; nothing of it is staged then.
func (p *Publisher) Add(m *message.Message) error {
	err := message.CheckTopic(m.Topic)
	switch {
	case err != nil:
		return err
	case p.principal == nil && p.input.guard.Load().strict:
		p.input.report(errUnknown, nil)
		return errUnknown
	case p.principal == nil:
		return p.add(m)
	}
	topic, replyTo := m.Topic, m.ReplyTo
	p.mounted, err = p.principal.admit(m, p.mounted)
	if err == nil {
		err = p.add(m)
	}
	m.Topic, m.ReplyTo = topic, replyTo
	if err == nil && p.principal.tenant != nil {
		p.weight += weigh(m)
	}
	return err
}

func (p *Publisher) add(m *message.Message) error {
	p.begin()
	m.ID, m.Site, m.Via, m.Time, m.Client, m.BirthLost = message.ID{}, p.input.Site(), nil, p.wall, p.client, false
	if err := p.stage(m, message.Lanes); err != nil {
		return err
	}
	if m.QoS > 0 {
		p.batch.Lazy, p.acknowledged = false, true
	}
	return nil
}

// Relay is Add for a message that has a history, which it keeps: its ID, Site,
// Time and Client, where they are set. It stays in the lane that it came by, or
// with message.Lanes takes that of its routes. Relay may return ErrLoop.
func (p *Publisher) Relay(m *message.Message, lane message.Lane) error {
	if p.input.guard.Load().strict { // a history is taken only from a source that is trusted with every topic
		return errUnknown
	}
	if err := message.CheckTopic(m.Topic); err != nil {
		return err
	}
	switch site := p.input.Site(); {
	case m.Site == "":
		m.Site = site
	case m.Site == site || slices.Contains(m.Via, site):
		p.input.looped.Add(1)
		return ErrLoop
	default:
		m.Via = append(slices.Clip(m.Via), site)
	}
	p.begin()
	if m.Time == 0 {
		m.Time = p.wall
	}
	if err := p.stage(m, lane); err != nil {
		return err
	}
	p.batch.Lazy, p.batch.Relayed, p.acknowledged = false, lane < message.Lanes, true
	return nil
}

func (p *Publisher) stage(m *message.Message, lane message.Lane) (err error) {
	d := p.input
	m.Ingress, m.Received, m.Step, m.Fault, m.Version, m.Retry = d.Name, p.steady, 0, "", 0, 0
	if slices.ContainsFunc(m.Headers, reserved) {
		m.Headers = slices.DeleteFunc(slices.Clone(m.Headers), reserved) // other messages may share them
	}
	taken := p.offered
	m.Offer = message.NotOffered
	subscribers := d.subscribers
	if p.answers {
		subscribers = d.gate.opts.Subscribers
	}
	if subscribers != nil {
		m.Offer = message.Offered
	}
	if subscribers != nil && !p.offered {
		taken, err = subscribers.Offer(&p.batch, m)
		if err != nil {
			return err
		}
	}
	mostUrgent := p.match(m, lane < message.Lanes)
	if lane == message.Lanes {
		lane = mostUrgent
	}
	if len(p.to) > 0 {
		p.followBirths(m)
		p.batch.Append(lane, p.to, m)
	}
	// A stage never waits for room for its state, so its publishers do.
	p.batch.Grows = p.batch.Grows || slices.ContainsFunc(p.routes, (*routing.Route).Remembers)
	p.taken, p.routed = p.taken || taken, p.routed || len(p.to) > 0
	if !taken && len(p.to) == 0 {
		p.unrouted++
		d.unroutedLog.Do(func() {
			d.Log.Warn("no route or subscriber takes this message; more like it are only counted",
				"topic", strings.Clone(m.Topic), "client", p.client)
		})
	}
	p.observe(m)
	p.draftStory(m, lane, taken)
	p.messages++
	p.bytes += uint64(len(m.Payload))
	return nil
}

func reserved(h message.Header) bool { return message.Reserved(h.Name) }

func (p *Publisher) waitFor(egresses []string) {
	for _, name := range egresses {
		if !slices.Contains(p.sync, name) {
			p.sync = append(p.sync, name)
		}
	}
}

// Put stages a state key, to be on disk exactly when the staged messages are.
func (p *Publisher) Put(key string, value []byte) {
	p.begin()
	p.batch.Put(key, value)
	p.batch.Lazy = false
}

// Delete stages the removal of a state key.
func (p *Publisher) Delete(key string) {
	p.begin()
	p.batch.Delete(key)
	p.batch.Lazy = false
}

// Stage lets another part add its own writes, to be on disk exactly when the
// staged messages are.
func (p *Publisher) Stage(write func(*buffer.Batch)) {
	p.begin()
	write(&p.batch)
}

// CheckSize returns an error if several messages are staged that not even an empty
// buffer has room for. An adapter asks where the client decides what goes together.
func (p *Publisher) CheckSize() error {
	if room := p.input.gate.opts.Buffer.LaneSpace(); p.messages > 1 && int64(p.batch.Size()) > room {
		return fmt.Errorf("together the messages take %d bytes, and the buffer holds %d; send fewer at a time, or raise buffer.max_size", p.batch.Size(), room)
	}
	return nil
}

// Discard forgets all that is staged.
func (p *Publisher) Discard() {
	p.batch.Reset()
	p.claims.release(p.input.gate.opts.Buffer)
	p.staging = staging{}
	p.forget()
}

// Submit hands all that is staged to the buffer, to be stored whole or not at all.
// It waits while a lane that it needs is full, subscribers have no room for it, or the
// client's tenant is over a quota; shed.go says when QoS 0 does not. After an error
// nothing is staged.
func (p *Publisher) Submit(ctx context.Context) (Receipt, error) {
	if t := p.tenant(); t != nil {
		if receipt, err := p.TrySubmit(ctx); !errors.Is(err, ErrFull) {
			return receipt, err
		}
		if err := p.pay(ctx, t, true); err != nil {
			return p.submitted(buffer.Receipt{}, err)
		}
	}
	return p.submitted(p.storeOrShed(ctx, true))
}

// TrySubmit is Submit, but gives ErrFull rather than wait for room. After
// that error alone, all stays staged: Submit it, or Discard it. If a quota is the
// cause, the error is an ErrQuota too.
func (p *Publisher) TrySubmit(ctx context.Context) (Receipt, error) {
	t := p.tenant()
	if t != nil {
		p.batch.Share = t.share
		if err := p.pay(ctx, t, false); err != nil {
			return Receipt{}, t.pushBack(p.input, err)
		}
	}
	stored, err := p.storeOrShed(ctx, false)
	if errors.Is(err, buffer.ErrShareFull) {
		return Receipt{}, t.pushBack(p.input, errOverBuffer)
	} else if errors.Is(err, ErrFull) {
		return Receipt{}, err
	}
	return p.submitted(stored, err)
}

// Overdraw has what is staged use the room that buffer.Buffer.Overdraw grants, whenever may returns true.
func (p *Publisher) Overdraw(may func() bool) { p.batch.Overdraws = may }

// Due reports whether what is staged should be submitted before more is added. A
// quota is passed by one batch at most, so a tenant's batches are kept small.
func (p *Publisher) Due() bool {
	t := p.tenant()
	return t != nil && (t.cost(p.messages, p.weight) >= spare/10 || int64(p.batch.Size()) >= int64(t.cfg.Load().MaxBuffer)/16)
}

func (p *Publisher) tenant() *tenant {
	if p.principal == nil {
		return nil
	}
	return p.principal.tenant
}

func (p *Publisher) pay(ctx context.Context, t *tenant, patient bool) (err error) {
	if cost := t.cost(p.messages, p.weight); cost > 0 && !p.paid {
		err = t.pay(ctx, cost, patient)
		p.paid = err == nil
	}
	return err
}

func (p *Publisher) submitted(stored buffer.Receipt, err error) (Receipt, error) {
	defer p.Discard()
	if err != nil {
		return Receipt{}, err
	}
	d := p.input
	if len(p.nodes.marked) > 0 {
		d.gate.lostBirths.remove(p.nodes.marked)
	}
	if p.messages > 0 {
		if t := p.tenant(); t != nil {
			t.accepted.Add(p.messages)
		}
		d.accepted.Add(p.messages)
		d.bytes.Add(p.bytes)
		d.routed.Add(p.messages - p.unrouted)
		d.unrouted.Add(p.unrouted)
		p.tell()
	}
	return Receipt{d.gate.opts.Buffer, stored, p.sync}, nil
}

// A Receipt says when what was submitted may be acknowledged. The zero Receipt
// is always ready.
type Receipt struct {
	buffer *buffer.Buffer
	stored buffer.Receipt
	sync   []string
}

// Wait returns nil once the batch is on disk and, for routes that are `sync`, at
// their destinations. After an error it must not be acknowledged.
func (r Receipt) Wait(ctx context.Context) error {
	// The queue holds its cursor for the egresses of all its routes, so it is only waited out.
	if i := slices.Index(r.sync, queueAlone[0]); i >= 0 {
		if err := r.buffer.Passed(ctx, r.stored, queueAlone...); err != nil {
			return err
		}
		return r.buffer.Delivered(ctx, r.buffer.Latest(), slices.Concat(r.sync[:i], r.sync[i+1:])...)
	}
	if len(r.sync) > 0 {
		return r.buffer.Delivered(ctx, r.stored, r.sync...)
	}
	return r.stored.Wait(ctx)
}

// Ready reports whether Wait is sure to return nil at once.
func (r Receipt) Ready() bool { return len(r.sync) == 0 && r.stored.Ready() }

// Lane returns a receipt whose delivery waits for this lane alone.
func (r Receipt) Lane(lane message.Lane) Receipt {
	r.stored = r.stored.Lane(lane)
	return r
}

// Delivered waits until each of this site's egresses has had what the batch
// holds for it. A dead letter counts as had; a parked message does not.
func (r Receipt) Delivered(ctx context.Context) error {
	if r.buffer == nil {
		return nil
	}
	return r.buffer.Delivered(ctx, r.stored)
}

package routing

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"sluice/internal/message"
	"sluice/internal/wire/sparkplug"
)

// Sparkplug's data names a metric by an alias that a birth declared, and both travel at QoS 0. So a
// birth can be lost, and its node's aliases may then mean something else.
//
// Each break in a node's messages is counted, and a birth is certain while the count is what it was
// then. Data that needs a birth which is not certain is held, and the node is asked for a rebirth. If a
// break could have hidden a birth of its source, a value with only an alias is then a dead letter, since
// no later birth shows what the lost one said. Otherwise it keeps a name that the answer does not contradict.
// sparkplug_breaks.go finds the breaks, and what each can hide.

const (
	rebirthInterval = 10 * time.Second // the least between two requests to one node
	rebirthWait     = 5 * time.Second  // for the answer
	maxHeldBytes    = 1 << 20          // of one source
	maxDevices      = 10_000           // of one node
)

// The kinds of entry, which begin both its id and its stored form.
const (
	nodeEntry    = 'n'
	devicesEntry = 'd'
	birthEntry   = 'b'
	heldEntry    = 'h'
)

// A sparkplugHost is the Logic of decode for Sparkplug B.
type sparkplugHost struct{ asks bool }

// A nodeState is what changes with each of a node's messages.
type nodeState struct {
	session int64 // counts its births
	online  bool
	bdSeq   int64 // or -1

	continuity
	askAfter int64 // by the steady clock
	askedAt  int64 // the count of breaks at the last request
}

// A birthState is the last birth of a node or a device.
type birthState struct {
	table  *sparkplug.Table
	time   int64 // when it came in
	breaks int64 // of the node, then
	dead   bool
	device bool
	// givenUp is the break after which the node did not answer, so that data no longer waits.
	givenUp int64
}

// A deviceList has the devices of a node's last two sessions, by name.
type deviceList map[string]deviceBirth

type deviceBirth struct{ session, metrics int64 }

// heldData is one source's messages that wait for its birth.
type heldData struct {
	messages []*kept
	bytes    int
	due      int64
	asks     bool   // what is due is the request, which its rate has put off
	version  uint64 // of the route, for the oldest
}

func (h *heldData) plan() Plan { return Plan{Class: Held, Version: h.version, Steady: at(h.due)} }

func (n *nodeState) Append(b []byte) []byte {
	return n.appendContinuity(appendVarints(appendBool(append(b, nodeEntry), n.online), n.session, n.bdSeq, n.askAfter, n.askedAt))
}

func (s *birthState) Append(b []byte) []byte {
	return s.table.Append(appendVarints(appendBool(appendBool(append(b, birthEntry), s.dead), s.device), s.time, s.breaks, s.givenUp))
}

func (l deviceList) Append(b []byte) []byte {
	b = append(b, devicesEntry)
	for _, name := range slices.Sorted(maps.Keys(l)) {
		b = appendVarints(message.AppendField(b, name), l[name].session, l[name].metrics)
	}
	return b
}

func (h *heldData) Append(b []byte) []byte {
	b = binary.AppendUvarint(appendVarints(appendBool(append(b, heldEntry), h.asks), h.due, int64(h.bytes)), h.version)
	for _, k := range h.messages {
		b = message.AppendField(b, k.Append(nil))
	}
	return b
}

func (*sparkplugHost) Decode(f *message.Fields) State {
	switch f.Uvarint() {
	case nodeEntry:
		return &nodeState{
			online: readBool(f), session: f.Varint(), bdSeq: f.Varint(), askAfter: f.Varint(), askedAt: f.Varint(), continuity: readContinuity(f),
		}
	case birthEntry:
		return &birthState{dead: readBool(f), device: readBool(f), time: f.Varint(), breaks: f.Varint(), givenUp: f.Varint(), table: sparkplug.ReadTable(f)}
	case devicesEntry:
		l := deviceList{}
		for len(f.Rest) > 0 {
			name := f.Text()
			l[name] = deviceBirth{f.Varint(), f.Varint()}
		}
		return l
	case heldEntry:
		h := &heldData{asks: readBool(f), due: f.Varint(), bytes: int(f.Varint()), version: f.Uvarint()}
		for len(f.Rest) > 0 {
			one := message.Fields{Rest: f.Bytes()}
			h.messages = append(h.messages, readKept(&one))
			f.Short = f.Short || one.Short
		}
		if len(h.messages) > 0 {
			return h
		}
	}
	return nil
}

// A nodeTurn is one call's work for one node.
type nodeTurn struct {
	Turn
	asks  bool
	site  string
	topic sparkplug.Topic
	node  *nodeState
	sent  bool // something has come of the message in hand
}

func (h *sparkplugHost) begin(t Turn, site string, topic sparkplug.Topic) *nodeTurn {
	n := &nodeTurn{Turn: t, asks: h.asks, site: site, topic: topic}
	n.node, _ = t.Get(n.id(nodeEntry, "")).(*nodeState)
	if n.node == nil {
		n.node = &nodeState{bdSeq: -1, continuity: continuity{seq: -1}}
	}
	return n
}

func (n *nodeTurn) id(kind byte, device string) string {
	return string(kind) + digest(n.site, n.topic.Tenant, n.topic.Group, n.topic.Node, device)
}

// birth returns a source's last birth, or nil.
func (n *nodeTurn) birth(device string) *birthState {
	birth, _ := n.Get(n.id(birthEntry, device)).(*birthState)
	return birth
}

func (n *nodeTurn) devices() deviceList {
	if l, ok := n.Get(n.id(devicesEntry, "")).(deviceList); ok {
		return l
	}
	return deviceList{}
}

func (h *sparkplugHost) Take(t Turn, m *message.Message) error {
	topic, ok := sparkplug.ParseTopic(m.Topic)
	switch {
	case m.Clears():
		return errors.New("the message has no payload")
	case sparkplug.IsState(m.Topic) || ok && topic.Verb == sparkplug.Command:
		t.Drop()
		return nil
	case !ok:
		return errors.New("the topic is not spBv1.0/GROUP/TYPE/NODE, with /DEVICE after it if the type starts with D")
	}
	n := h.begin(t, m.Site, topic)
	lane := t.Moment(m).Lane
	payload, err := sparkplug.Parse(m.Payload)
	if m.Retry == 0 {
		n.node.arrive(m)
	}
	m.BirthLost = false // its readings have no use for that
	switch {
	case err != nil && m.Retry != 0:
		return err
	case err != nil && topic.Verb == sparkplug.Data:
		n.node.skip()
		n.reject(m, lane, err)
	case err != nil:
		n.node.noteBreak(anyBirth)
		n.reject(m, lane, err)
	case m.Retry != 0:
		n.retry(m, lane, payload)
	case topic.Verb == sparkplug.Birth:
		n.takeBirth(m, lane, payload)
	case topic.Verb == sparkplug.Death:
		n.takeDeath(m, lane, payload)
	default:
		n.followSeq(payload)
		n.takeData(m, lane, payload)
	}
	t.Put(n.id(nodeEntry, ""), n.node, Plan{})
	if !n.sent {
		t.Drop()
	}
	return nil
}

// Wake asks for a birth that could not be asked for before, or ends the wait for one.
func (h *sparkplugHost) Wake(t Turn, id string, s State, _ Waking) {
	held, ok := s.(*heldData)
	if !ok {
		return
	}
	first := held.messages[0].message()
	topic, _ := sparkplug.ParseTopic(first.Topic)
	n := h.begin(t, first.Site, topic)
	if held.asks {
		n.askForRebirth()
		held.asks, held.due = false, t.Now()+int64(rebirthWait)
		t.Put(id, held, held.plan())
	} else {
		n.giveUp(topic.Device, held)
	}
	t.Put(n.id(nodeEntry, ""), n.node, Plan{})
}

func (n *nodeTurn) followSeq(p *sparkplug.Payload) {
	if !p.HasSeq {
		return
	}
	skipped := n.node.follow(int64(p.Seq % 256))
	if skipped {
		n.askForRebirth()
	}
}

func (n *nodeTurn) askForRebirth() {
	if !n.asks || n.Now() < n.node.askAfter {
		return
	}
	n.node.askAfter, n.node.askedAt = n.Now()+int64(rebirthInterval), n.node.breaks
	to := n.topic
	to.Verb, to.Device = sparkplug.Command, ""
	n.Publish(&message.Message{
		Topic: to.String(), Payload: sparkplug.Rebirth(time.Unix(0, n.Date())),
		Headers: []message.Header{{Name: "site", Value: strings.Clone(n.site)}},
	})
}

func (n *nodeTurn) certain(birth *birthState) bool {
	return !birth.dead && birth.breaks == n.node.breaks
}

// trusted returns as much of a birth as can be used with no word from the node.
func (n *nodeTurn) trusted(birth *birthState) *sparkplug.Table {
	switch {
	case birth == nil:
		return new(sparkplug.Table)
	case n.superseded(birth):
		return birth.table.WithoutAliases()
	}
	return birth.table
}

// superseded reports whether a later birth of the same source may have been lost.
func (n *nodeTurn) superseded(birth *birthState) bool {
	return birth.dead || birth.breaks < n.node.hidesAny || birth.device && birth.breaks < n.node.hidesDevices
}

// retry reads a dead letter again. It is out of its place, so it changes nothing, and only a birth
// that came before it can name its values.
func (n *nodeTurn) retry(m *message.Message, lane message.Lane, p *sparkplug.Payload) {
	birth := n.birth(n.topic.Device)
	table := n.trusted(birth)
	if birth != nil && birth.time >= m.Time {
		table = table.WithoutAliases()
	}
	n.read(m, lane, p, table)
}

func (n *nodeTurn) takeBirth(m *message.Message, lane message.Lane, p *sparkplug.Payload) {
	device, table := n.topic.Device, sparkplug.NewTable(p)
	n.release(device, func(earlier *birthState) *sparkplug.Table { return n.trusted(earlier).Confirmed(table) })
	if device == "" {
		n.beginSession(p)
	} else {
		n.followSeq(p)
		if err := n.addDevice(device, table.Len()); err != nil {
			n.Delete(n.id(birthEntry, device))
			n.reject(m, lane, err)
			return
		}
	}
	n.Put(n.id(birthEntry, device), &birthState{table: table, device: device != "", time: m.Time, breaks: n.node.breaks, givenUp: -1}, Plan{})
	n.read(m, lane, p, table)
}

func (n *nodeTurn) beginSession(p *sparkplug.Payload) {
	node, devices := n.node, n.devices()
	for name, d := range devices {
		if d.session < node.session {
			n.release(name, n.trusted)
			n.Delete(n.id(birthEntry, name))
			delete(devices, name)
			n.Put(n.id(devicesEntry, ""), devices, Plan{})
		}
	}
	node.beginSession(p.HasSeq && p.Seq%256 == 0)
	node.session, node.online, node.bdSeq = node.session+1, true, -1
	if bdSeq, ok := p.Session(); ok {
		node.bdSeq = int64(bdSeq)
	}
	n.followSeq(p)
}

// addDevice bounds what one death can make stale.
func (n *nodeTurn) addDevice(name string, metrics int) error {
	devices, count, total := n.devices(), 1, int64(metrics)
	for other, d := range devices {
		if other != name && d.session == n.node.session {
			count, total = count+1, total+d.metrics
		}
	}
	if count > maxDevices || total > sparkplug.MaxMetrics {
		return fmt.Errorf("the node has more than %d devices, or they have more than %d metrics", maxDevices, sparkplug.MaxMetrics)
	}
	devices[strings.Clone(name)] = deviceBirth{n.node.session, int64(metrics)}
	n.Put(n.id(devicesEntry, ""), devices, Plan{})
	return nil
}

func (n *nodeTurn) takeDeath(m *message.Message, lane message.Lane, p *sparkplug.Payload) {
	dying, when := []string{n.topic.Device}, time.Unix(0, m.Time)
	if n.topic.Device != "" {
		n.followSeq(p)
		when = p.When(when)
	} else {
		// A node's death is its will, which was written when it connected and may come after its next birth.
		bdSeq, given := p.Session()
		if !n.node.online || given && n.node.bdSeq >= 0 && int64(bdSeq) != n.node.bdSeq {
			return
		}
		n.node.online = false
		dying = append(dying, slices.Sorted(maps.Keys(n.devices()))...)
	}
	var stale [][]byte
	for _, device := range dying {
		n.release(device, n.trusted)
		birth, source := n.birth(device), n.topic
		if birth == nil || birth.dead {
			continue
		}
		source.Device, birth.dead = device, true
		n.Put(n.id(birthEntry, device), birth, Plan{})
		stale = append(stale, birth.table.Stale(source.Source(), when)...)
	}
	bare := *m
	bare.Headers, bare.Key, bare.Correlation, bare.ReplyTo = nil, nil, "", "" // one small message makes many
	n.send(&bare, lane, stale)
}

func (n *nodeTurn) takeData(m *message.Message, lane message.Lane, p *sparkplug.Payload) {
	device := n.topic.Device
	birth := n.birth(device)
	if birth == nil {
		n.askForRebirth()
	} else if !n.superseded(birth) && (birth.table.Contradicts(p) || !n.certain(birth) && birth.table.Lacks(p)) {
		n.node.noteBreak(anyBirth)
	}
	if birth == nil || n.certain(birth) {
		n.read(m, lane, p, n.trusted(birth))
		return
	}
	n.askForRebirth()
	id := n.id(heldEntry, device)
	held, _ := n.Get(id).(*heldData)
	if held == nil && (!n.asks || !p.UsesAliases() || birth.givenUp == n.node.breaks) {
		n.read(m, lane, p, n.trusted(birth))
		return
	}
	if held == nil {
		held = &heldData{due: n.Now() + int64(rebirthWait), version: m.Version}
		if n.node.askedAt != n.node.breaks {
			held.due, held.asks = n.node.askAfter, true
		}
	}
	stored := m.Append(nil)
	held.messages, held.bytes, n.sent = append(held.messages, &kept{lane, stored}), held.bytes+len(stored), true
	n.Put(id, held, held.plan())
	if held.bytes > maxHeldBytes {
		n.Delete(id)
		n.giveUp(device, held)
	}
}

func (n *nodeTurn) giveUp(device string, held *heldData) {
	birth := n.birth(device)
	if birth != nil {
		birth.givenUp = n.node.breaks
		n.Put(n.id(birthEntry, device), birth, Plan{})
	}
	n.readHeld(held, n.trusted(birth))
}

// release reads what is held for a source, by the table that choose makes of its last birth.
func (n *nodeTurn) release(device string, choose func(*birthState) *sparkplug.Table) {
	id := n.id(heldEntry, device)
	held, ok := n.Get(id).(*heldData)
	if !ok {
		return
	}
	n.Delete(id)
	table := new(sparkplug.Table)
	if birth := n.birth(device); birth != nil {
		table = choose(birth)
	}
	asks := n.asks
	n.asks = false // a birth or a death has just come
	n.readHeld(held, table)
	n.asks = asks
}

func (n *nodeTurn) readHeld(held *heldData, table *sparkplug.Table) {
	for _, k := range held.messages {
		m := k.message()
		p, err := sparkplug.Parse(m.Payload)
		if err != nil {
			n.reject(m, k.lane, err)
			continue
		}
		n.read(m, k.lane, p, table)
	}
}

// read sends the readings that a payload has. The metrics that cannot be read become one dead letter
// without the others, so that a retry repeats nothing.
func (n *nodeTurn) read(m *message.Message, lane message.Lane, p *sparkplug.Payload, table *sparkplug.Table) {
	topic, _ := sparkplug.ParseTopic(m.Topic)
	readings := table.Read(p, topic.Source(), time.Unix(0, m.Time))
	if err := n.Spend(sizeOfEach(m, readings.JSON)); err != nil {
		n.reject(m, lane, err)
		return
	}
	n.send(m, lane, readings.JSON)
	if readings.Err == nil {
		return
	}
	if readings.NeedsBirth && m.Retry == 0 {
		n.askForRebirth()
	}
	rest := *m
	if len(readings.JSON) > 0 {
		p.Metrics = readings.Unread
		rest.Payload = p.Append(nil)
	}
	n.reject(&rest, lane, readings.Err)
}

func (n *nodeTurn) send(m *message.Message, lane message.Lane, readings [][]byte) {
	n.sent = n.sent || len(readings) > 0
	deriveEach(n, m, readings, func(one *message.Message) { n.Send(one, lane) })
}

func (n *nodeTurn) reject(m *message.Message, lane message.Lane, why error) {
	n.sent = true
	n.Reject(m, lane, why)
}

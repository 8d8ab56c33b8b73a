package sim

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"sluice/internal/message"
	"sluice/internal/wire/mqtt"
)

// startSubscribers returns once all have subscribed.
func (w *world) startSubscribers() {
	var subscribing sync.WaitGroup
	defer subscribing.Wait()
	for _, edge := range w.edges {
		for _, tenant := range []string{"", tenant} {
			s := &subscriber{client: w.newClient(edge, tenant+"sub"), qos: pick[byte](w.rng, 1, 2, 2), subscribedOn: -1}
			subscribing.Add(1)
			s.sink, s.ready = w.newSink(s.name, edge.name), sync.OnceFunc(subscribing.Done)
			s.tenant, s.sink.tenant = tenant, tenant
			w.running.Go(func() { s.run(s) })
		}
	}
}

func (w *world) startPublishers() {
	publish := func(task func()) {
		w.sending.Add(1)
		w.running.Go(func() {
			defer w.sending.Done()
			task()
		})
	}
	for _, edge := range w.edges {
		for qos := byte(1); qos <= 2; qos++ {
			d := &device{client: w.newClient(edge, fmt.Sprint("qos", qos)), qos: qos, window: pick(w.rng, 1, 4, 8)}
			d.tenant = pick(w.rng, "", "", "", tenant)
			publish(func() { d.run(d) })
		}
		batches, commands := w.fork(), w.fork()
		publish(func() { w.sendBatches(edge, batches) })
		if len(w.regions) == 0 {
			publish(func() { w.sendCommands(edge, commands) })
		}
		readings, wills := w.fork(), w.fork()
		publish(func() { w.leaveWills(edge, wills) })
		publish(func() { w.sendReadings(edge, readings) })
	}
}

// pause is the time between bursts. The traffic thins as edges are added, to keep
// every seed cheap.
func (w *world) pause(rng *rand.Rand) time.Duration {
	return upTo(rng, 3*time.Second*time.Duration(len(w.edges)))
}

func (w *world) compose(rng *rand.Rand, edge *site, n name, topics string) *sent {
	m := &sent{name: n, edge: edge.name, topic: topics + n.source, size: rng.IntN(40), poison: rng.IntN(25) == 0}
	if topics == bulkTopics {
		m.size = rng.IntN(4 << 10)
		if w.heavy {
			m.size, m.poison = rng.IntN(80<<10), false // dead letters that large would fill their share
		}
	}
	return m
}

// A device publishes as MQTT says: after a reconnection it sends again, in order,
// whatever is not complete. It uses each packet id again as soon as it may.
type device struct {
	client
	qos    byte
	window int

	count, burst int
	nextBurst    time.Time
	inFlight     []*exchange
}

type exchange struct {
	*sent
	id       uint16
	sentTo   int // which of the edge's disks
	released bool
}

func (d *device) resume(kept bool) {
	if !kept {
		d.inFlight = nil
	}
	for _, x := range d.inFlight {
		if x.released {
			d.reply(mqtt.PUBREL, x.id)
		} else {
			d.publish(x, true)
		}
	}
}

func (d *device) publish(x *exchange, again bool) {
	d.send(x.sent, !again || d.qos == 1 || x.sentTo != d.disk)
	x.sentTo = d.disk
	p := mqtt.Publish{ID: x.id, Dup: again, Message: message.Message{Topic: x.topic, Payload: x.payload(), QoS: d.qos}}
	d.out = p.Append(d.out, d.version)
}

func (d *device) find(id uint16) int {
	return slices.IndexFunc(d.inFlight, func(x *exchange) bool { return x.id == id })
}

func (d *device) act() (time.Time, bool) {
	now := time.Now()
	if now.After(d.calmAt) {
		return time.Time{}, len(d.inFlight) == 0
	}
	if !now.Before(d.nextBurst) {
		d.burst, d.nextBurst = 1+d.rng.IntN(6), now.Add(d.pause(d.rng))
	}
	for ; d.burst > 0 && len(d.inFlight) < d.window; d.burst-- {
		d.count++
		topics := pick(d.rng, alarmTopics, dataTopics, dataTopics, lateTopics, bulkTopics)
		x := &exchange{sent: d.compose(d.rng, d.edge, name{d.name, d.count}, topics), id: 1}
		x.tenant = d.tenant
		for d.find(x.id) >= 0 {
			x.id++
		}
		d.inFlight = append(d.inFlight, x)
		d.publish(x, false)
	}
	return d.nextBurst, false
}

func (d *device) handle(f mqtt.Frame) error {
	var ack mqtt.Ack
	if err := ack.Decode(f, d.version); err != nil {
		return err
	}
	i := d.find(ack.ID)
	if i < 0 || d.inFlight[i].released != (ack.Type == mqtt.PUBCOMP) || ack.Reason.Failed() && ack.Type != mqtt.PUBCOMP {
		return fmt.Errorf("%+v is out of turn, or a refusal", ack)
	}
	if ack.Type != mqtt.PUBCOMP {
		d.ack(d.inFlight[i].sent, d.disk)
	}
	if ack.Type == mqtt.PUBREC {
		d.inFlight[i].released = true
		d.reply(mqtt.PUBREL, ack.ID)
	} else {
		d.inFlight = slices.Delete(d.inFlight, i, i+1)
	}
	return nil
}

// A subscriber takes its edge's commands, and all but the bulk of what is published there.
type subscriber struct {
	client
	qos   byte
	sink  *sink
	ready func()

	subscribedOn int             // which of the edge's disks has its subscription
	unreleased   map[uint16]bool // packets of QoS 2 that it has had
	idsFrom      int             // the disk that gave those
}

func (s *subscriber) resume(bool) {
	if s.subscribedOn == s.disk {
		return
	}
	// No protocol can tell a client that the server has gone back in time, so the
	// packet ids of another disk are forgotten here, but only once: subscribing may take several tries.
	if s.unreleased == nil || s.idsFrom != s.disk {
		s.unreleased, s.idsFrom = map[uint16]bool{}, s.disk
	}
	s.out = (&mqtt.Subscribe{ID: 1, Subscriptions: []mqtt.Subscription{
		{Filter: "up/#", QoS: s.qos}, {Filter: commandTopics + "#", QoS: s.qos},
	}}).Append(s.out, s.version)
}

func (s *subscriber) act() (time.Time, bool) { return time.Time{}, false }

func (s *subscriber) handle(f mqtt.Frame) error {
	switch f.Type() {
	case mqtt.SUBACK:
		s.subscribed()
		return nil
	case mqtt.PUBREL:
		var release mqtt.Ack
		err := release.Decode(f, s.version)
		delete(s.unreleased, release.ID)
		s.reply(mqtt.PUBCOMP, release.ID)
		return err
	}
	var p mqtt.Publish
	if err := p.Decode(f, s.version); err != nil || p.Message.QoS == 0 {
		return errors.Join(err, errors.New("it is not a message of QoS 1 or 2"))
	}
	once := p.Message.QoS == 2
	if !once || !s.unreleased[p.ID] {
		s.arrive(s.sink, p.Message.Payload, arrival{via: fmt.Sprint("connection ", s.connections), disk: s.disk, twice: !once})
	}
	if once {
		s.unreleased[p.ID] = true
		s.reply(mqtt.PUBREC, p.ID)
	} else {
		s.reply(mqtt.PUBACK, p.ID)
	}
	return nil
}

func (s *subscriber) subscribed() {
	s.record(s.name+" has subscribed", func() {
		for _, d := range s.lostDisks {
			if d.site == s.edge.name && d.disk >= s.subscribedOn && d.disk < s.disk {
				s.unsubscribed = append(s.unsubscribed, spell{s.name, d.at, s.now()})
			}
		}
	})
	s.subscribedOn = s.disk
	s.ready()
}

// sendBatches submits batches that span the lanes, as an HTTP request or a STOMP
// transaction does. One that is not acknowledged is not sent again.
func (w *world) sendBatches(edge *site, rng *rand.Rand) {
	source, count := edge.name+"-batch", 0
	for batch := 1; sleep(w.ctx, w.pause(rng)) && time.Now().Before(w.calmAt); batch++ {
		p := edge.serving.Load()
		if p == nil || p.devices.Load() == nil {
			continue
		}
		publisher := p.devices.Load().Publisher(source)
		var all []*sent
		for _, topics := range []string{alarmTopics, pick(rng, dataTopics, lateTopics), bulkTopics} {
			count++
			m := w.compose(rng, edge, name{source, count}, topics)
			m.batch, all = batch, append(all, m)
			w.send(m, true)
			if err := publisher.Add(&message.Message{Topic: m.topic, Payload: m.payload(), QoS: 1}); err != nil {
				w.violatef("%v was refused: %v", m, err)
			}
		}
		if receipt, err := publisher.Submit(p.wanted); err == nil && receipt.Wait(p.alive) == nil {
			for _, m := range all {
				w.ack(m, p.disk)
			}
		}
	}
}

// leaveWills has clients connect with a will, and vanish. The CONNACK acknowledges the will.
func (w *world) leaveWills(edge *site, rng *rand.Rand) {
	for count := 1; sleep(w.ctx, 2*w.pause(rng)) && time.Now().Before(w.calmAt); count++ {
		conn, err := w.network.dial(w.ctx, nil, route{"devices", edge.address()})
		if err != nil {
			continue
		}
		m := w.compose(rng, edge, name{fmt.Sprint(edge.name, "-will", count), 1}, dataTopics)
		m.will = true
		w.send(m, true)
		connect := mqtt.Connect{
			Version: mqtt.V311, ClientID: m.source, CleanStart: true, KeepAlive: uint16(keepAlive.Seconds()),
			Will: &message.Message{Topic: m.topic, Payload: m.payload(), QoS: 2},
		}
		_, _ = conn.Write(connect.Append(nil)) // the read tells of any failure
		_ = conn.SetReadDeadline(time.Now().Add(giveUp))
		var answer mqtt.Connack
		f, err := mqtt.NewReader(conn, mqtt.MaxPacket).Read()
		if err == nil && answer.Decode(f, connect.Version) == nil && !answer.Reason.Failed() {
			w.ack(m, conn.peer.owner.disk)
			sleep(w.ctx, upTo(rng, 2*time.Second))
		}
		_ = conn.Close()
	}
}

func (w *world) sendCommands(edge *site, rng *rand.Rand) {
	for count := 1; sleep(w.ctx, w.pause(rng)) && time.Now().Before(w.calmAt); {
		for range 1 + rng.IntN(3) {
			w.core.command(&sent{name: name{edge.name + "-orders", count}, edge: edge.name, topic: commandTopics + edge.name, command: true})
			count++
		}
	}
}

package ingress_test

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"sluice/buffer"
	"sluice/buffer/simdisk"
	"sluice/ingress"
	"sluice/internal/config"
	"sluice/internal/message"
	"sluice/routing"
)

func openGate(t *testing.T) (*buffer.Buffer, *ingress.Input) { return openGateOn(t, simdisk.New(0)) }

func openGateOn(t *testing.T, disk *simdisk.Disk) (*buffer.Buffer, *ingress.Input) {
	b, err := buffer.Open(buffer.Options{Dir: "/data", FS: disk.Mount(), Config: buffer.Config{MaxSize: 2 << 20}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = b.Close() })
	to := []routing.Destination{{Egress: "core"}}
	routes := routing.Compile([]routing.Config{
		{Name: "all", Match: "plant/#", Lane: "bulk", To: to},
		{Name: "alarms", Match: "plant/alarm", Lane: "urgent", To: to},
		{Name: "orders", Match: "order", Sync: true, To: to},
	}, nil, []string{"core"}, config.NewFaults())
	return b, ingress.NewGate(ingress.Options{Site: "here", Buffer: b, Routes: routes}).Input("devices")
}

func submit(t *testing.T, p *ingress.Publisher, errs ...error) {
	t.Helper()
	receipt, err := p.Submit(t.Context())
	if err := errors.Join(errors.Join(errs...), err, receipt.Wait(t.Context())); err != nil {
		t.Fatal(err)
	}
}

// take reads a lane, and advances its cursor.
func take(t *testing.T, b *buffer.Buffer, lane message.Lane) (all []message.Message) {
	reader := b.Cursor("core", lane).Reader()
	defer reader.Close()
	for {
		var m message.Message
		if _, found, err := reader.Next(&m); err != nil {
			t.Error(err)
		} else if !found {
			b.Cursor("core", lane).Advance(reader.Position())
			return all
		}
		all = append(all, m)
	}
}

func TestAMessageTakesItsMostUrgentLaneAndCannotForgeItsOrigin(t *testing.T) {
	b, input := openGate(t)
	p := input.Publisher("pump")
	forged := message.Message{
		Topic: "plant/alarm", QoS: 1, Site: "elsewhere", ID: message.ID{Run: 7},
		Headers: []message.Header{{Name: "Sluice-Site", Value: "elsewhere"}, {Name: "unit", Value: "bar"}},
	}
	if p.Add(&message.Message{Topic: "plant/+"}) == nil {
		t.Error("a wildcard passed for a topic")
	}
	submit(t, p, p.Add(&forged), p.Add(&message.Message{Topic: "plant/level"}), p.Add(&message.Message{Topic: "nowhere"}))

	urgent, bulk := take(t, b, message.Urgent), take(t, b, message.Bulk)
	if len(urgent) != 1 || len(bulk) != 1 {
		t.Fatalf("urgent %v, bulk %v", urgent, bulk)
	}
	if m := urgent[0]; m.Site != "here" || m.Client != "pump" || m.Ingress != "devices" || m.ID.Run != b.Run() ||
		!slices.Equal(m.Headers, []message.Header{{Name: "unit", Value: "bar"}}) {
		t.Errorf("stored as %+v", m)
	}
	if s := input.Stats(); s.Accepted != 3 || s.Unrouted != 1 {
		t.Errorf("stats %+v", s)
	}
}

func TestARelayedMessageKeepsItsHistoryAndRevisitsNoSite(t *testing.T) {
	b, input := openGate(t)
	p := input.Publisher("region")
	sent := message.Message{Topic: "plant/alarm", ID: message.ID{Run: 7, Seq: 9}, Site: "edge", Via: []string{"region"}, Time: 5, Client: "pump"}
	for _, looped := range []message.Message{{Topic: "plant/x", Site: "here"}, {Topic: "plant/x", Site: "edge", Via: []string{"here", "other"}}} {
		if err := p.Relay(&looped, message.Normal); !errors.Is(err, ingress.ErrLoop) {
			t.Errorf("%+v gave %v", looped, err)
		}
	}
	submit(t, p, p.Relay(sent.Clone(), message.Normal))
	got := take(t, b, message.Normal)
	sent.Via, sent.Ingress, sent.Received, sent.Payload = []string{"region", "here"}, "devices", got[0].Received, []byte{}
	sent.Offer = message.NotOffered
	if len(got) != 1 || !reflect.DeepEqual(got[0], sent) || input.Stats().Looped != 2 {
		t.Errorf("stored %+v; stats %+v", got, input.Stats())
	}
}

func TestAnotherSiteHasRoomWhenDevicesHaveNone(t *testing.T) {
	_, input := openGate(t)
	device, site := input.Publisher("pump"), input.Publisher("region")
	reading := message.Message{Topic: "order", QoS: 1, Payload: make([]byte, 4000)}
	for {
		added := device.Add(reading.Clone())
		_, err := device.TrySubmit(t.Context())
		if errors.Is(err, ingress.ErrFull) {
			break
		} else if err := errors.Join(added, err); err != nil {
			t.Fatal(err)
		}
	}
	reading.Site, reading.ID = "edge", message.ID{Run: 7, Seq: 1}
	relayed := site.Relay(&reading, message.Normal)
	if _, err := site.TrySubmit(t.Context()); relayed != nil || err != nil {
		t.Errorf("a relayed message was refused: %v", errors.Join(relayed, err))
	}
}

func TestTheAckOfASyncRouteWaitsForItsDestination(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, input := openGate(t)
		p, acked := input.Publisher(""), false
		go func() {
			submit(t, p, p.Add(&message.Message{Topic: "order", QoS: 1}))
			acked = true
		}()
		if synctest.Wait(); acked {
			t.Fatal("acknowledged before delivery")
		}
		take(t, b, message.Normal)
		if synctest.Wait(); !acked {
			t.Fatal("not acknowledged after delivery")
		}
	})
}

func TestDiscardedMessagesAndStateAreNotStored(t *testing.T) {
	b, input := openGate(t)
	p := input.Publisher("")
	p.Put("first", nil)
	err := p.Add(&message.Message{Topic: "plant/x"})
	p.Discard()
	p.Put("second", nil)
	submit(t, p, err)
	var keys []string
	_ = input.Scan("", func(key string, _ []byte) error { keys = append(keys, key); return nil })
	if slices.Contains(keys, "first") || !slices.Contains(keys, "second") || len(take(t, b, message.Bulk)) > 0 || input.Stats().Accepted > 0 {
		t.Errorf("keys %q, stats %+v", keys, input.Stats())
	}
}

func TestAListenerOffLoopbackMustSaySo(t *testing.T) {
	for endpoint, want := range map[*ingress.Endpoint]string{
		{Listen: "127.0.0.1:1883"}: "", {Listen: "[::1]:0"}: "", {Listen: "LOCALHOST:1"}: "", {Listen: ":1883", Anonymous: true}: "",
		{Listen: ":1883"}: "anonymous: true", {Listen: "0.0.0.0:1883"}: "anonymous: true",
		{Listen: "1883"}: "not a host and a port", {Listen: "127.0.0.1:99999"}: "not a host and a port", {}: "needs an address",
	} {
		faults := config.NewFaults()
		endpoint.Check(faults)
		if all := faults.All(); len(all) != min(len(want), 1) || want != "" && !strings.Contains(all[0].Text, want) {
			t.Errorf("%+v: %v", endpoint, all)
		}
	}
}

func TestOnlyAPublisherThatSpeaksSeldomWaitsToShareASync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, input := openGate(t)
		took := func(p *ingress.Publisher) time.Duration {
			began := time.Now()
			submit(t, p, p.Add(&message.Message{Topic: "plant/pump", QoS: 1}))
			return time.Since(began)
		}
		seldom := input.Publisher("seldom")
		time.Sleep(time.Millisecond)
		took(seldom)
		time.Sleep(200 * time.Millisecond)
		if first, late, next := took(input.Publisher("new")), took(seldom), took(seldom); first != 0 || late != 2*time.Millisecond || next != 0 {
			t.Errorf("a first message took %v, one after a pause %v, and the next %v", first, late, next)
		}
	})
}

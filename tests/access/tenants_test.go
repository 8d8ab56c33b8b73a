package access

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"time"

	"sluice/internal/load"
	"sluice/internal/message"
	"sluice/internal/wire/mqtt"
	"sluice/tests/harness"
)

func TestTenantsShareNoTopicQueueOrClientID(t *testing.T) {
	s := newSite(t, "pattern #\npattern $queue/#\nuser operator\ntopic tenants/#", "acme-1", "acme-2", "globex-1", "outsider", "operator").start(`
tenants: {acme: {users: ["acme-*"]}, globex: {users: [globex-1]}}
routes: [{name: tell, match: "tenants/+/told", when: 'tenant == "acme"', to: [{egress: subscribers, topic: "heard/{tenant}"}]}]` + plain)
	acme, globex, outsider, operator := s.mqtt("acme-1", "pump"), s.mqtt("globex-1", "pump"), s.mqtt("outsider", "pump"), s.mqtt("operator", "pump")
	for _, c := range []client{acme, globex, outsider} {
		must(t, c.subscribe("#"))
		must(t, c.subscribe("$queue/jobs"))
	}
	must(t, operator.subscribe("tenants/acme/#"))
	wantRefusal(t, outsider.subscribe("tenants/acme/#"), "0x87")
	wantRefusal(t, outsider.subscribe("$queue/tenants/acme/jobs"), "0x87")
	wantRefusal(t, outsider.publish("tenants/acme/x", ""), "0x87")

	sender, err := s.tryMQTT("acme-2", "pump", mqtt.Connect{Will: &message.Message{Topic: "gone", QoS: 1}})
	must(t, err)
	must(t, sender.publish("tenants/globex/x", "back"))
	wantNext(t, acme, "tenants/globex/x")
	wantNext(t, operator, "tenants/acme/tenants/globex/x")
	if own, site := acme.last.Message.ReplyTo, operator.last.Message.ReplyTo; own != "back" || site != "tenants/acme/back" {
		t.Errorf("the reply address is %q to the tenant, and %q to the operator", own, site)
	}
	must(t, sender.publish("$queue/jobs", ""))
	wantNext(t, acme, "$queue/jobs")
	must(t, sender.Close())
	wantNext(t, acme, "gone")

	must(t, s.http("globex-1").publish("told", ""))
	must(t, s.http("acme-2").publish("told", ""))
	wantNext(t, globex, "told")
	wantNext(t, outsider, "heard/acme")
}

func TestOneTenantsFloodCostsAnotherNoAcks(t *testing.T) {
	s := newSite(t, "pattern #", "flood", "quiet").start(fmt.Sprintf(`
buffer: {max_size: 8MiB}
tenants: {flood: {users: [flood]}, quiet: {users: [quiet]}}
egress: {core: {type: mqtt, address: %q}}
routes: [{name: all, match: "#", to: [{egress: core}]}]`, harness.Addr(t)) + plain)
	ctx, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	load.Fleet{Addr: s.Addr("mqtt"), Login: load.Login{User: "flood", Password: password}, Devices: 32, InFlight: 256, Size: 1024}.Start(ctx)
	harness.Eventually(t, "the flood to be pushed back", func() bool { return s.Status().Tenants["flood"].PushedBack >= 32 })

	stillServed := func() {
		t.Helper()
		wait, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		_, err := load.Fleet{Addr: s.Addr("mqtt"), Login: load.Login{User: "quiet", Password: password}, Devices: 2, Count: 500}.Start(wait).Wait(wait)
		must(t, err)
		_, err = s.http("flood").do(http.MethodPost, "/v1/publish/x", nil)
		wantRefusal(t, err, "429")
		if status := s.Status(); status.Buffer.Full || status.Tenants["flood"].Buffer > status.Tenants["flood"].MaxBuffer*11/10 {
			t.Errorf("the buffer is %+v, and the tenants %+v", status.Buffer, status.Tenants)
		}
	}
	stillServed()
	hangUp()
	s.restart()
	stillServed()
}

func TestATenantIsSlowedToItsRate(t *testing.T) {
	s := newSite(t, "pattern #", "ann").start("tenants: {slow: {users: [ann], message_rate: 200}}" + plain)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	began := time.Now()
	ledger, err := load.Fleet{Addr: s.Addr("mqtt"), Login: load.Login{User: "ann", Password: password}, InFlight: 500, Count: 500, Size: 32}.Start(ctx).Wait(ctx)
	must(t, err)
	if took := time.Since(began); ledger.Acked != 500 || took < 1300*time.Millisecond {
		t.Errorf("%d were acknowledged in %v", ledger.Acked, took)
	}
}

func TestAGroupOnAWildcardDealsTenantsMessagesOnlyToThoseWhoMayReadThem(t *testing.T) {
	s := newSite(t, "pattern #\nuser operator\ntopic tenants/#", "acme-1", "outsider", "operator").start(`tenants: {acme: {users: ["acme-*"]}}` + plain)
	for _, user := range []string{"outsider", "operator"} {
		must(t, s.mqtt(user, "c").subscribe("$share/g/#"))
	}
	s.restart()
	outsider, device := s.mqtt("outsider", "c"), s.mqtt("acme-1", "c")
	for i := range 4 {
		must(t, device.publish(fmt.Sprint(i), ""))
	}
	must(t, s.http("outsider").publish("common", ""))
	wantNext(t, outsider, "common") // which the operator's absence does not hold up
	operator := s.mqtt("operator", "c")
	for i := range 4 {
		wantNext(t, operator, fmt.Sprint("tenants/acme/", i))
	}
}

func TestOneTenantCannotUseUpAnothersSessionsQueuesOrRetainedMessages(t *testing.T) {
	s := newSite(t, "pattern #\npattern $queue/#", "hog", "quiet").start(`
buffer: {max_size: 16MiB}
subscribers: {max_sessions: 9, max_queues: 6, max_retained: 6}
tenants: {hog: {users: [hog], max_queues: 6}, quiet: {users: [quiet]}}` + plain)
	hog := s.mqtt("hog", "0")
	for i := range 9 {
		_, _ = s.tryMQTT("hog", fmt.Sprint(i+1), mqtt.Connect{SessionExpiry: 3600})
		must(t, hog.send(retained(fmt.Sprint(i))))
		if err := hog.publish(fmt.Sprint("$queue/", i), ""); (err == nil) != (i < 6) {
			t.Errorf("queue %d: %v", i, err)
		}
	}
	large := mqtt.Publish{Message: message.Message{Topic: "$queue/0", Payload: make([]byte, 16<<10)}}
	for err := error(nil); err == nil; err = hog.send(large) { // until it has all of the store that it may, and is pushed back
		must(t, hog.SetDeadline(time.Now().Add(5*time.Second)))
	}
	s.restart()
	_, err := s.tryMQTT("hog", "more", mqtt.Connect{})
	wantRefusal(t, err, "0x97")
	s.wantIn("log", "tenants.hog.max_sessions")

	quiet := s.mqtt("quiet", "0")
	must(t, quiet.send(large))
	must(t, quiet.send(retained("kept")))
	must(t, quiet.subscribe("kept"))
	wantNext(t, quiet, "kept")
	if st := s.Status().Subscribers; st.Sessions != 4 || st.Retained != 3 {
		t.Errorf("%+v", st)
	}
}

func TestTenantsThatAReloadAddsHaveTheirOwnLimits(t *testing.T) {
	s := newSite(t, "pattern #", "ann").start(plain)
	s.reload("tenants: {acme: {users: [ann], max_sessions: 1}}" + plain)
	s.mqtt("ann", "first")
	_, err := s.tryMQTT("ann", "second", mqtt.Connect{})
	wantRefusal(t, err, "0x97")

	s.reload("tenants: {acme: {users: [ann], max_sessions: 2}}" + plain)
	s.mqtt("ann", "second")
}

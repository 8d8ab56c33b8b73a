package access

import (
	"io"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"sluice/internal/access"
	"sluice/internal/message"
	"sluice/internal/wire/mqtt"
	"sluice/tests/harness"
)

const rules = `
pattern own/%u/#
pattern deny own/%u/secret
pattern $queue/%u
user boss
topic #
topic $queue/#
`

func retained(topic string) mqtt.Publish {
	return mqtt.Publish{Message: message.Message{Topic: topic, Retain: true, Payload: []byte("x")}}
}

func TestPermissionsHoldForEveryWayToAMessage(t *testing.T) {
	s := newSite(t, rules, "ann", "boss").start(plain)
	boss, ann := s.mqtt("boss", "boss"), s.mqtt("ann", "ann")

	// A takeover returns only once the old connection's will has been published, if it is.
	must(t, boss.subscribe("own/boss/state"))
	_, err := s.tryMQTT("ann", "will", mqtt.Connect{Will: &message.Message{Topic: "own/boss/state", Payload: []byte("forged")}})
	must(t, err)
	s.mqtt("ann", "will")
	must(t, boss.subscribe("own/boss/next"))
	must(t, boss.publish("own/boss/next", ""))
	wantNext(t, boss, "own/boss/next")

	aliased := mqtt.Publish{Alias: 1, Message: message.Message{Topic: "own/boss/x"}}
	wantRefusal(t, ann.send(aliased), "0x87")
	aliased.Message.Topic = ""
	wantRefusal(t, ann.send(aliased), "0x87")
	wantRefusal(t, ann.send(mqtt.Publish{Message: message.Message{Topic: "own/boss/x", QoS: 2}}), "0x87")
	wantRefusal(t, ann.send(retained("own/boss/x")), "0x87")
	wantRefusal(t, ann.publish("$queue/boss", ""), "0x87")

	// A member of a group must be allowed all that it could be dealt.
	for _, filter := range []string{"$share/g/#", "$share/g/own/+/x", "$share/g/own/ann/#", "$queue/boss", "$SYS/#"} {
		wantRefusal(t, ann.subscribe(filter), "SUBACK 0x87")
	}
	must(t, ann.subscribe("$share/g/own/ann/jobs/#"))
	must(t, ann.subscribe("$queue/ann"))

	for _, topic := range []string{"own/ann/secret", "own/ann/z", "own/al/z"} {
		must(t, boss.send(retained(topic)))
	}
	must(t, ann.subscribe("#"))
	wantNext(t, ann, "own/ann/z")
	must(t, boss.publish("$queue/ann", ""))
	wantNext(t, ann, "$queue/ann")
}

func TestASessionAndItsStateBelongToItsUser(t *testing.T) {
	s := newSite(t, "pattern all/#", "ann", "bob", "boss").start(plain)
	ann, boss := s.mqtt("ann", "pump"), s.mqtt("boss", "boss")
	must(t, ann.subscribe("all/ann"))
	must(t, boss.subscribe("all/once"))
	once := mqtt.Publish{Message: message.Message{Topic: "all/once", QoS: 2}}
	must(t, ann.send(once))

	bob := s.mqtt("bob", "pump")
	if bob.connack.SessionPresent {
		t.Error("bob resumed ann's session")
	}
	must(t, bob.send(once)) // with ann's packet id and content, yet no duplicate
	wantNext(t, boss, "all/once")
	wantNext(t, boss, "all/once")
	_, err := s.tryMQTT("nobody", "pump", mqtt.Connect{CleanStart: true})
	wantRefusal(t, err, "0x86")
	_, err = s.tryMQTT("bob", "\x00ann\x00pump", mqtt.Connect{})
	wantRefusal(t, err, "0x81")
	must(t, bob.publish("all/ann", ""))
	wantNext(t, ann, "all/ann")

	for _, step := range []struct{ user, replayed string }{{"ann", ""}, {"bob", ""}, {"ann", "true"}} {
		response, err := s.http(step.user).do(http.MethodPost, "/v1/publish/all/x", nil, "Idempotency-Key", "1")
		must(t, err)
		if got := response.Header.Get("Idempotent-Replayed"); got != step.replayed {
			t.Errorf("%s: replayed is %q", step.user, got)
		}
	}
}

func TestAResumedSessionIsHeldToTheRulesOfToday(t *testing.T) {
	s := newSite(t, "pattern a/#\npattern b/#\npattern $queue/jobs", "ann", "boss").start(plain)
	ann, boss := s.mqtt("ann", "pump"), s.mqtt("boss", "boss")
	must(t, ann.subscribe("+/x"))
	must(t, ann.subscribe("$queue/jobs"))
	must(t, boss.publish("a/x", ""))
	wantNext(t, ann, "a/x") // and never acknowledged
	must(t, ann.Close())
	for _, topic := range []string{"a/x", "$queue/jobs", "b/x"} {
		must(t, boss.publish(topic, ""))
	}

	s.write("acl", "pattern b/#\nuser boss\ntopic $queue/jobs")
	s.restart()
	wantNext(t, s.mqtt("ann", "pump"), "b/x")
	boss = s.mqtt("boss", "boss")
	must(t, boss.subscribe("$queue/jobs"))
	wantNext(t, boss, "$queue/jobs")
}

func TestAChangedFileEndsOnlyThoseWhomItConcerns(t *testing.T) {
	s := newSite(t, "pattern all/#\nuser bob\ntopic more", "ann", "bob", "boss").start(plain)
	ann, err := s.tryMQTT("ann", "ann", mqtt.Connect{Will: &message.Message{Topic: "all/will"}})
	must(t, err)
	bob, boss := s.mqtt("bob", "bob"), s.mqtt("boss", "boss")
	must(t, boss.subscribe("all/#"))
	must(t, access.SetEntry(s.path("passwd"), "ann", ""))
	s.write("acl", "pattern all/#")
	for _, c := range []client{ann, bob} {
		_, err := c.next()
		wantRefusal(t, err, "DISCONNECT 0x87")
	}

	s.write("acl", "nonsense")
	s.wantIn("log", "acl:1: a line must begin")
	hash, err := access.HashPassword(password, 1)
	must(t, err)
	must(t, access.SetEntry(s.path("passwd"), "new", hash))
	must(t, s.mqtt("new", "new").publish("all/new", ""))
	wantNext(t, boss, "all/new")
}

func TestARequestNeedsNoRightToOthersReplies(t *testing.T) {
	s := newSite(t, "user ann\ntopic write ask\nuser pump\ntopic read ask\ntopic write replies/+", "ann", "pump")
	s.start("tenants: {acme: {users: [ann, pump]}}" + plain)
	pump := s.mqtt("pump", "pump")
	must(t, pump.subscribe("ask"))
	go func() {
		if _, err := pump.next(); err == nil {
			_ = pump.publish(strings.Clone(pump.last.Message.ReplyTo), "") // the request fails without it
		}
	}()
	response, err := s.http("ann").do(http.MethodPost, "/v1/request/ask", nil)
	must(t, err)
	if reply, _ := io.ReadAll(response.Body); string(reply) != "x" {
		t.Errorf("the reply is %q", reply)
	}
	wantRefusal(t, s.http("ann").subscribe("replies/#"), "403")
}

// Mosquitto and Sluice are given the same files, which each has written part of.
func TestMosquittosFilesMeanWhatTheyDoThere(t *testing.T) {
	s := newSite(t, `# plant
topic write anyone
pattern write dev/%c/n-%u
pattern deny ops/#
user ann
topic ops/#
topic deny ops/keys
topic read news
user bob
topic write with space
`)
	passwd, pub := harness.Need(t, "mosquitto_passwd"), harness.Need(t, "mosquitto_pub")
	harness.Output(t, "", passwd, "-b", s.path("passwd"), "ann", password)
	harness.Output(t, "", passwd, "-H", "sha512", "-b", s.path("passwd"), "bob", password)
	hash, err := access.HashPassword(password, 10_000)
	must(t, err)
	must(t, access.SetEntry(s.path("passwd"), "cy", hash))
	theirs := harness.StartMosquitto(t, "password_file "+s.path("passwd"), "acl_file "+s.path("acl"))
	for _, name := range []string{"acl", "passwd"} {
		s.write(name+".dos", "\uFEFF"+strings.ReplaceAll(s.read(name), "\n", "\r\n"))
	}
	s.start(`ingress: {mqtt: {type: mqtt, listen: "127.0.0.1:0", anonymous: true, auth: {passwords: passwd.dos, acl: acl.dos}}}`)

	allowed := 0
	for _, l := range []login{{}, {user: "ann", password: password}, {user: "bob", password: password}, {user: "cy", password: password}} {
		var clients []client
		for _, l.addr = range []string{theirs.Addr, s.Addr("mqtt")} {
			l.name = "c1"
			c, err := protocols[0].connect(t, l)
			must(t, err)
			clients = append(clients, c)
		}
		for _, topic := range []string{"anyone", "dev/c1/n-ann", "dev/c1/n-cy", "dev/c2/n-cy", "dev/c1/n-", "ops", "ops/x", "ops/keys", "news", "with space"} {
			want, got := clients[0].publish(topic, ""), clients[1].publish(topic, "")
			if (want == nil) != (got == nil) {
				t.Errorf("%q to %q: Mosquitto says %v, and Sluice %v", l.user, topic, want, got)
			} else if got == nil {
				allowed++
			}
		}
	}
	if allowed != 6 {
		t.Errorf("%d were allowed", allowed)
	}
	out, err := exec.Command(pub, "-h", "127.0.0.1", "-p", harness.Port(s.Addr("mqtt")), "-u", "bob", "-P", "no", "-t", "a", "-n").CombinedOutput()
	if err == nil || !strings.Contains(string(out), "bad user name or password") {
		t.Errorf("mosquitto_pub says %v: %s", err, out)
	}
}

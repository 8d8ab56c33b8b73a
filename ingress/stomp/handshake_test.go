package stomp

import (
	"bufio"
	"io"
	"strings"
	"testing"
	"time"

	"sluice/internal/message"
)

func TestVersionsAndRefusals(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		for offered, want := range map[string]string{"host:a": "1.0", "accept-version:1.0,1.1": "1.1", "accept-version:1.2,1.1,3": "1.2"} {
			if got := s.connect(offered).connected.Get("version"); got != want {
				t.Errorf("%s gave %s, want %s", offered, got, want)
			}
		}
		for first, cause := range map[string]string{
			"CONNECT accept-version:2.0":                 "1.0, 1.1 or 1.2",
			"CONNECT accept-version:1.2 heart-beat:5000": "two numbers",
			"STOMP endpoint-id:os::a/#":                  "endpoint-id",
			"SEND destination:/topic/up":                 "before CONNECT",
		} {
			c := newClient(t, s.pipe())
			c.write(frame(first, ""))
			c.expectError(cause)
		}
	})
}

func TestHeartBeatsDoNotPutOffTheFirstFrame(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		c, began := newClient(t, s.pipe()), time.Now()
		time.Sleep(connectTimeout - time.Second)
		c.write("\n")
		if c.expectError("no CONNECT frame"); time.Since(began) != connectTimeout {
			t.Errorf("it took %v", time.Since(began))
		}
	})
}

func TestLateHeartBeatsAreToleratedAndOursAreOnTime(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		conn := s.pipe()
		defer conn.Close()
		const beats, late = 20, 5200 * time.Millisecond
		began := time.Now()
		go func() {
			_, err := io.WriteString(conn, frame("CONNECT accept-version:1.2 heart-beat:5000,5000", ""))
			for i := 0; i < beats && err == nil; i++ {
				time.Sleep(late)
				_, err = io.WriteString(conn, "\n")
			}
		}()
		r := bufio.NewReader(conn)
		if connected, _ := r.ReadString(0); !strings.Contains(connected, "\nheart-beat:5000,5000\n") {
			t.Fatalf("got %q", connected)
		}
		for last := time.Now(); ; last = time.Now() {
			line, _ := r.ReadString('\n')
			if time.Since(last) > 5*time.Second {
				t.Fatalf("the server was silent for %v", time.Since(last))
			}
			if line != "\n" {
				break
			}
		}
		rest, _ := io.ReadAll(r)
		if took := time.Since(began); took != beats*late+10*time.Second || !strings.Contains(string(rest), "no heart-beat") {
			t.Errorf("after %v: %q", took, rest)
		}
	})
}

// The agent's frames are shaped as those of the Broadband Forum's own agent, which
// escapes its endpoint id but copies addresses as they came.
func TestUSPAgentExchangesRecords(t *testing.T) {
	const record, usp = "\n\x031.3\x00\xff", "content-length:7 content-type:application/vnd.bbf.usp.msg"
	simulate(t, func(t *testing.T, s *site) {
		join := func(endpoint string) (*client, string) {
			c := newClient(t, s.pipe())
			c.write(frame("STOMP accept-version:1.2 host:/ heart-beat:30000,300000 login:u passcode:p endpoint-id:"+endpoint, ""))
			own := c.expect("CONNECTED version:1.2").Get("subscribe-dest")
			c.do("SUBSCRIBE id:0 ack:auto destination:"+own, "")
			return c, own
		}
		agent, agentDest := join(`os\c\c00256D-0123456789`)
		controller, controllerDest := join(`self\c\cusp.example.com`)
		if agentDest != "/topic/usp/os::00256D-0123456789" || controllerDest != "/topic/usp/self::usp.example.com" {
			t.Fatalf("subscribe-dest: %q and %q", agentDest, controllerDest)
		}

		controller.write(frame("SEND "+usp+" reply-to-dest:"+controllerDest+" destination:"+agentDest, record))
		request := agent.expect("MESSAGE " + usp + " destination:" + agentDest + " reply-to-dest:" + controllerDest)
		agent.write(frame("SEND "+usp+" reply-to-dest:"+agentDest+" destination:"+request.Get("reply-to-dest"), string(request.Body)))
		if got := controller.expect("MESSAGE " + usp + " reply-to-dest:" + agentDest).Body; string(got) != record {
			t.Errorf("the record came back as %q", got)
		}

		// A controller on MQTT 5 has a response topic, and its own content type.
		s.Publish(message.Message{Topic: "usp/os::00256D-0123456789", ReplyTo: "up/self::a.example", ContentType: "usp.msg", Payload: []byte(record)})
		request = agent.expect("MESSAGE " + usp)
		agent.do("SEND "+usp+" reply-to-dest:"+agentDest+" destination:"+request.Get("reply-to-dest"), record)
		m := s.Drain()[0]
		if m.Topic != "up/self::a.example" || m.ReplyTo != "usp/os::00256D-0123456789" || m.Client != "os::00256D-0123456789" || len(m.Headers) > 0 {
			t.Errorf("stored %+v", m)
		}

		s.cfg.SubscribeDest = noSubscribeDest
		if dest, ok := s.connect("endpoint-id:os::1").connected.Lookup("subscribe-dest"); ok {
			t.Errorf("an agent with its own destination was given %q", dest)
		}
	})
}

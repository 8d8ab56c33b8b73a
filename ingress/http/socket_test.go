package http

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coder/websocket"

	"sluice/internal/message"
)

type socketClient struct {
	*websocket.Conn
	t        *testing.T
	messages chan string // each with its type, and last the close status
}

func (s *site) dial(path string, subprotocols ...string) *socketClient {
	s.t.Helper()
	ws, _, err := websocket.Dial(s.t.Context(), "ws://gateway.test"+path, &websocket.DialOptions{
		HTTPClient: s.client, Subprotocols: subprotocols, HTTPHeader: http.Header{"Origin": {"https://gateway.test"}},
	})
	must(s.t, err)
	c := &socketClient{ws, s.t, make(chan string, 1000)}
	go func() {
		for {
			kind, text, err := ws.Read(s.t.Context())
			if err != nil {
				c.messages <- websocket.CloseStatus(err).String()
				return
			}
			c.messages <- fmt.Sprintf("%v %s", kind, text)
		}
	}()
	return c
}

func (c *socketClient) send(text string) {
	c.t.Helper()
	must(c.t, c.Write(c.t.Context(), websocket.MessageText, []byte(text)))
}

func (c *socketClient) expect(text string) {
	c.t.Helper()
	if got := <-c.messages; !strings.Contains(got, text) {
		c.t.Fatalf("got  %.300s\nwant %s", got, text)
	}
}

func TestSocketAnswersInOrderOnceOnDisk(t *testing.T) {
	simulate(t, Config{}, func(_ *testing.T, s *site) {
		c := s.dial("/v1/ws")
		c.send(`{"op":"publish","id":9007199254740993,"topic":"up","payload":"a"}`)
		c.send(`{"op":"publish","topic":"up","payload":"b"}`)
		c.send(`{"op":"publish","id":"bad","topic":"up/#","payload":"x"}`)
		c.send(`{"op":"publish","id":2,"topic":"up","payload":{"c":1}}`)
		c.expect(`MessageText {"op":"ack","id":9007199254740993}`)
		c.expect(`{"op":"error","id":"bad","title":"Bad Request","status":400,"detail":"the topic has a +`)
		c.expect(`{"op":"ack","id":2}`)
		s.cutPower()
		s.expectStored(`a b {"c":1}`)
	})
}

func TestSocketSubscriptions(t *testing.T) {
	simulate(t, Config{MaxMessage: 100}, func(_ *testing.T, s *site) {
		c := s.dial("/v1/ws")
		c.send(`{"op":"subscribe","id":"s","filter":"a/+"}`)
		c.expect(`{"op":"ack","id":"s"}`)
		time.Sleep(time.Hour)
		s.Publish(message.Message{Topic: "a/b", Payload: []byte("1\n2")})
		c.expect(`{"op":"message","subscription":"s","topic":"a/b","payload":"1\n2"}`)
		for operation, cause := range map[string]string{
			`{"op":"subscribe","id":"s","filter":"b"}`:                                    "no other subscription",
			`{"op":"subscribe","id":1,"filter":"#/b"}`:                                    "last level",
			`{"op":"unsubscribe","id":1}`:                                                 "no subscription",
			`{"op":"publish","id":{}}`:                                                    "string or a number",
			`{"op":"publish","topic":"a/b","payload":"` + strings.Repeat("x", 101) + `"}`: "max_message",
			`{"op":"subscribe","id":1,"filter":"b","durable":true}`:                       "is not a field of subscribe",
			`{"op":"publish","topic":"a","payload":"1","payload_base64":"Mg=="}`:          "a second time",
			`[]`:    "must be publish",
			`hello`: "not one JSON value",
		} {
			c.send(operation)
			c.expect(cause)
		}
		c.send(`{"op":"unsubscribe","id":"s"}`)
		c.expect(`{"op":"ack","id":"s"}`)
		s.Publish(message.Message{Topic: "a/b"})
		for i := range maxSubscriptions {
			c.send(fmt.Sprintf(`{"op":"subscribe","id":%d,"filter":"b"}`, i))
			c.expect(`"ack"`)
		}
		c.send(`{"op":"subscribe","id":"more","filter":"b"}`)
		c.expect("100 subscriptions")
		c.send(strings.Repeat(" ", 2*100+maxHeaderBytes+1))
		c.expect("StatusMessageTooBig")
	})
}

func TestSocketThatIsPushedBackStillSettlesItsQueue(t *testing.T) {
	simulate(t, Config{}, func(t *testing.T, s *site) {
		c := s.dial("/v1/ws")
		c.send(`{"op":"subscribe","id":"s","filter":"$queue/q"}`)
		c.expect(`"ack"`)
		large := fmt.Sprintf(`{"op":"publish","id":1,"topic":"up","payload":%q}`, strings.Repeat("x", 200_000))
		for full := false; !full; {
			c.send(large)
			select {
			case <-c.messages:
			case <-time.After(5 * time.Second):
				full = true
			}
		}
		// The second message is sent only after the pong for the first has been read.
		for _, payload := range []string{"one", "two"} {
			s.Publish(message.Message{Topic: "$queue/q", Payload: []byte(payload), QoS: 1})
			c.expect(payload)
		}
		c.send(`{"op":"publish","id":2,"topic":"up"}`)
		s.Drain()
		c.expect(`{"op":"ack","id":1}`)
		c.expect(`{"op":"ack","id":2}`)
	})
}

func TestStoppingSendsASocketItsAcks(t *testing.T) {
	simulate(t, Config{}, func(_ *testing.T, s *site) {
		c := s.dial("/v1/ws")
		c.send(`{"op":"publish","id":1,"topic":"up"}`)
		synctest.Wait()
		s.Stop()
		c.expect(`"ack"`)
		c.expect("StatusGoingAway")
	})
}

func TestMQTTOnlyServesNoOtherProtocol(t *testing.T) {
	simulate(t, Config{MQTTOnly: true}, func(t *testing.T, s *site) {
		response := s.open("POST /v1/publish/up/x", strings.NewReader("1"))
		must(t, response.Body.Close())
		if response.StatusCode < 400 || len(s.Drain()) > 0 {
			t.Errorf("a POST got %s", response.Status)
		}
		for offered, chosen := range map[string]string{"mqtt": "mqtt", "v12.stomp": ""} {
			ws := s.dial("/stomp", offered)
			if ws.Subprotocol() != chosen {
				t.Errorf("%q gave %q", offered, ws.Subprotocol())
			}
			must(t, ws.Close(websocket.StatusNormalClosure, ""))
		}
	})
}

func TestTunnelsCarryBytesAsTheirClientsExpect(t *testing.T) {
	simulate(t, Config{}, func(t *testing.T, s *site) {
		for _, c := range []struct{ path, offered, chosen, sent, want string }{
			{"/mqtt", "mqtt", "mqtt", "abc", "MessageBinary abc"},
			{"/mqtt", "mqttv3.1", "mqttv3.1", "abc", "MessageBinary abc"},
			{"/stomp", "v10.stomp v11.stomp v12.stomp", "v12.stomp", "abc", "MessageText abc"},
			{"/", "mqtt", "mqtt", "abc", "MessageBinary abc"},
			{"/ws?x=1", "v11.stomp", "v11.stomp", "abc", "MessageText abc"},
			{"/stomp", "mqtt", "mqtt", "abc", "MessageBinary abc"},
			{"/stomp", "", "", "\xff", "MessageBinary \xff"},
		} {
			ws := s.dial(c.path, strings.Fields(c.offered)...)
			if ws.Subprotocol() != c.chosen {
				t.Errorf("%q gave %q", c.offered, ws.Subprotocol())
			}
			ws.send("")
			must(t, ws.Write(t.Context(), websocket.MessageBinary, []byte(c.sent)))
			ws.expect(c.want)
			must(t, ws.Close(websocket.StatusNormalClosure, ""))
		}
	})
}

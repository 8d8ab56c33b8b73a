package access

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/quic-go/quic-go"
	"github.com/tidwall/gjson"

	"sluice/internal/message"
	"sluice/internal/wire/mqtt"
)

const patience = time.Minute

// A login is where a client connects and what it shows there.
type login struct {
	addr                        string
	tls                         *tls.Config // nil for none
	user, password, token, name string
}

// A client's errors are the protocol's own words for a refusal.
type client interface {
	publish(topic, replyTo string) error
	subscribe(filter string) error
	next() (topic string, err error)
}

type dialer func(*testing.T, login) (net.Conn, error)

func overTCP(t *testing.T, l login) (net.Conn, error) {
	conn, err := net.Dial("tcp", l.addr)
	if err != nil {
		return nil, err
	}
	t.Cleanup(func() { _ = conn.Close() })
	if l.tls != nil {
		conn = tls.Client(conn, l.tls)
	}
	return conn, conn.SetDeadline(time.Now().Add(patience))
}

type quicConn struct {
	*quic.Stream
	*quic.Conn
}

func overQUIC(t *testing.T, l login) (net.Conn, error) {
	secure := l.tls.Clone()
	secure.NextProtos = []string{"mqtt"}
	conn, err := quic.DialAddr(t.Context(), l.addr, secure, nil)
	if err != nil {
		return nil, err
	}
	t.Cleanup(func() { _ = conn.CloseWithError(0, "") })
	stream, err := conn.OpenStream()
	if err != nil {
		return nil, err
	}
	return quicConn{stream, conn}, stream.SetDeadline(time.Now().Add(patience))
}

func (l login) url(path string) string {
	if l.tls != nil {
		return "https://" + l.addr + path
	}
	return "http://" + l.addr + path
}

func (l login) httpClient(t *testing.T) *http.Client {
	transport := &http.Transport{TLSClientConfig: l.tls.Clone()}
	t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport, Timeout: patience}
}

func (l login) header() http.Header {
	r := http.Request{Header: http.Header{}}
	if l.token != "" {
		r.Header.Set("Authorization", "Bearer "+l.token)
	} else if l.user != "" {
		r.SetBasicAuth(l.user, l.password)
	}
	return r.Header
}

func openSocket(t *testing.T, l login, path string, header http.Header) (*websocket.Conn, error) {
	ws, response, err := websocket.Dial(t.Context(), l.url(path), &websocket.DialOptions{HTTPClient: l.httpClient(t), HTTPHeader: header})
	if err != nil && response != nil {
		return nil, errors.New(response.Status)
	} else if err == nil {
		t.Cleanup(func() { _ = ws.CloseNow() })
	}
	return ws, err
}

// tunnel leaves the login to the protocol inside, unless it is to be in the header.
func tunnel(path string, kind websocket.MessageType, inHeader bool) dialer {
	return func(t *testing.T, l login) (net.Conn, error) {
		var header http.Header
		if inHeader {
			header = l.header()
		}
		ws, err := openSocket(t, l, path, header)
		if err != nil {
			return nil, err
		}
		conn := websocket.NetConn(t.Context(), ws, kind)
		return conn, conn.SetDeadline(time.Now().Add(patience))
	}
}

type mqttClient struct {
	net.Conn
	reader  *mqtt.Reader
	version mqtt.Version
	connack mqtt.Connack
	last    mqtt.Publish
}

func mqttOver(dial dialer, version mqtt.Version, inHeader bool) func(*testing.T, login) (client, error) {
	return func(t *testing.T, l login) (client, error) {
		conn, err := dial(t, l)
		if err != nil {
			return nil, err
		}
		if inHeader {
			l = login{name: l.name}
		}
		return connectMQTT(conn, l, mqtt.Connect{Version: version, CleanStart: true})
	}
}

func connectMQTT(conn net.Conn, l login, p mqtt.Connect) (*mqttClient, error) {
	c := &mqttClient{Conn: conn, reader: mqtt.NewReader(conn, mqtt.MaxPacket), version: p.Version}
	if p.ClientID, p.Username = l.name, l.user; l.token != "" {
		p.Username, p.Password = "token", []byte(l.token)
	} else if l.password != "" {
		p.Password = []byte(l.password)
	}
	err := c.ask(p.Append(nil), c.connack.Decode)
	return c, failure(err, "CONNACK", c.connack.Reason)
}

func failure(err error, packet string, reason mqtt.Reason) error {
	if err == nil && reason.Failed() {
		return fmt.Errorf("%s 0x%02X", packet, byte(reason))
	}
	return err
}

func (c *mqttClient) ask(request []byte, decode func(mqtt.Frame, mqtt.Version) error) error {
	if len(request) > 0 {
		_, _ = c.Write(request) // the read says more
	}
	f, err := c.reader.Read()
	if errors.Is(err, io.EOF) {
		return errors.New("closed")
	} else if err != nil {
		return err
	}
	if f.Type() == mqtt.DISCONNECT {
		var d mqtt.Disconnect
		err := d.Decode(f, c.version)
		return failure(err, "DISCONNECT", d.Reason)
	}
	return decode(f, c.version)
}

func (c *mqttClient) send(p mqtt.Publish) error {
	var ack mqtt.Ack
	p.ID, p.Message.QoS = 1, max(1, p.Message.QoS)
	err := c.ask(p.Append(nil, c.version), ack.Decode)
	return failure(err, "PUBACK", ack.Reason)
}

func (c *mqttClient) publish(topic, replyTo string) error {
	return c.send(mqtt.Publish{Message: message.Message{Topic: topic, ReplyTo: replyTo, Payload: []byte("x")}})
}

func (c *mqttClient) subscribe(filter string) error {
	var ack mqtt.Suback
	p := mqtt.Subscribe{ID: 1, Subscriptions: []mqtt.Subscription{{Filter: filter, QoS: 1}}}
	if err := c.ask(p.Append(nil, c.version), ack.Decode); err != nil {
		return err
	}
	return failure(nil, "SUBACK", ack.Reasons[0])
}

func (c *mqttClient) next() (string, error) {
	err := c.ask(nil, c.last.Decode)
	return strings.Clone(c.last.Message.Topic), err
}

type stompClient struct {
	net.Conn
	reader *bufio.Reader
}

func stompOver(dial dialer) func(*testing.T, login) (client, error) {
	return func(t *testing.T, l login) (client, error) {
		conn, err := dial(t, l)
		if err != nil {
			return nil, err
		}
		c := &stompClient{conn, bufio.NewReader(conn)}
		_, err = c.ask("CONNECT", "accept-version:1.2", "client-id:"+l.name, "login:"+l.user, "passcode:"+l.password+l.token)
		return c, err
	}
}

func (c *stompClient) ask(lines ...string) (string, error) {
	if len(lines) > 0 {
		_, _ = io.WriteString(c, strings.Join(lines, "\n")+"\nreceipt:r\n\n\x00") // the read says more
	}
	frame, err := c.reader.ReadString(0)
	if frame = strings.TrimSpace(frame); strings.HasPrefix(frame, "ERROR") {
		return "", errors.New("ERROR " + stompHeader(frame, "message"))
	}
	return frame, err
}

func stompHeader(frame, name string) string {
	_, rest, _ := strings.Cut(frame, "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\n")
	return value
}

func (c *stompClient) publish(topic, replyTo string) error {
	_, err := c.ask("SEND", "destination:/topic/"+topic, "reply-to:"+replyTo)
	return err
}

func (c *stompClient) subscribe(filter string) error {
	_, err := c.ask("SUBSCRIBE", "id:1", "destination:/topic/"+filter)
	return err
}

func (c *stompClient) next() (string, error) {
	frame, err := c.ask()
	return strings.TrimPrefix(stompHeader(frame, "destination"), "/topic/"), err
}

// An httpClient publishes with POST, and subscribes to server-sent events.
type httpClient struct {
	login
	t      *testing.T
	http   *http.Client
	events *bufio.Reader
}

func overHTTP(t *testing.T, l login) (client, error) {
	c := &httpClient{login: l, t: t, http: l.httpClient(t)}
	return c, c.subscribe("lobby")
}

func (c *httpClient) do(method, path string, body []byte, header ...string) (*http.Response, error) {
	r, _ := http.NewRequestWithContext(c.t.Context(), method, c.url(path+"?client="+url.QueryEscape(c.name)), bytes.NewReader(body))
	r.Header = c.header()
	for i := 0; i < len(header); i += 2 {
		r.Header.Set(header[i], header[i+1])
	}
	response, err := c.http.Do(r)
	if err != nil {
		return nil, err
	}
	c.t.Cleanup(func() { _ = response.Body.Close() })
	switch {
	case response.StatusCode == http.StatusUnauthorized && response.Header.Get("WWW-Authenticate") == "":
		return nil, errors.New("no challenge")
	case response.StatusCode >= 300:
		return nil, errors.New(response.Status)
	}
	return response, nil
}

func (c *httpClient) publish(topic, replyTo string) error {
	_, err := c.do(http.MethodPost, "/v1/publish/"+url.PathEscape(topic), []byte("x"), "Reply-To", replyTo)
	return err
}

func (c *httpClient) subscribe(filter string) error {
	response, err := c.do(http.MethodGet, "/v1/subscribe/"+url.PathEscape(filter), nil)
	if err == nil {
		c.events = bufio.NewReader(response.Body)
	}
	return err
}

func (c *httpClient) next() (string, error) {
	for {
		line, err := c.events.ReadString('\n')
		if data, ok := strings.CutPrefix(line, "data: "); ok || err != nil {
			return gjson.Get(data, "topic").Str, errors.Join(err, problemIn(data))
		}
	}
}

func problemIn(text string) error {
	if status := gjson.Get(text, "status"); status.Exists() {
		return errors.New(status.Raw)
	}
	return nil
}

// A socketClient speaks the plain WebSocket protocol, with its token where a browser would put it.
type socketClient struct {
	ctx context.Context
	ws  *websocket.Conn
}

func overSocket(t *testing.T, l login) (client, error) {
	query := url.Values{"client": {l.name}, "access_token": {l.token}}
	l.token = ""
	ws, err := openSocket(t, l, "/v1/ws?"+query.Encode(), l.header())
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return &socketClient{ctx, ws}, err
}

func (c *socketClient) ask(format string, args ...any) error {
	_ = c.ws.Write(c.ctx, websocket.MessageText, fmt.Appendf(nil, format, args...)) // the read says more
	_, err := c.next()
	return err
}

func (c *socketClient) publish(topic, replyTo string) error {
	if replyTo != "" {
		replyTo = fmt.Sprintf(`,"reply_to":%q`, replyTo)
	}
	return c.ask(`{"op":"publish","id":1,"topic":%q,"payload":"x"%s}`, topic, replyTo)
}

func (c *socketClient) subscribe(filter string) error {
	return c.ask(`{"op":"subscribe","id":2,"filter":%q}`, filter)
}

func (c *socketClient) next() (string, error) {
	_, text, err := c.ws.Read(c.ctx)
	if status := websocket.CloseStatus(err); status != -1 {
		return "", fmt.Errorf("close %d", int(status))
	}
	return gjson.GetBytes(text, "topic").Str, errors.Join(err, problemIn(string(text)))
}

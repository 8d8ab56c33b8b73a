// Package rocketmq delivers to Apache RocketMQ, at least once and in order for a key. A
// message counts as delivered only on a plain success: a broker that has stored it but
// could not flush or replicate it in time gets it again.
package rocketmq

import (
	"context"
	gotls "crypto/tls"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidwall/gjson"

	"sluice/egress"
	"sluice/internal/config"
	"sluice/internal/message"
	wire "sluice/internal/wire/rocketmq"
	"sluice/tls"
)

const requestTimeout = 10 * time.Second

// Config is an egress of type rocketmq.
type Config struct {
	// NameServers are the HOST:PORT addresses of name servers or proxies, and one is required. An entry may hold several,
	// with semicolons or commas between.
	NameServers []string `yaml:"name_servers"`
	// TLS encrypts the connections to name servers and brokers. The default is none.
	TLS *tls.Config `yaml:"tls"`
	// AccessKey and SecretKey are a login. The default is none.
	AccessKey string        `yaml:"access_key"`
	SecretKey config.Secret `yaml:"secret_key"`

	// Tag is for messages with no tag header. The default is none.
	Tag string `yaml:"tag"`
	// Delay holds messages back from consumers. The default is none.
	Delay time.Duration `yaml:"delay"`
	// QueueGeneration is changed to spread keys over the queues that topics have now. Until then a
	// key stays in its queue, and so in order, whatever is added. The default is 0.
	QueueGeneration int `yaml:"queue_generation"`
}

func (c *Config) nameServers() []string {
	return strings.FieldsFunc(strings.Join(c.NameServers, ";"), func(r rune) bool { return r == ';' || r == ',' || r == ' ' })
}

// Check reports what is wrong with the settings.
func (c *Config) Check(f config.Faults) {
	if len(c.nameServers()) == 0 {
		f.At("name_servers").Addf(`name at least one, as in name_servers: ["rocketmq.example:9876"]`)
	}
	for _, addr := range c.nameServers() {
		if !config.IsAddress(addr) {
			f.At("name_servers").Addf("%q is not an address; write it as HOST:PORT, like rocketmq.example:9876", addr)
		}
	}
	c.TLS.CheckClient(f.At("tls"))
	if (c.AccessKey == "") != (c.SecretKey == "") {
		f.Addf("a login needs both access_key and secret_key")
	}
	if c.Delay < 0 {
		f.At("delay").Addf("cannot be negative; write it like 30s")
	}
}

// A Destination is one RocketMQ cluster.
type Destination struct {
	cfg   Config
	notes egress.Notes
	lanes [message.Lanes]egress.Pipeline
}

// New returns a destination for a config that has passed Check. It connects to nothing.
func New(cfg Config, notes egress.Notes) *Destination { return &Destination{cfg: cfg, notes: notes} }

type session struct {
	*egress.Pipeline
	cfg        *Config
	lane       message.Lane
	notes      egress.Notes
	encryption *gotls.Config
	nameServer string

	mu    sync.Mutex // guards conns and kinds
	conns map[string]*wire.Conn
	kinds map[string]topicKind // as far as a proxy has named them

	// room is the most bytes in a request of several messages. No broker tells its limit,
	// so this falls until they fit.
	room atomic.Int64

	// These belong to the batch in flight.
	placements map[string]*placement // by topic
	routed     time.Time
}

// Open finds a name server that knows of a broker.
func (d *Destination) Open(ctx context.Context, lane message.Lane) (_ egress.Session, err error) {
	s := &session{
		Pipeline: &d.lanes[lane], cfg: &d.cfg, lane: lane, notes: d.notes,
		conns: map[string]*wire.Conn{}, kinds: map[string]topicKind{},
	}
	s.room.Store(requestBytes)
	s.encryption, err = d.cfg.TLS.Client()
	if err != nil {
		return nil, err
	}
	for _, s.nameServer = range d.cfg.nameServers() {
		err = s.Alive(ctx)
		if err == nil {
			return s, nil
		}
		s.Close()
	}
	return nil, err
}

func (s *session) Alive(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	reply, err := s.call(ctx, s.nameServer, wire.Command{Code: wire.GetCluster, Fields: map[string]string{}})
	if refusedWith(err, wire.NotSupported) {
		return nil // it is a proxy, which shows its brokers only in a topic's route
	}
	if err == nil && len(gjson.GetBytes(reply.Body, "brokerAddrTable").Map()) == 0 {
		err = fmt.Errorf("rocketmq name server %s knows of no broker; start one", s.nameServer)
	}
	return err
}

// A refusal is an answer other than success.
type refusal struct{ *wire.Command }

func (r refusal) Error() string {
	if r.Code == wire.NoPermission {
		return fmt.Sprintf("%.300s; check access_key and secret_key, and that they may publish to the topic", r.Remark)
	}
	return fmt.Sprintf("it answered with code %d: %.300s", r.Code, r.Remark)
}

func refusedWith(err error, code int) bool {
	r, ok := errors.AsType[refusal](err)
	return ok && r.Code == code
}

// deniesTopic reports whether the login was taken and an access rule refuses this topic. Both
// generations of RocketMQ's access control name the resource, under different codes.
func deniesTopic(err error, topic string) bool {
	r, ok := errors.AsType[refusal](err)
	if !ok {
		return false
	}
	remark := strings.ToLower(r.Remark)
	return strings.Contains(remark, "permission") && strings.Contains(remark, "topic:"+strings.ToLower(topic))
}

// tooMany reports whether several messages may fare better in smaller requests. A broker
// answers a batch above its maxMessageSize with the text of an exception.
func tooMany(err error) bool {
	r, ok := errors.AsType[refusal](err)
	return ok && (r.Code == wire.MessageIllegal || r.Code == wire.SystemError && strings.Contains(r.Remark, "size exceeded"))
}

func (s *session) call(ctx context.Context, addr string, request wire.Command) (reply *wire.Command, err error) {
	if s.cfg.AccessKey != "" {
		request.Sign(s.cfg.AccessKey, s.cfg.SecretKey.Reveal())
	}
	conn, err := s.conn(ctx, addr)
	if err == nil {
		reply, err = conn.Call(ctx, request)
	}
	if err == nil && reply.Code != wire.Success {
		err = refusal{reply}
	}
	if err != nil {
		return nil, fmt.Errorf("rocketmq at %s: %w", addr, err)
	}
	return reply, nil
}

// conn dials again where it must, since a broker hangs up on an idle connection.
func (s *session) conn(ctx context.Context, addr string) (*wire.Conn, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if conn := s.conns[addr]; conn != nil && conn.Err() == nil {
		return conn, nil
	}
	conn, err := wire.Dial(ctx, addr, s.encryption)
	if err == nil {
		s.conns[addr] = conn
	}
	return conn, err
}

func (s *session) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, conn := range s.conns {
		conn.Close()
	}
}

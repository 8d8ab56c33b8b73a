package opcua

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/fnv"
	"slices"
	"time"

	"github.com/gopcua/opcua/ua"

	"sluice/ingress"
	"sluice/ingress/source"
	"sluice/internal/reading"
)

// A session and its subscription outlive a connection, and Sluice too: the server goes on
// collecting changes for as long as Config.Keep. So the cursor holds what it takes to activate the
// session again, and the next notification message to store. Sluice never ends that session.

// perMessage is the most changes that one notification message is asked to hold.
const perMessage = 2000

// A cursor is stored with the readings, as JSON, under opcua/INGRESS.
type cursor struct {
	Owner        uint64 // a digest of the server and the login, so that no other is shown the ticket
	Ticket       ticket
	Subscription uint32
	Next         uint32 // the sequence number of the message to store next
	Done         int    // how many of that message's changes are stored
	// Lossy says that a message is gone for good, and the catch-up after that has not ended.
	Lossy bool
}

// A server is the Source of one ingress.
type server struct {
	config *Config
	input  *ingress.Input
}

func (s *server) key() string { return "opcua/" + s.input.Name }

func (s *server) describe(name string) (string, []reading.Tag) {
	if unit := s.config.Nodes[name].Unit; unit != "" {
		return name, []reading.Tag{{Name: "unit", Value: unit}}
	}
	return name, nil
}

// wanted returns a test of whether the config asks for a point.
func (c *Config) wanted() func(name string) bool {
	patterns := parsePatterns(c.Browse)
	return func(name string) bool {
		_, named := c.Nodes[name]
		return named || slices.ContainsFunc(patterns, func(p pattern) bool { return p.matches(name) })
	}
}

// Open resumes the subscription, or makes one. If it cannot, each point gets its bad reading.
func (s *server) Open(ctx context.Context) (source.Session, error) {
	points, err := source.LoadPoints(ctx, s.input, s.config.source(), s.describe)
	if err != nil {
		return nil, err
	}
	sub := &subscription{server: s, points: points, troubled: make(chan error, 1)}
	outage := sub.open(ctx)
	if outage == nil {
		return sub, nil
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	for name := range s.config.Nodes {
		points.Get(name)
	}
	wanted := s.config.wanted()
	err = points.Update(ctx, func(batch *source.Batch, p *source.Point) {
		if wanted(p.ID) {
			points.Fail(batch, p, reading.Bad, outage)
		}
	})
	return nil, cmp.Or(err, outage)
}

func (s *subscription) open(ctx context.Context) (err error) {
	data, _, err := s.server.input.Get(s.server.key())
	if err != nil {
		return err
	}
	cfg := s.server.config
	owner := digest(cfg.URL, cfg.source(), cfg.security(), cfg.Username, cfg.UserCert)
	if json.Unmarshal(data, &s.cursor) != nil || s.cursor.Owner != owner {
		s.cursor = cursor{Owner: owner}
	}
	if err := s.resumeSession(ctx); err != nil {
		return err
	}
	// The ticket has changed, and is saved whatever else fails.
	err = s.resumeSubscription(ctx)
	batch := &source.Batch{Publisher: s.server.input.Publisher("")}
	s.saveCursor(batch)
	_, unsaved := batch.Submit(ctx)
	err = cmp.Or(err, unsaved)
	if err == nil {
		err = s.monitor(ctx)
	}
	if err != nil {
		s.client.close()
	}
	return err
}

func (s *subscription) resumeSession(ctx context.Context) (err error) {
	cfg := s.server.config
	s.client, err = dial(ctx, cfg)
	if err != nil {
		return err
	}
	if s.cursor.Ticket.Token != nil {
		s.cursor.Ticket, err = s.client.activate(ctx, s.cursor.Ticket)
		if err == nil {
			return nil
		}
		// A server may hang up on a session that it does not know, so the new one gets a new channel.
		s.client.close()
		if errors.Is(err, errNoAnswer) {
			return err
		}
		s.client, err = dial(ctx, cfg)
		if err != nil {
			return err
		}
	}
	s.cursor = cursor{Owner: s.cursor.Owner}
	s.cursor.Ticket, err = s.client.login(ctx, cfg.keep())
	if err != nil {
		s.client.leave()
	}
	return err
}

func (s *subscription) resumeSubscription(ctx context.Context) error {
	cfg, ch := s.server.config, s.client.channel
	every := float64(cfg.every()) / float64(time.Millisecond)
	quiet := uint32(max(1, min(cfg.timeout(), 10*time.Second)/2/cfg.every()))
	lifetime := max(3*quiet, uint32(cfg.keep()/cfg.every()))
	if s.cursor.Subscription != 0 {
		kept, err := call[*ua.ModifySubscriptionResponse](ctx, ch, &ua.ModifySubscriptionRequest{
			SubscriptionID: s.cursor.Subscription, RequestedPublishingInterval: every,
			RequestedLifetimeCount: lifetime, RequestedMaxKeepAliveCount: quiet, MaxNotificationsPerPublish: perMessage,
		})
		if err == nil {
			s.setPatience(kept.RevisedPublishingInterval, kept.RevisedMaxKeepAliveCount)
			return nil
		}
		if !isRefusal(err) {
			return err
		}
		if err := s.unsubscribe(ctx); err != nil {
			return err
		}
	}
	made, err := call[*ua.CreateSubscriptionResponse](ctx, ch, &ua.CreateSubscriptionRequest{
		RequestedPublishingInterval: every, PublishingEnabled: true,
		RequestedLifetimeCount: lifetime, RequestedMaxKeepAliveCount: quiet, MaxNotificationsPerPublish: perMessage,
	})
	if err != nil {
		return fmt.Errorf("subscribing: %w", err)
	}
	s.cursor = cursor{Owner: s.cursor.Owner, Ticket: s.cursor.Ticket, Subscription: made.SubscriptionID, Next: 1}
	s.setPatience(made.RevisedPublishingInterval, made.RevisedMaxKeepAliveCount)
	return nil
}

// setPatience allows for the longest silence of a server that has nothing to tell.
func (s *subscription) setPatience(milliseconds float64, intervals uint32) {
	silence := milliseconds * (float64(intervals) + 1) * float64(time.Millisecond)
	if !(silence >= 0 && silence < float64(3*time.Hour)) {
		silence = float64(3 * time.Hour)
	}
	s.patience = time.Duration(silence) + s.client.timeout
}

func (s *subscription) unsubscribe(ctx context.Context) error {
	_, err := call[*ua.DeleteSubscriptionsResponse](ctx, s.client.channel, &ua.DeleteSubscriptionsRequest{SubscriptionIDs: []uint32{s.cursor.Subscription}})
	if isRefusal(err) {
		return nil
	}
	return err
}

func (s *subscription) saveCursor(batch *source.Batch) {
	data, _ := json.Marshal(s.cursor) // it holds only numbers and bytes
	if !bytes.Equal(data, s.saved) {
		batch.Put(s.server.key(), data)
		s.saved = data
	}
}

func digest(parts ...any) uint64 {
	hash := fnv.New64a()
	for _, part := range parts {
		fmt.Fprintf(hash, "%v\x00", part)
	}
	return hash.Sum64()
}

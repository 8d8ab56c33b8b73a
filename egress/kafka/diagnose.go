package kafka

import (
	"cmp"
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"sluice/internal/diagnosis"
	"sluice/internal/message"
	wire "sluice/internal/wire/kafka"
)

// Diagnose checks the login, the topics and the rights. Kafka tells the rights to a
// transactional id only by starting a producer, which fences any other with that id. So it
// starts one whose id has a word in the place of a buffer's, and begins no transaction.
func (c *Config) Diagnose(ctx context.Context, r *diagnosis.Report) {
	d := New(*c, Options{Name: r.Name, Site: r.Site, Buffer: "doctor"})
	s := &session{Destination: d, lane: &d.lanes[message.Normal]}
	var err error
	s.client, err = c.Connect(ctx, kgo.TransactionalID(s.lane.id), kgo.TransactionTimeout(c.timeout()))
	if !r.OK(err) {
		return
	}
	defer s.client.Close()
	r.Passf("a broker answers, and takes the login")

	if len(r.Topics) == 0 {
		r.Skipf("its topics depend on each message, so the rights to them show only when it is sent to")
	}
	for _, topic := range r.Topics {
		s.diagnoseTopic(ctx, r, wire.TopicName(topic), c.CreateTopics, kmsg.ACLOperationWrite)
	}
	if !c.transactional() {
		return
	}
	s.diagnoseTopic(ctx, r, cursorTopic, true, kmsg.ACLOperationRead, kmsg.ACLOperationWrite)
	_, err = s.startProducer(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		err = kerr.CoordinatorNotAvailable // which the client retries for as long as it may
	}
	if r.OK(s.explain(err)) {
		r.Passf("transactions are allowed, as tried with the id %s", s.lane.id)
	}
}

func (s *session) diagnoseTopic(ctx context.Context, r *diagnosis.Report, name string, create bool, needed ...kmsg.ACLOperation) {
	switch topic := wire.DiagnoseTopic(ctx, s.client, r, name, needed...); {
	case topic == nil:
	case len(topic.Partitions) > 0:
		settings, err := s.readSettings(ctx, name)
		if !r.OK(err) {
			return
		}
		for _, weakness := range weaknesses(name, len(topic.Partitions[0].Replicas), settings[name], 0) {
			r.Warnf("%s: %s", name, weakness)
		}
	case !create:
		r.Warnf("topic %s does not exist, so its messages wait unless the broker creates it; create it, or set create_topics: true", name)
	default:
		results, err := kadm.NewClient(s.client).ValidateCreateTopics(ctx, 1, int16(cmp.Or(s.cfg.ReplicationFactor, 1)), nil, name)
		if err = cmp.Or(err, results.Error()); err != nil {
			r.Failf("topic %s does not exist, and kafka would not create it (%v); create it, or grant Create on it", name, err)
		}
	}
}

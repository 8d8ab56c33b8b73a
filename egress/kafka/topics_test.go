package kafka

import (
	"context"
	"errors"
	"net"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"sluice/egress"
	"sluice/internal/message"
)

func TestPrepareGivesUpOnASilentBrokerWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	client, err := kgo.NewClient(kgo.Dialer(func(dialing context.Context, _, _ string) (net.Conn, error) {
		cancel()
		<-dialing.Done()
		return nil, dialing.Err()
	}))
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	s := &session{Destination: new(Destination), client: client, names: map[string]string{}}
	s.topics.limits = map[string]topicLimits{"t": {bytes: 10}} // read long ago
	err = s.Prepare(ctx, &egress.Item{Topic: "t", Message: &message.Message{Payload: make([]byte, 100)}})
	if !errors.Is(err, context.Canceled) || errors.As(err, new(*egress.Refusal)) {
		t.Errorf("got %v, want the context's error and no refusal", err)
	}
}

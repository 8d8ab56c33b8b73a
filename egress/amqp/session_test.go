package amqp

import (
	"errors"
	"testing"

	"github.com/Azure/go-amqp"

	"sluice/egress"
)

// ActiveMQ cannot be made to give each of these.
func TestOnlyAcceptedIsDelivered(t *testing.T) {
	for _, state := range []amqp.DeliveryState{
		nil, new(amqp.StateReleased), new(amqp.StateModified), new(amqp.StateRejected), &amqp.StateRejected{Error: new(amqp.Error)},
	} {
		if outcome(state, nil) == nil {
			t.Errorf("%T counts as delivered", state)
		}
	}
	if err := outcome(new(amqp.StateAccepted), nil); err != nil {
		t.Error(err)
	}
}

func TestHeadersThatArtemisCannotStoreAreRefused(t *testing.T) {
	rejected := &amqp.Error{Condition: "failed", Description: "AMQ149005: Message of 600000 bytes is bigger than the max record size of 501760 bytes."}
	if err := new(session).classify(rejected); !errors.As(err, new(*egress.Refusal)) {
		t.Errorf("got %v", err)
	}
}

package harness

import "fmt"

// Artemis is Apache Artemis, speaking AMQP 1.0. It knows User.
type Artemis struct {
	*JavaBroker
	Addr string
}

// StartArtemis starts a broker that creates queues on first use, as by default.
func StartArtemis(t T) *Artemis {
	t.Helper()
	a := &Artemis{JavaBroker: newJavaBroker(t, "artemis"), Addr: Addr(t)}
	a.launch(nil, a.Addr, User, Password)
	return a
}

// URL returns the broker's address, with the login.
func (a *Artemis) URL() string { return fmt.Sprintf("amqp://%s:%s@%s", User, Password, a.Addr) }

// Take empties a queue with Artemis's core client.
func (a *Artemis) Take(t T, queue string) []Arrival { return a.ask(t, "queue", queue) }

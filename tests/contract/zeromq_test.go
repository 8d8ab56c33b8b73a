package contract

import (
	"fmt"
	"strings"
	"testing"

	"sluice/tests/harness"
)

// slashed reads a destination that leaves topics as they are.
func slashed(read func(harness.T, string) []harness.Arrival) func(harness.T, string) []harness.Arrival {
	return func(t harness.T, topic string) []harness.Arrival { return read(t, strings.ReplaceAll(topic, ".", "/")) }
}

func TestZeroMQ(t *testing.T) {
	t.Parallel()
	r := harness.StartReceiver(t, "zmq", "PULL", harness.User, harness.Password)
	settings := fmt.Sprintf("type: zeromq, frames: 3, address: %q, username: %s, password: ", r.Addr, harness.User)
	run(t, destination{
		settings: settings + harness.Password,
		addrs:    []string{r.Addr},
		login:    [2]string{settings + wrongPassword, settings + harness.Password},
		denied:   "password",
		signal:   r.Signal,
		read:     slashed(r.Read),
		kill:     func() { r.Kill() },
		start:    r.Start,

		lossy: true, neverRefuses: true, unlimited: true,
	})
}

func TestZeroMQUnderCurve(t *testing.T) {
	t.Parallel()
	// A config file would take a $ for the start of a variable.
	keys := strings.Fields(harness.Output(t, `
import zmq
for _ in range(2):
    print(*(k.decode() for k in next(p for p in iter(zmq.curve_keypair, 0) if b"$" not in p[0] + p[1])))`, harness.Python(t, "zmq"), "-"))
	r := harness.StartReceiver(t, "zmq", "PULL", "", "", keys[1])
	settings := func(serverKey string) string {
		return fmt.Sprintf("type: zeromq, frames: 3, address: %q, curve: {server_key: %q, secret_key: %q}", r.Addr, serverKey, keys[3])
	}
	d := destination{settings: settings(keys[0]), login: [2]string{settings(keys[2]), settings(keys[0])}, denied: "keys", read: slashed(r.Read)}
	t.Run("intact", func(t *testing.T) { bytesKeyAndHeadersAreIntact(newTrial(t, d, "intact")) })
	t.Run("login", func(t *testing.T) { wrongCredentialsWait(newTrial(t, d, "login")) })
}

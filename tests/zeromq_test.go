package tests

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sluice/tests/harness"
)

// Messages go round: pyzmq's PUSH to Sluice and out of its PUB, and pyzmq's PUB, under
// CURVE, to Sluice and out of its PUSH.
const zeroMQPeers = `
import sys, zmq
pull, pub, feed, push, secret = sys.argv[1:]
context = zmq.Context()
context.rcvtimeo, context.linger = 60000, 0
def connect(kind, address, **options):
    socket = context.socket(kind)
    for name, value in options.items():
        setattr(socket, name, value)
    socket.connect("tcp://" + address)
    return socket

sender = connect(zmq.PUSH, pull, heartbeat_ivl=20, heartbeat_timeout=60000)
for frames in [b"alone"], [b"a/1", b"x" * 5000], [b"a/#", b"bad topic"], [b"b/1", b"unwanted"], [b"a/2", b'{"unit":"C","sluice-key":"k"}', b"last"]:
    sender.send_multipart(frames)
listener = connect(zmq.SUB, pub, subscribe=b"a/", plain_username=b"u", plain_password=b"p")
for _ in range(2):
    print(*(frame.decode() for frame in listener.recv_multipart()))

publisher = context.socket(zmq.XPUB)
publisher.curve_server, publisher.curve_secretkey = True, secret.encode()
publisher.bind("tcp://" + feed)
print(publisher.recv())
publisher.send_multipart([b"other", b"no"])
publisher.send_multipart([b"prices/tin", b"9" * 300])
print(connect(zmq.PULL, push).recv_multipart() == [b"9" * 300])
`

func TestZeroMQInAndOutWithPyzmq(t *testing.T) {
	t.Parallel()
	python, secretFile := harness.Python(t, "zmq"), filepath.Join(t.TempDir(), "key")
	keys := strings.Fields(harness.Output(t, `
import zmq
for _ in range(2):
    print(*(k.decode() for k in next(p for p in iter(zmq.curve_keypair, 0) if b"$" not in p[0])))`, python, "-"))
	if err := os.WriteFile(secretFile, []byte(keys[3]), 0o600); err != nil {
		t.Fatal(err)
	}
	pull, pub, feed, push := harness.Addr(t), harness.Addr(t), harness.Addr(t), harness.Addr(t)
	s := harness.StartSluice(t, fmt.Sprintf(`
ingress:
  in: {type: zeromq, listen: %q, topic: a/0, max_message: 1KiB}
  feed: {type: zeromq, socket: SUB, address: %q, subscribe: prices/, curve: {server_key: %q, secret_key: {file: %q}}}
egress:
  out: {type: zeromq, socket: pub, listen: %q, frames: 3, username: u, password: p}
  work: {type: zeromq, listen: %q, frames: 1}
routes:
  - {name: a, from: in, match: "#", to: [{egress: out}]}
  - {name: b, from: feed, match: "#", to: [{egress: work}]}
`, pull, feed, keys[0], secretFile, pub, push))
	got := strings.Split(harness.Output(t, zeroMQPeers, python, "-", pull, pub, feed, push, keys[1]), "\n")
	for i, want := range [][]string{{"a/0 {", "} alone"}, {"a/2 {", `"unit":"C"`, `"sluice-key":"k"`, "} last"}, {`\x01prices/`}, {"True"}} {
		for _, part := range want {
			if !strings.Contains(got[i], part) {
				t.Errorf("line %d lacks %s: %q", i, part, got)
			}
		}
	}
	s.WaitStatus("ingress.in.refused", 2)
	if stdout, stderr, code := s.Try("check"); code != 0 || strings.Count(stdout+stderr, "ZeroMQ has no acks") != 4 {
		t.Errorf("check gave %d: %s%s", code, stdout, stderr)
	}
}

func TestEverySourceThatCannotBeReachedRaisesAFinding(t *testing.T) {
	t.Parallel()
	s := harness.StartSluice(t, fmt.Sprintf(`
ingress:
  feed: {type: zeromq, address: %[1]q}
  topics: {type: kafka, brokers: %[1]q, topics: [a]}
  queue: {type: rabbitmq, url: "amqp://%[1]s", queue: a}
egress:
  old: {type: mqtt, address: %[1]q, subscribe: "#"}
routes: [{name: all, match: "#", to: [{egress: subscribers}]}]
`, harness.Addr(t)))
	for _, name := range []string{"feed", "topics", "queue", "old"} {
		harness.Eventually(t, "a finding about "+name, func() bool {
			finding := s.Status(fmt.Sprintf(`attention.#(part=="ingress")#|#(name==%q).cause`, name))
			return strings.Contains(finding.Str, "refused") && s.Status("ingress."+name+".details.cause").Str != ""
		})
	}
}

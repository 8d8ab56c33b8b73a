package contract

import (
	"fmt"
	"testing"

	"sluice/tests/harness"
)

func TestGRPC(t *testing.T) {
	t.Parallel()
	certs, addr := newCertificates(t), harness.Addr(t)
	r := harness.StartReceiver(t, "grpc", harness.PythonStubs(t), harness.Password, fmt.Sprint(sizeLimit), addr, string(certs.server.Cert), string(certs.server.Key))
	settings := fmt.Sprintf("type: grpc, address: %q, token: ", r.Addr)
	secure := fmt.Sprintf("type: grpc, address: %q, token: %s, ", addr, harness.Password)
	run(t, destination{
		settings: settings + harness.Password,
		addrs:    []string{r.Addr},
		login:    [2]string{settings + wrongPassword, settings + harness.Password},
		denied:   "token",
		signal:   r.Signal,
		tls:      [2]string{secure + certs.doubting, secure + certs.trusting},
		read:     slashed(r.Read),
		kill:     func() { r.Kill() },
		start:    r.Start,
	})
}

package ingress_test

import (
	"io"
	"net"
	"strings"
	"testing"

	"sluice/ingress"
	"sluice/internal/config"
)

func TestOnlyNamedLoadBalancersGiveAClientsAddress(t *testing.T) {
	const (
		v1 = "PROXY TCP4 192.0.2.7 192.0.2.1 4000 1883\r\n"
		v2 = "\r\n\r\n\x00\r\nQUIT\n\x21\x11\x00\x0c\xc0\x00\x02\x07\xc0\x00\x02\x01\x0f\xa0\x07\x5b"
	)
	for _, c := range []struct{ proxies, header, from, read string }{
		{"127.0.0.1", v1, "192.0.2.7:4000", "hello"},
		{"[192.0.2.1, 127.0.0.0/8]", v2, "192.0.2.7:4000", "hello"},
		{"127.0.0.1", "", "127.0.0.1:", ""},
		{"192.0.2.1", "", "127.0.0.1:", "hello"},
		{"192.0.2.1", v1, "127.0.0.1:", v1 + "hello"},
	} {
		check := func(err error) {
			t.Helper()
			if err != nil {
				t.Fatal(err)
			}
		}
		var e ingress.Endpoint
		_, err := config.Parse("", []byte("listen: 127.0.0.1:0\nproxy_from: "+c.proxies), &e)
		check(err)
		l, err := e.BindWith(func(address string) (net.Listener, error) { return net.Listen("tcp", address) })
		check(err)
		client, err := net.Dial("tcp", l.Addr().String())
		check(err)
		_, err = io.WriteString(client, c.header+"hello")
		check(err)
		check(client.Close())
		conn, err := l.Accept()
		check(err)
		read, _ := io.ReadAll(conn)
		if from := conn.RemoteAddr().String(); !strings.HasPrefix(from, c.from) || string(read) != c.read {
			t.Errorf("behind %s, %q gave %q from %s", c.proxies, c.header, read, from)
		}
		check(conn.Close())
		check(l.Close())
	}
}

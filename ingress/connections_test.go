package ingress

import (
	"net"
	"testing"

	"sluice/internal/wire/socket"
)

// Otherwise each idle connection would hold a buffer, and need a writer of its own.
func TestACountedConnectionStillHasItsSocket(t *testing.T) {
	l, err := (&Endpoint{Listen: "127.0.0.1:0"}).Bind(&Input{gate: &Gate{opts: Options{Memory: NewMemory(Limits{})}}})
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	client, err := net.Dial("tcp", l.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	conn, err := l.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if socket.Raw(conn) == nil {
		t.Errorf("a %T hides its socket", conn)
	}
}

package ingress_test

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"testing"
	"time"

	"sluice/buffer/simdisk"
	"sluice/ingress"
)

// A heldDisk is a gate whose syncs wait until the test says how they go.
type heldDisk struct {
	t     *testing.T
	input *ingress.Input
	let   func(simdisk.Fault)
	fails chan error
}

func holdDisk(t *testing.T) *heldDisk {
	disk := simdisk.New(0)
	_, input := openGateOn(t, disk)
	released, fault := make(chan struct{}), simdisk.None
	disk.Inject(func(op, _ string) simdisk.Fault {
		if op != "sync" {
			return simdisk.None
		}
		<-released
		return fault
	})
	var once sync.Once
	let := func(f simdisk.Fault) { once.Do(func() { fault = f; close(released) }) }
	t.Cleanup(func() { let(simdisk.None) })
	return &heldDisk{t, input, let, make(chan error, 8)}
}

// connect returns the replies to a TCP peer whose socket takes little at once.
func (h *heldDisk) connect() (*ingress.Replies, net.Conn) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		h.t.Fatal(err)
	}
	defer l.Close()
	peer, dialErr := net.Dial("tcp", l.Addr().String())
	ours, err := l.Accept()
	if err := errors.Join(dialErr, err); err != nil {
		h.t.Fatal(err)
	}
	h.t.Cleanup(func() { _, _ = peer.Close(), ours.Close() })
	_ = ours.(*net.TCPConn).SetWriteBuffer(64 << 10)
	_ = peer.SetDeadline(time.Now().Add(time.Minute))
	return ingress.NewReplies(h.t.Context(), ours, func(err error) { h.fails <- err }), peer
}

func (h *heldDisk) submit() ingress.Receipt {
	p := h.input.Publisher("")
	p.Put("key", nil)
	receipt, err := p.Submit(h.t.Context())
	if err != nil {
		h.t.Fatal(err)
	}
	return receipt
}

func TestAPeerThatDoesNotReadHoldsUpNoOthersAcksAndGetsItsOwnWhole(t *testing.T) {
	h := holdDisk(t)
	slow, slowPeer := h.connect()
	quick, quickPeer := h.connect()
	receipt, long := h.submit(), bytes.Repeat([]byte("0123456"), 1<<19)
	slow.After(receipt, long)
	quick.After(receipt, []byte("ack"))
	h.let(simdisk.None)

	if _, err := io.ReadFull(quickPeer, make([]byte, 3)); err != nil {
		t.Fatal(err)
	}
	// The slow peer's reply is now cut short, and nothing may come between its parts.
	go func() { _, _ = slow.Write([]byte("delivery")) }()
	want := append(long, "delivery"...)
	got := make([]byte, len(want))
	if _, err := io.ReadFull(slowPeer, got); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("the slow peer's bytes differ, with %q at %d: %v", "delivery", bytes.Index(got, []byte("delivery")), err)
	}
}

func TestNothingIsAcknowledgedOfACommitThatFails(t *testing.T) {
	h := holdDisk(t)
	replies, peer := h.connect()
	replies.After(h.submit(), []byte("ack"))
	if !replies.Waiting() {
		t.Error("the reply is not waiting for its sync")
	}
	h.let(simdisk.IOError)
	if err := replies.Wait(t.Context(), 0); err == nil || !errors.Is(<-h.fails, err) {
		t.Fatalf("the failure was not passed on: %v", err)
	}
	_ = peer.SetDeadline(time.Now().Add(10 * time.Millisecond))
	if n, err := peer.Read(make([]byte, 3)); n > 0 || !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("read %d bytes: %v", n, err)
	}
}

package stomp

import (
	"fmt"
	"io"
	"strings"
	"testing"

	wire "sluice/internal/wire/stomp"
)

func TestAClientThatIsPushedBackIsReadForItsAcks(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		c, body := s.consume("destination:/queue/q ack:client-individual"), strings.Repeat("x", 200_000)
		var acks []string
		sent, receipts := 0, 0
		take := func() {
			for _, f := range c.arrived() {
				if f.Command == "RECEIPT" {
					receipts++
				} else {
					acks = append(acks, frame("ACK id:"+f.Get("ack"), ""))
				}
			}
		}
		send := func() {
			sent++
			c.write(frame("SEND destination:/queue/q receipt:1", body))
			take()
		}
		for sent == receipts {
			send()
		}
		send() // so that the ACKs are behind a frame that has to wait
		c.write(frame("BEGIN transaction:t", ""), frame("SEND destination:/topic/up transaction:t", "last"), frame("COMMIT transaction:t", ""))
		c.write(acks...)
		for range 10 {
			take()
		}
		if receipts != sent || len(acks) != sent {
			t.Errorf("%d were sent, %d have receipts and %d came", sent, receipts, len(acks))
		}
		s.expectStored("last")
		c.write(frame("SEND receipt:7", ""))
		c.expect("ERROR receipt-id:7")
	})
}

func TestAcksBehindTooMuchEndTheConnectionWithNoGap(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		c := s.consume("destination:/queue/q ack:client")
		const sent = 100 // 20 MB, which is more than the buffer and a loan together
		for n := range sent {
			c.write(frame(fmt.Sprint("SEND destination:/queue/q receipt:", n), fmt.Sprintf("%-200000d", n)))
		}
		receipts := 0
		var last *wire.Frame
		for last = range c.frames {
			switch last.Command {
			case wire.Receipt:
				if last.Get("receipt-id") != fmt.Sprint(receipts) {
					t.Fatalf("got %q after %d receipts", last.Headers, receipts)
				}
				receipts++
			case wire.Message:
				_, _ = io.WriteString(c, frame("ACK id:"+last.Get("ack"), "")) // the server hangs up at last
			}
		}
		if !strings.Contains(last.Get("message"), "send what was not acknowledged") || receipts == 0 || receipts == sent {
			t.Errorf("after %d receipts came %s %q", receipts, last.Command, last.Headers)
		}
	})
}

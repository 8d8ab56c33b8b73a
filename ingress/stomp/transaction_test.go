package stomp

import (
	"strings"
	"testing"

	"sluice/buffer/simdisk"
)

func TestOnlyCommittedTransactionsAreStored(t *testing.T) {
	simulate(t, func(_ *testing.T, s *site) {
		c, listener := s.connect(), s.consume("destination:/topic/up")
		for _, name := range []string{"kept", "aborted", "left"} {
			c.do("BEGIN transaction:"+name, "")
			c.do("SEND destination:/topic/up transaction:"+name, name+"1")
		}
		c.do("SEND destination:/topic/up", "plain")
		c.do("SEND destination:/topic/up transaction:kept", "kept2")
		listener.expectBodies("plain")
		c.do("ABORT transaction:aborted", "")
		c.do("COMMIT transaction:kept", "")
		c.do("DISCONNECT", "")
		listener.expectBodies("kept1 kept2")
		s.CutPower()
		s.expectStored("plain kept1 kept2")
	})
}

func TestRefusedMessageAbortsItsTransactionAlone(t *testing.T) {
	simulate(t, func(_ *testing.T, s *site) {
		s.send("/queue/full", strings.Repeat("x ", 50))
		c := s.connect()
		c.arrived()
		c.write(frame("BEGIN transaction:t", ""), frame("SEND destination:/topic/up transaction:t", "held"),
			frame("SEND destination:/queue/full transaction:t", "refused"), frame("SEND destination:/topic/up receipt:1", "plain"),
			frame("COMMIT transaction:t receipt:2", ""))
		c.expect("RECEIPT receipt-id:1")
		c.expectError("aborted")
		c.arrived()
		s.expectStored("plain")
	})
}

func TestAbortLeavesAMessageUnacknowledged(t *testing.T) {
	simulate(t, func(_ *testing.T, s *site) {
		s.send("/queue/jobs", "job")
		c := s.consume("destination:/queue/jobs ack:client")
		id := c.expect("MESSAGE").Get("ack")
		c.write(frame("BEGIN transaction:t", ""), frame("ACK transaction:t id:"+id, ""), frame("ABORT transaction:t", ""))
		c.do("DISCONNECT", "")
		s.consume("destination:/queue/jobs").expectBodies("job")
	})
}

func TestCommitHoldsItsAcks(t *testing.T) {
	simulate(t, func(_ *testing.T, s *site) {
		s.send("/queue/jobs", "job")
		c := s.consume("destination:/queue/jobs ack:client")
		c.write(frame("BEGIN transaction:t", ""), frame("ACK transaction:t id:"+c.expect("MESSAGE").Get("ack"), ""))
		c.do("COMMIT transaction:t", "")
		s.CutPower()
		s.consume("destination:/queue/jobs").expectBodies("")
	})
}

// A worker takes a job and sends its results in one transaction, and the power
// fails at each of the disk's operations in turn.
func TestTransactionIsAtomicAcrossAPowerCut(t *testing.T) {
	outcomes := map[string]int{}
	for cutAt, receipted := 1, false; !receipted; cutAt++ {
		simulate(t, func(t *testing.T, s *site) {
			s.send("/queue/jobs", "job")
			c := s.consume("destination:/queue/jobs ack:client")
			id := c.expectBodies("job")[0].Get("ack")
			operations := 0
			s.Disk.Inject(func(string, string) simdisk.Fault {
				if operations++; operations == cutAt {
					return simdisk.PowerCut
				}
				return simdisk.None
			})
			c.write(frame("BEGIN transaction:t", ""), frame("SEND destination:/topic/up transaction:t", "result"),
				frame("SEND destination:/queue/next transaction:t", "next"), frame("ACK transaction:t id:"+id, ""),
				frame("COMMIT transaction:t receipt:1", ""))
			f := <-c.frames
			receipted = f != nil && f.Command == "RECEIPT"
			s.Disk.Inject(nil)
			s.CutPower()

			found := s.DrainPayloads()
			for _, queue := range []string{"/queue/jobs", "/queue/next"} {
				for _, f := range s.consume("destination:" + queue).arrived() {
					found = append(found, string(f.Body))
				}
			}
			outcome := strings.Join(found, " ")
			if outcomes[outcome]++; outcome != "result next" && (receipted || outcome != "job") {
				t.Fatalf("cut at operation %d, receipt %v: found %q", cutAt, receipted, outcome)
			}
		})
		if t.Failed() {
			return
		}
	}
	if len(outcomes) != 2 {
		t.Errorf("the cuts gave only %v", outcomes)
	}
}

func TestTransactionsTakeFromTheMemoryOfAllConnections(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		c := s.connect()
		for _, end := range []string{"COMMIT transaction:t", "ABORT transaction:t", "DISCONNECT"} {
			c.do("BEGIN transaction:t", "")
			for range 30 {
				c.do("SEND destination:/topic/up transaction:t", strings.Repeat("x", 10_000))
			}
			if used := s.Input.Budget().Used(); used < 300_000 {
				t.Errorf("an open transaction holds %d bytes of the budget", used)
			}
			c.do(end, "")
			c.arrived()
			if used := s.Input.Budget().Used(); used > 0 {
				t.Errorf("after %s, %d bytes are held", end, used)
			}
		}
	})
}

package mqtt

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestAwaitAcksWaitsForTheLastThatIsOwed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, began := &Client{Version: V5}, time.Now()
		for qos := range byte(3) {
			c.owe(qos, 1)
			time.AfterFunc(time.Duration(qos)*time.Second, func() { c.Ack(qos, 1) })
		}
		c.AwaitAcks(t.Context())
		if waited := time.Since(began); waited != 2*time.Second || len(c.out) == 0 {
			t.Errorf("waited %v, with %x to write", waited, c.out)
		}
	})
}

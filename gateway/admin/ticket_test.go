package admin

import (
	"strings"
	"testing"
	"time"
)

func TestATicketExpires(t *testing.T) {
	g := &guard{own: NewToken()}
	_, err := g.readTicket(g.newTicket(Caller{Role: Admin, Expires: time.Now()}))
	if err == nil || !strings.Contains(err.Error(), "expired") {
		t.Errorf("got %v", err)
	}
}

package diagnosis

import (
	"strings"
	"testing"
	"time"
)

func TestOnlyAClockFarInThePastFails(t *testing.T) {
	var r Report
	Clock(&r, time.Unix(60, 0))
	Clock(&r, time.Date(earliestYear, 6, 1, 0, 0, 0, 0, time.UTC))
	if got := r.Findings; got[0].Grade != Failed || !strings.Contains(got[0].Text, "1970-01-01") || got[1].Grade == Failed {
		t.Errorf("got %v", got)
	}
}

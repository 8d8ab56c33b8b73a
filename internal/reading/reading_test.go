package reading

import (
	"math"
	"strings"
	"testing"
	"time"

	"sluice/internal/message"
)

func TestAReadingHasOneForm(t *testing.T) {
	at := time.Date(2030, 5, 6, 8, 8, 9, 5e8, time.FixedZone("", 3600))
	r := Reading{Source: "press-1", Name: "temp", Value: 20.5, Time: at, Tags: []Tag{{"unit", "C"}}}
	want := `{"source":"press-1","name":"temp","value":20.5,"time":"2030-05-06T07:08:09.5Z","quality":"good","tags":{"unit":"C"}}`
	if got := string(r.AppendJSON(nil)); got != want || r.Topic("plc") != "plc/press-1/temp" {
		t.Errorf("got %s on %s", got, r.Topic("plc"))
	}
	r = Reading{Source: "g/n", Name: "a+#\n\"\xff", Time: at, Quality: Stale, Text: "t", Counter: Wrap, Error: "gone"}
	want = `{"source":"g/n","name":"a+#\n\"\ufffd","value":null,"time":"2030-05-06T07:08:09.5Z","quality":"stale","text":"t","counter":"wrap","error":"gone"}`
	if got := string(r.AppendJSON(nil)); got != want || message.CheckTopic(r.Topic("plc")) != nil {
		t.Errorf("got %s on %q", got, r.Topic("plc"))
	}
}

func TestAValueIsWrittenExactlyOrIsBad(t *testing.T) {
	for want, value := range map[string]any{
		`18446744073709551615 good`: uint64(math.MaxUint64), `21.3 good`: float32(21.3), `"-Inf" good`: math.Inf(-1),
		`true good`: true, `"AAE=" good`: []byte{0, 1}, `null bad`: []float64{math.NaN()},
	} {
		got := string((&Reading{Value: value}).AppendJSON(nil))
		text, quality, _ := strings.Cut(want, " ")
		if !strings.Contains(got, `"value":`+text+`,`) || !strings.Contains(got, `"quality":"`+quality) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

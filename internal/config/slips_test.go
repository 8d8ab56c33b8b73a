package config_test

import (
	"errors"
	"strings"
	"testing"

	"sluice/internal/config"
)

type anything struct{}

func (*anything) Check(config.Faults) {}

const wellFormed = `site: "pop"
ingress:
  devices: {type: mqtt, listen: "127.0.0.1:1883"}   # it's for "sensors"
  web:
    listen: '127.0.0.1:8080'
    note: "a value that runs
      over two lines"

routes:
  - name: up
    when: "payload.kind == 'alarm'"
    from: [devices, web]
    match: "#"
    to: [{egress: core, topic: "a/{topic}"}]
  - name: 'down'
    to:
      - {egress: core, key: 'k'}
`

func TestASlipIsReportedOnItsOwnLine(t *testing.T) {
	for _, slip := range []struct {
		line     int
		from, to string
	}{
		{1, `p"`, "p"}, {3, `3"`, "3"}, {3, "}", ""}, {5, "0'", "0"}, {11, `'"`, "'"}, {12, "]", ""}, {13, `#"`, "#"},
		{14, `}"`, "}"}, {14, "}]", "}"}, {14, "}]", "]"}, {15, "n'", "n"}, {17, "k'", "k"}, {17, "}", ""},
		{4, "web:", "web"}, {12, "from:", "from"}, {12, "from: ", "from:"}, {1, "site:", "site"},
		{12, "from", " from"}, {11, "when", " when"}, {3, "devices", " devices"}, {10, "-", " -"}, {16, " to", "to"}, {1, ": ", ":\u00a0"},
	} {
		lines := strings.Split(wellFormed, "\n")
		lines[slip.line-1] = strings.Replace(lines[slip.line-1], slip.from, slip.to, 1)
		text := strings.Join(lines, "\n")
		_, err := config.Parse("f", []byte(text), new(anything))
		problems, _ := errors.AsType[config.Problems](err)
		if len(problems) != 1 || problems[0].Line != slip.line {
			t.Errorf("%+v gives %v", slip, err)
		}
	}
	if _, err := config.Parse("f", []byte(wellFormed), new(anything)); !strings.Contains(err.Error(), "f:9:1: routes: unknown key") {
		t.Errorf("with no slip: %v", err)
	}
}

func TestTextIsReadAsWindowsSavesIt(t *testing.T) {
	if got := config.Text([]byte("\xff\xfep\x00w\x00\r\x00\n\x00")); got != "pw\n" {
		t.Errorf("got %q", got)
	}
}

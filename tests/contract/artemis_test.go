package contract

import (
	"fmt"
	"strings"
	"testing"

	"sluice/tests/harness"
)

func TestArtemis(t *testing.T) {
	t.Parallel()
	a := harness.StartArtemis(t)
	settings := fmt.Sprintf("type: amqp, url: %q", a.URL())
	run(t, destination{
		settings: settings,
		addrs:    []string{a.Addr},
		login:    [2]string{strings.Replace(settings, harness.Password, wrongPassword, 1), settings},
		denied:   "check the login",
		signal:   a.Signal,
		read:     keeping(a.Take), kill: func() { a.Kill() }, start: a.Start, priority: true, delay: true, unlimited: true,
	})
}

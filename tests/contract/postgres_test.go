package contract

import (
	"encoding/hex"
	"fmt"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"sluice/tests/harness"
)

// A sequence is not rolled back, so this turns the marked row away just once.
const postgresRefusesOnce = `
CREATE SEQUENCE refusals;
CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
	IF NEW.headers ? 'refuse' THEN
		IF nextval('refusals') = 1 THEN RAISE serialization_failure; END IF;
	END IF;
	RETURN NEW;
END $$`

func TestPostgres(t *testing.T) {
	t.Parallel()
	certs := newCertificates(t)
	// With these settings a crash loses the last commits of any client that does not ask for better.
	p := harness.StartPostgres(t, certs.server, "synchronous_commit=off", "wal_writer_delay=10s")
	p.SQL(t, postgresRefusesOnce)
	settings := fmt.Sprintf("type: postgres, url: %q", p.URL())
	tableOf := strings.NewReplacer(".", "_").Replace
	run(t, destination{
		settings: settings,
		addrs:    []string{p.Addr},
		login:    [2]string{settings + ", password: " + wrongPassword, settings},
		denied:   "postgres refused the login",
		tls:      [2]string{settings + ", " + certs.doubting, settings + ", " + certs.trusting},
		create: func(t harness.T, topic string) {
			p.SQL(t, fmt.Sprintf(`SET synchronous_commit = on;
CREATE TABLE %s (n serial, id text, site text, topic text, key text, time timestamptz, headers jsonb, payload bytea);
CREATE TRIGGER refuse BEFORE INSERT ON %[1]s FOR EACH ROW EXECUTE FUNCTION refuse()`, tableOf(topic)))
		},
		read: func(t harness.T, topic string) (arrivals []harness.Arrival) {
			for line := range strings.Lines(p.SQL(t, "SELECT to_jsonb(r) FROM "+tableOf(topic)+" r ORDER BY n")) {
				row := gjson.Parse(line)
				payload, _ := hex.DecodeString(strings.TrimPrefix(row.Get("payload").Str, `\x`))
				a := harness.Arrival{Payload: string(payload), Key: row.Get("key").Str, Headers: map[string]string{}}
				for name, value := range row.Get("headers").Map() {
					a.Headers[name] = value.Str
				}
				for _, column := range []string{"id", "site", "topic"} {
					a.Headers["sluice-"+column] = row.Get(column).Str
				}
				arrivals = append(arrivals, a)
			}
			return arrivals
		},
		kill: p.Crash, start: p.Start, exactlyOnce: true, unlimited: true,
	})
}

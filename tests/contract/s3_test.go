package contract

import (
	"encoding/base64"
	"net/http"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/tidwall/gjson"

	"sluice/tests/harness"
)

// arrivalOf reads a message in Sluice's JSON form.
func arrivalOf(t harness.T, record gjson.Result) harness.Arrival {
	a := harness.Arrival{Payload: record.Get("payload").Str, Key: record.Get("key").Str, Headers: map[string]string{}}
	if record.Get("payload_encoding").Str == "base64" {
		payload, err := base64.StdEncoding.DecodeString(a.Payload)
		if a.Payload = string(payload); err != nil {
			t.Errorf("%s: %v", record, err)
		}
	}
	for name, value := range record.Get("headers").Map() {
		a.Headers[name] = value.Str
	}
	return a
}

func TestS3(t *testing.T) {
	t.Parallel()
	certs := newCertificates(t)
	s := harness.StartSeaweedFS(t, certs.server)
	settings := s.Settings() + ", batch_time: 300ms"
	secure := strings.Replace(settings, "http://"+s.Addr, "https://"+s.TLSAddr, 1) + ", "
	objects := map[string][]byte{}
	run(t, destination{
		settings: settings,
		addrs:    []string{s.Addr},
		refuse:   refusing("/v1/messages/", httpSlowDown),
		login:    [2]string{strings.Replace(settings, harness.Password, wrongPassword, 1), settings},
		denied:   "credentials",
		signal:   s.Signal,
		tls:      [2]string{secure + certs.doubting, secure + certs.trusting},
		read: slashed(func(t harness.T, topic string) (arrivals []harness.Arrival) {
			for _, key := range s.Keys(t, "sluice/v1/messages/site=plant-7/") {
				if objects[key] == nil {
					_, body := s.Do(http.MethodGet, "/"+key, "")
					var err error
					if objects[key], err = zstd.DecodeTo(nil, []byte(body)); err != nil {
						t.Fatalf("%s: %v: %.200q", key, err, body)
					}
				}
				for line := range strings.Lines(string(objects[key])) {
					if record := gjson.Parse(line); record.Get("topic").Str == topic {
						arrivals = append(arrivals, arrivalOf(t, record))
					}
				}
			}
			return arrivals
		}),
		kill:  func() { s.Kill() },
		start: s.Start,

		exactlyOnce: true, unlimited: true,
	})
}

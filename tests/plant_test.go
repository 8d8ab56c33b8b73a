package tests

import (
	"slices"
	"strings"
	"testing"

	"sluice/tests/harness"
	"sluice/tls/tlstest"
)

func TestThePlantExample(t *testing.T) {
	t.Parallel()
	ca, dir, panels := tlstest.New(t), opcuaCertificates(t), harness.Addr(t)
	hub, oven, press := startLinkHub(t, ca.Issue("hub"), ""), harness.StartModbus(t), harness.StartOPCUA(t, "secure", dir)
	harness.StartSluice(t, strings.NewReplacer(
		"${MQTT:-127.0.0.1:1883}", panels, "${OVEN:-127.0.0.1:5020}", oven.Addr, "${PRESS:-127.0.0.1:4840}", press.Addr, "${HUB}", hub.link,
		"${PRESS_USER}", "ann", "${PRESS_PASSWORD}", "open-sesame", "sluice.pem", dir+"/sluice.pem", "sluice-key.pem", dir+"/sluice-key.pem", "press.der", dir+"/server.der",
		"tls: {cert: plant-7.pem, key: plant-7-key.pem, ca: ca.pem}", tlsKey(ca.Issue("plant-7")), "expire: 10s", "expire: 10m",
	).Replace(harness.Output(t, "", "cat", "../configs/plant/sluice.yaml")))
	wantValues(t, hub.Sluice, "[source,value]", map[string]string{
		"jammed": `["oven-1",true]`, "speed": `["press-1",0.1]`, "Press/Motor2/Amps": `["press-1",18446744073709551615]`,
	})

	panel := []string{"-h", "127.0.0.1", "-p", harness.Port(panels), "-W", "120"}
	for _, point := range []string{"oven/setpoint", "press/speed"} {
		if got := harness.Output(t, "", "mosquitto_rr", append(panel, "-t", "set/"+point, "-e", "answers/panel", "-m", "21.5")...); !strings.Contains(got, `"written"`) {
			t.Errorf("setting %s gave %s", point, got)
		}
	}
	wantValues(t, hub.Sluice, "value", map[string]string{"setpoint": "21.5", "speed": "21.5"})
	if got := harness.Output(t, "", "mosquitto_sub", append(panel, "-t", "press/press-1/temp", "-C", "1")...); !strings.Contains(got, `"value":20.5`) {
		t.Errorf("a panel that comes late is shown %s", got)
	}
	harness.Eventually(t, "the one alarm", func() bool { return len(readingsOn(hub.Sluice, "alarms/oven-1/jam")) == 1 })
}

func TestTheSmallBuildLeavesTheHeavyLibrariesOut(t *testing.T) {
	t.Parallel()
	modules := func(tags string) []string {
		return strings.Fields(harness.Output(t, "", "go", "list", "-deps", "-tags="+tags, "-f", "{{with .Module}}{{.Path}}{{end}}", "sluice/cmd/sluice"))
	}
	full, small := modules(""), modules("small")
	for _, heavy := range []string{
		"github.com/gopcua/opcua", "github.com/openconfig/gnmi", "github.com/simonvetter/modbus", "google.golang.org/grpc", "go.opentelemetry.io/proto/otlp",
		"github.com/apache/pulsar-client-go", "github.com/jackc/pgx/v5", "github.com/minio/minio-go/v7", "github.com/Azure/go-amqp", "github.com/hamba/avro/v2",
		"github.com/bufbuild/protocompile",
	} {
		if !slices.Contains(full, heavy) || slices.Contains(small, heavy) {
			t.Errorf("%s must be in the full build, and not in the small one", heavy)
		}
	}
}

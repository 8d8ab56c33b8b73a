package mosquitto_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/fstest"

	"sluice/gateway/conf"
	"sluice/gateway/mosquitto"
	"sluice/internal/config"
	"sluice/routing"
)

func convert(text string) (string, []string, error) {
	return mosquitto.Import(fstest.MapFS{
		"etc/m.conf":     {Data: []byte(text)},
		"etc/d/a.conf":   {Data: []byte("listener 1\ninclude_dir d")},
		"etc/d/B.conf":   {Data: []byte("protocol websockets")},
		"etc/d/c.backup": {Data: []byte("listener 3")},
	}, "/etc/m.conf")
}

const open, bridge = "allow_anonymous true\nlistener 1883\n", "connection far away\naddress b.example\n"

// Each config, and what its result must have.
var cases = [][2]string{
	{"", `  mqtt-1883: {type: "mqtt", listen: "127.0.0.1:1883", anonymous: true}`},
	{"\ufeffPort\t1884 \r\n\r\nallow_anonymous TRUE\r\n", `  mqtt-1884: {type: "mqtt", listen: ":1884", anonymous: true}`},
	{"allow_anonymous true\ninclude_dir d", `  web-1: {type: "http"`},
	{"listener 1 ::1\npassword_file /p\nacl_file /a", `  mqtt-1: {type: "mqtt", listen: "[::1]:1", auth: {acl: "/a", passwords: "/p"}}`},
	{"per_listener_settings true\nlistener 1\nallow_anonymous true\nlistener 2", "# mqtt-2:"},
	{"listener 1\ncertfile /c\nkeyfile /k\ncafile /a\nrequire_certificate true\nuse_identity_as_username true", `ca: "/a"}, auth: {certificates: true}}`},
	{open + "certfile /c\nkeyfile /k\ncafile /a", `tls: {cert: "/c", key: "/k"}, anonymous`},
	{open + "certfile /c\nkeyfile /k\ncapath /a\nrequire_certificate true", "# mqtt-1883:"},
	{open + "plugin /dynamic.so", "# mqtt-1883:"},
	{open + "global_plugin /dynamic.so", "# mqtt-1883:"},
	{open + "plugin_use dynamic", "# mqtt-1883:"},
	{open + "listener_allow_anonymous false", "# mqtt-1883:"},
	{open + "clientid_prefixes secure-", "# mqtt-1883:"},
	{open + "password_file /p\nacl_file /a\nuse_username_as_clientid true", "# mqtt-1883:"},
	{open + "acl_file /a", "m.conf:3: acl_file: with no password_file"},
	{open + "psk_hint x", "# mqtt-1883:"},
	{open + "bind_interface eth1", "# mqtt-1883:"},
	{open + "mount_point a/", "# mqtt-1883:"},
	{open + "sys_interval 5", "m.conf:3: sys_interval: not carried over"},
	{open + "max_queued_messages 50", "max_queued: 50"},
	{open + bridge + `remote_username u` + "\n" + `remote_password a "b" ${C} #d`, `password: "a \"b\" $${C} #d"`},
	{open + bridge + "topic a/#", `from: ["mqtt-1883"], match: "a/#", to: [{egress: "bridge-far-away"}]`},
	{open + bridge + `topic +/b/# both 1 "" site/`, `match: "site/{level1}/b/{rest...}", to: [{egress: "subscribers", topic: "{level1}/b/{rest}"}]`},
	{open + bridge + `topic "" in 1 here there`, `subscribe: ["there"]`},
	{open + bridge + "topic a# out", "m.conf:5: topic: not carried over"},
}

func TestOptionsAreCarriedOverOrNamed(t *testing.T) {
	for _, c := range cases {
		yaml, _, err := convert(c[0])
		if err != nil || !strings.Contains(yaml, c[1]) {
			t.Errorf("%q gave %v and\n%s\nwhich lacks %s", c[0], err, yaml, c[1])
		}
		if _, err := conf.Parse("out.yaml", []byte(yaml)); err != nil && !strings.Contains(err.Error(), "no such file") {
			t.Errorf("%q gave\n%s\n%v", c[0], yaml, err)
		}
	}
}

func TestWhatIsNotAConfigIsRefusedByLine(t *testing.T) {
	for text, want := range map[string]string{
		"\nuser:$7$hash":                  "m.conf:2: this is not an option",
		"require_certificate true # note": "m.conf:1: require_certificate must be true or false",
		"include_dir gone":                "m.conf:1: cannot read /etc/gone",
		"\xff\xfep\x00":                   "not UTF-8",
	} {
		if _, _, err := convert(text); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q gave %v", text, err)
		}
	}
}

// shape takes the output's keys, and reads none of the files that it names.
type shape struct {
	Subscribers map[string]int          `yaml:"subscribers"`
	Ingress     map[string]conf.Ingress `yaml:"ingress"`
	Egress      map[string]conf.Egress  `yaml:"egress"`
	Routes      []routing.Config        `yaml:"routes"`
}

func (*shape) Check(config.Faults) {}

func FuzzImport(f *testing.F) {
	for _, c := range cases {
		f.Add(c[0])
	}
	f.Fuzz(func(t *testing.T, text string) {
		if yaml, _, err := convert(text); err == nil && len(text) < 4096 {
			if _, err := config.Parse("out.yaml", []byte(yaml), new(shape)); err != nil {
				t.Errorf("%v in\n%s", err, yaml)
			}
		}
	})
}

package mosquitto_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"sluice/gateway/conf"
	"sluice/gateway/mosquitto"
	"sluice/internal/broker"
	"sluice/internal/config"
	"sluice/routing"
)

func convert(text string) (string, []string, error) {
	return mosquitto.Import(fstest.MapFS{
		"etc/m.conf":       {Data: []byte(text)},
		"etc/d/a.conf":     {Data: []byte("listener 1\ninclude_dir d")},
		"etc/d/B.conf":     {Data: []byte("protocol websockets")},
		"etc/d/c.backup":   {Data: []byte("listener 3")},
		"lib/mosquitto.db": {},
	}, "/etc/m.conf", "plant")
}

const open, bridge = "allow_anonymous true\nlistener 1883\n", "connection far away\naddress b.example\n"

// Each config, and what its result must have, with each run of spaces and line ends as one space.
var cases = [][2]string{
	{"", `mqtt-1883: type: "mqtt" listen: "127.0.0.1:1883" anonymous: true max_packet: 268435455`},
	{"", `subscribers: max_in_flight: 20 ingress:`},
	{"\ufeffPort\t1884 \r\n\r\nallow_anonymous TRUE\r\n", `mqtt-1884: type: "mqtt" listen: ":1884" anonymous: true`},
	{"allow_anonymous true\ninclude_dir d", `web-1: type: "http" listen: ":1" anonymous: true origins: ["*"] mqtt_only: true`},
	{open + "protocol websockets\nwebsockets_origin https://a.example\nwebsockets_origin https://b.example", `origins: ["https://a.example", "https://b.example"]`},
	{"listener 1 ::1\npassword_file /p\nacl_file /a", `listen: "[::1]:1" auth: {passwords: "/p", acl: "/a"}`},
	{"per_listener_settings true\nlistener 1\nallow_anonymous true\nlistener 2", "# mqtt-2:"},
	{"listener 1\ncertfile /c\nkeyfile /k\ncafile /a\nrequire_certificate true\nuse_identity_as_username true", `ca: "/a"} auth: {certificates: true}`},
	{open + "certfile /c\nkeyfile /k\ncafile /a", `tls: {cert: "/c", key: "/k"} anonymous`},
	{open + "acl_file /a", "drop_refused: true lenient_acl: true trust_user_names: true shared_client_ids: true"},
	{open + "sys_interval 5", "m.conf:3: sys_interval: not carried over"},
	{open + "sys_interval 10", "no effect on devices: sys_interval"},
	{open + "max_queued_messages 50", "max_queued: 50"},
	{
		open + "max_queued_messages 0\nmax_inflight_messages 0\nmax_keepalive 0\nmax_packet_size 0\nmessage_size_limit 0\nmax_connections -1",
		`max_in_flight: 65000 ingress: mqtt-1883: type: "mqtt" listen: ":1883" anonymous: true max_packet: 268435455 connect_timeout: 90s.`,
	},
	{open + "persistent_client_expiration 2m", "max_session_expiry: 5184000s"},
	{open + "persistence true\npersistence_location /lib/", `mosquitto-db: type: "mosquitto_db" file: "/lib/mosquitto.db"`},
	{open + "persistence true\npersistence_file m.conf", "cannot connect: # /etc/m.conf:3: persistence: the gateway does not start until it can read /etc/m.conf: it is not"},
	{open + bridge, `client_id: "plant.far away" keep_alive: 60s state_topic: "$SYS/broker/connection/plant.far away/state"`},
	{open + bridge + "addresses a:1 b ::1:3\ncleansession true", `address: ["a:1", "b:1883", "[::1]:3"] prefer_first: true`},
	{open + bridge + `remote_username u` + "\n" + `remote_password a "b" ${C} #d`, `password: "a \"b\" $${C} #d"`},
	{open + bridge + "topic a/#", `from: ["mqtt-1883"], match: "a/#", to: [{egress: "bridge-far-away"}]`},
	{open + bridge + "topic a/+/c\ntopic b\ntopic a/#", `match: "a/#", when: "not (topic matches \"(?s)^(a/[^/]*/c)$\")"`},
	{open + bridge + `topic "a b/#" both 1 "" site/ # remark`, `- {match: "a b/#", direction: "both", remote: "site/"}`},
	{open + bridge + `topic "" in 0 here there`, `subscribe: ["there"] at_most_once: ["there"]`},
	{open + bridge + "topic a# out", "m.conf:5: topic: not carried over"},
}

func TestOptionsAreCarriedOverOrNamed(t *testing.T) {
	for _, c := range cases {
		yaml, _, err := convert(c[0])
		if err != nil || !strings.Contains(strings.Join(strings.Fields(yaml), " ")+".", c[1]) {
			t.Errorf("%q gave %v and\n%s\nwhich lacks %s", c[0], err, yaml, c[1])
		}
		if _, err := conf.Parse("out.yaml", []byte(yaml)); err != nil && !strings.Contains(err.Error(), "no such file") {
			t.Errorf("%q gave\n%s\n%v", c[0], yaml, err)
		}
	}
}

func TestALineThatCannotBeHonouredOpensNoListener(t *testing.T) {
	for _, lines := range []string{
		"protocol http_api", "protocol mqttsn", "protocol gopher", "requre_certificate true", bridge + "acl_fiel /a",
		"certfile /c\nkeyfile /k\ncapath /a\nrequire_certificate true", "certfile /c", "psk_hint x", "bind_interface eth1",
		"plugin /dynamic.so", "global_plugin /dynamic.so", "plugin_use dynamic", "listener_allow_anonymous false",
		"enable_proxy_protocol 2", "mount_point a/#",
	} {
		yaml, report, err := convert(open + lines)
		var got shape
		if err == nil {
			_, err = config.Parse("out.yaml", []byte(yaml), &got)
		}
		if err != nil || len(got.Ingress) > 0 || report[0] != "Devices cannot connect:" {
			t.Errorf("%q gave %v and\n%s", lines, err, yaml)
		}
	}
}

func TestTheReportHasTheWorstFirstAndWhatDoesNotMatterInOneLine(t *testing.T) {
	_, report, err := convert("log_dest syslog\nlog_type all\nlog_type debug\nsys_interval 1\npid_file /p\nmax_queued_messages 9\n" +
		"persistence true\npersistence_location /lib\n" + open + "socket_domain ipv4\nhttp_dir /www\nlistener 2\npsk_hint x")
	want := []string{
		"Devices cannot connect:", "  /etc/m.conf:13: listener:",
		"Messages are lost", "  /etc/m.conf:12: http_dir:",
		"More is allowed", "  /etc/m.conf:11: socket_domain:",
		"Devices may notice:", "  /etc/m.conf:4: sys_interval:",
		"Worth knowing:", "  /etc/m.conf:7: persistence:",
		"Left out, with no effect on devices: log_dest, log_type, pid_file",
	}
	if err != nil || !slices.EqualFunc(report, want, strings.HasPrefix) {
		t.Errorf("got %v and\n%s", err, strings.Join(report, "\n"))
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
	Subscribers broker.Config           `yaml:"subscribers"`
	Limits      map[string]int          `yaml:"limits"`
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

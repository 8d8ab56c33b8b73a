package tests

import (
	"crypto/tls"
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	pb "github.com/openconfig/gnmi/proto/gnmi"
	fake "github.com/openconfig/gnmi/testing/fake/gnmi"
	fakepb "github.com/openconfig/gnmi/testing/fake/proto"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/prototext"

	"sluice/tests/harness"
	"sluice/tls/tlstest"
)

// A router serves subscriptions with OpenConfig's fake target. That one's own listener binds every
// address and checks no login, so this one stands in for it.
type router struct {
	pb.UnimplementedGNMIServer
	t      *testing.T
	addr   string
	tls    *tls.Config // with it, the router asks for the login of "noc"
	server *grpc.Server
	frozen sync.RWMutex // held while nothing may be written

	mu      sync.Mutex
	script  *fakepb.Config
	clients []*fake.Client
}

// startRouter starts one that sends these responses, in the text format, and then a sync.
func startRouter(t *testing.T, secure *tls.Config, responses ...string) *router {
	r := &router{t: t, addr: harness.Addr(t), tls: secure}
	r.play(responses...)
	r.start()
	return r
}

func (r *router) play(responses ...string) {
	fixed := new(fakepb.FixedGenerator)
	if err := prototext.Unmarshal([]byte("responses {"+strings.Join(responses, "} responses {")+"}"), fixed); err != nil {
		r.t.Fatal(err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.script = &fakepb.Config{DisableEof: true, Generator: &fakepb.Config_Fixed{Fixed: fixed}}
}

func (r *router) start() {
	listener, err := net.Listen("tcp", r.addr)
	if err != nil {
		r.t.Fatal(err)
	}
	var options []grpc.ServerOption
	if r.tls != nil {
		options = append(options, grpc.Creds(credentials.NewTLS(r.tls)))
	}
	server := grpc.NewServer(options...)
	pb.RegisterGNMIServer(server, r)
	r.server = server
	r.t.Cleanup(server.Stop)
	go func() { _ = server.Serve(freezingListener{listener, &r.frozen}) }()
}

func (r *router) Subscribe(stream pb.GNMI_SubscribeServer) error {
	login, _ := metadata.FromIncomingContext(stream.Context())
	if r.tls != nil && fmt.Sprint(login["username"], login["password"]) != "[noc] [open-sesame]" {
		return status.Error(codes.Unauthenticated, "who is that")
	}
	r.mu.Lock()
	client := fake.NewClient(r.script)
	r.clients = append(r.clients, client)
	r.mu.Unlock()
	return client.Run(stream)
}

type freezingListener struct {
	net.Listener
	frozen *sync.RWMutex
}

func (l freezingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return freezingConn{conn, l.frozen}, err
}

type freezingConn struct {
	net.Conn
	frozen *sync.RWMutex
}

func (c freezingConn) Write(b []byte) (int, error) {
	c.frozen.RLock()
	c.frozen.RUnlock() //nolint:staticcheck // it only waits for the thaw
	return c.Conn.Write(b)
}

// notification returns one about an interface, at so many seconds into 2020.
func notification(second int, port, body string) string {
	return fmt.Sprintf(`update {timestamp: %d prefix {elem {name: "interfaces"} elem {name: "interface" key {key: "name" value: %q}}} %s}`,
		time.Date(2020, 1, 1, 0, 0, second, 0, time.UTC).UnixNano(), port, body)
}

func leaf(name, value string) string {
	return fmt.Sprintf(`update {path {elem {name: %q}} val {%s}}`, name, value)
}

func TestGNMIOutlastsATargetsFaultsAndItsOwnCrash(t *testing.T) {
	t.Parallel()
	r := startRouter(t, nil, notification(1, "eth0", leaf("mtu", "uint_val: 1500")), notification(2, "eth0", leaf("mtu", "uint_val: 9000")))
	s := harness.StartSluice(t, fmt.Sprintf("ingress: {in: {type: gnmi, targets: [%q], timeout: 2s, paths: [/interfaces]}}", r.addr)+archiveAll)
	thaw := sync.OnceFunc(r.frozen.Unlock)
	outlastFaults(t, s, faultyServer{
		addr: r.addr, start: r.start, kill: func() { r.server.Stop() }, frozen: "no answer within", garbled: "is not gRPC", thaw: thaw,
		freeze: func() {
			r.frozen.Lock()
			t.Cleanup(thaw)
		},
	}, "in/"+r.addr+"/interfaces/interface[name=eth0]/mtu")
}

func TestGNMIGivesEachLeafAndEachDelete(t *testing.T) {
	t.Parallel()
	ca := tlstest.New(t)
	own := ca.Issue("router")
	own.CA = ""
	secure, err := own.Server()
	if err != nil {
		t.Fatal(err)
	}
	r := startRouter(t, secure,
		notification(1, "eth1/1", leaf("up", "bool_val: true")+leaf("power", "decimal_val {digits: -205 precision: 2}")+leaf("torn", `json_val: "{"`)+
			leaf("state", `json_ietf_val: '{"oc:counters": {"in": 18446744073709551615}}'`)+leaf("vlans", "leaflist_val {element {int_val: 7} element {int_val: 8}}")),
		notification(1, "eth2", leaf("up", "bool_val: true")+leaf("mtu", "uint_val: 1500")),
		"sync_response: true",
		notification(2, "eth2", "delete {}"),
		notification(3, "eth1/1", `delete {elem {name: "up"}}`+leaf("up", "bool_val: false")))
	down := harness.Addr(t)
	config := fmt.Sprintf(`
ingress:
  in:
    type: gnmi
    targets: [%q, %q]
    timeout: 1m
    tls: {ca: %q}
    username: noc
    password: open-sesame
    paths: ["/interfaces/interface[name=eth1/1]", {path: "openconfig:/system", mode: on_change}]`, r.addr, down, ca.Issue("sluice").CA) + archiveAll
	s := harness.StartSluice(t, config)
	const one, two = "interfaces/interface[name=eth1/1]/", "interfaces/interface[name=eth2]/"
	wantValues(t, s, "[value,quality,tags.name]", map[string]string{
		one + "up": `[false,"good","eth1/1"]`, one + "power": `[-2.05,"good","eth1/1"]`, one + "torn": `[null,"bad","eth1/1"]`, one + "vlans": `[[7,8],"good","eth1/1"]`,
		one + "state/counters/in": `[18446744073709551615,"good","eth1/1"]`, two + "up": `[null,"stale","eth2"]`, two + "mtu": `[null,"stale","eth2"]`, "system": `[null,"bad"]`,
	})
	ups := readingsOn(s, "in/"+r.addr+"/"+one+"up")
	if len(ups) != 2 || ups[1].Get("time").Str != "2020-01-01T00:00:03Z" {
		t.Errorf("a leaf that was replaced gave %v", ups)
	}
	r.mu.Lock()
	asked := r.clients[0].Requests()[0].GetSubscribe().GetSubscription()
	r.mu.Unlock()
	if sample, change := asked[0], asked[1]; sample.Mode != pb.SubscriptionMode_SAMPLE || sample.SampleInterval != 10e9 || sample.Path.Elem[1].Key["name"] != "eth1/1" ||
		change.Mode != pb.SubscriptionMode_ON_CHANGE || change.Path.Origin != "openconfig" {
		t.Errorf("it asked for %v", asked)
	}

	if out := s.Run("browse", "in"); !strings.Contains(out, `- "/`+one+`power" # -2.05`) {
		t.Errorf("browse says:\n%s", out)
	}
	for change, want := range map[[2]string]string{
		{"", ""}: r.addr + " answers, with 7 values", {"open-sesame", "wrong"}: "check the username and password",
		{"tls: {ca:", "tls: {server_name: other.example, ca:"}: "certificate", {"tls:", "#"}: "would be sent in the clear",
	} {
		if out, errs, _ := harness.NewSluice(t, strings.Replace(config, change[0], change[1], 1)).Try("doctor", "--timeout", "1m"); !strings.Contains(out+errs, want) {
			t.Errorf("the doctor does not say %q:\n%s%s", want, out, errs)
		}
	}

	// While Sluice is down a leaf stays, another changes under a clock that was set back, and the rest go.
	s.Kill()
	r.play(notification(3, "eth1/1", leaf("up", "bool_val: false")), notification(0, "eth1/1", leaf("power", "double_val: 1.5")))
	s.Start()
	wantValues(t, s, "[value,quality]", map[string]string{one + "power": `[1.5,"good"]`, one + "vlans": `[null,"stale"]`})
	if got := readingsOn(s, "in/"+r.addr+"/"+one+"up"); len(got) != len(ups) {
		t.Errorf("a leaf that did not change gave %v", got)
	}
}

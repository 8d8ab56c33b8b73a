package mosquitto

import (
	"cmp"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"sluice/ingress/mosquittodb"
	"sluice/internal/broker"
	"sluice/internal/message"
)

// A bridge is a `connection`, converted.
type bridge struct {
	name     string
	localID  string // under which Mosquitto queued what was to go out
	settings fields
	in, out  []string // filters, as this site calls them
	noRetain bool
}

var notInName = regexp.MustCompile(`[^\w.-]+`)

func (c *source) readBridges(w *writer, db *mosquittodb.Database) (all []*bridge) {
	for _, s := range c.bridges {
		address := cmp.Or(s.take("addresses"), s.take("address"))
		if address == nil {
			s.head.report(stops, "not carried over: it has no address")
			continue
		}
		id := cmp.Or(s.text("remote_clientid"), s.text("clientid"))
		if id == "" {
			id = c.defaultClientID(s, db)
		}
		b := &bridge{
			name:    w.unique(fmt.Sprintf("bridge-%.40s", notInName.ReplaceAllString(s.head.value, "-"))),
			localID: cmp.Or(s.text("local_clientid"), "local."+id), noRetain: s.isNot("bridge_outgoing_retain"),
		}
		b.settings = c.connection(s, address, id)
		b.readTopics(s)
		all = append(all, b)
	}
	return all
}

// defaultClientID is HOST.NAME. The database knows the host better than this machine does.
func (c *source) defaultClientID(s *scope, db *mosquittodb.Database) string {
	suffix := "." + s.head.value
	var saved []string
	if db != nil {
		for _, session := range db.Sessions {
			if id, local := strings.CutPrefix(session.Name, "local."); local && strings.HasSuffix(id, suffix) {
				saved = append(saved, id)
			}
		}
	}
	if len(saved) == 1 {
		return saved[0]
	}
	s.head.report(notice, "its client id is made from this machine's name; if Mosquitto ran on another, correct client_id and state_topic")
	return c.host + suffix
}

func (c *source) connection(s *scope, address *option, id string) fields {
	addresses := strings.Fields(address.value)
	for i := range addresses {
		addresses[i] = withPort(addresses[i])
	}
	version := "3.1.1"
	switch strings.ToLower(s.text("bridge_protocol_version")) {
	case "mqttv50":
		version = "5"
	case "mqttv31":
		s.report("bridge_protocol_version", differs, "the bridge speaks 3.1.1, which a broker from before 2014 may refuse")
	}
	f := fields{}.text("type", "mqtt").list("address", addresses).flag("prefer_first", !s.is("round_robin") && len(addresses) > 1).
		text("version", version).text("client_id", id).
		text("username", cmp.Or(s.text("remote_username"), s.text("username")))
	if password := cmp.Or(s.take("remote_password"), s.take("password")); password != nil {
		f = f.text("password", password.value)
		password.report(notice, "copied as it is; better to write ${VARIABLE} or {file: PATH}")
	}
	f = f.seconds("keep_alive", min(max(s.number("keepalive_interval", 60), 5), 18*60*60)).
		flag("clean_session", s.is("cleansession")).flag("plain", s.isNot("try_private"))
	if s.is("cleansession") && s.take("local_cleansession") == nil {
		s.report("cleansession", differs, "what goes out while the other broker is away is no longer dropped, but waits on disk; to bound that, give its routes `expire`")
	}
	if !s.isNot("notifications") {
		f = append(f, stateSettings(s, id)...)
	}
	return append(f, c.bridgeTLS(s)...)
}

// withPort reads an address as Mosquitto does: the port follows the last colon.
func withPort(address string) string {
	host, port := address, "1883"
	if i := strings.LastIndexByte(address, ':'); i >= 0 && !strings.HasSuffix(address, "]") {
		host, port = address[:i], address[i+1:]
	}
	return net.JoinHostPort(strings.Trim(host, "[]"), port)
}

func stateSettings(s *scope, id string) fields {
	topic := cmp.Or(s.text("notification_topic"), "$SYS/broker/connection/"+id+"/state")
	if message.CheckTopic(topic) != nil || broker.IsSystem(topic) {
		s.head.report(stops, "its state is not published, as Sluice cannot use that topic; set state_topic")
		return nil
	}
	noRetain := s.isNot("bridge_outgoing_retain")
	if noRetain && !s.is("notifications_local_only") {
		s.report("bridge_outgoing_retain", differs, "the other broker is not told the bridge's state, which would be retained")
	}
	return fields{}.text("state_topic", topic).flag("state_local_only", s.is("notifications_local_only") || noRetain)
}

func (c *source) bridgeTLS(s *scope) fields {
	secure := fields{}.text("ca", c.pathOf(s, "bridge_cafile")).text("cert", c.pathOf(s, "bridge_certfile")).text("key", c.pathOf(s, "bridge_keyfile"))
	if s.is("bridge_insecure") {
		s.report("bridge_insecure", stops, "Sluice always checks the name; if the certificate has another, put that in tls.server_name")
	}
	folder := s.report("bridge_capath", stops, "the folder is not read; unless the system trusts the broker's authority, put that in tls.ca")
	psk := s.report("bridge_psk", stops, "Sluice has no TLS-PSK; the bridge needs a broker with a certificate")
	if len(secure) == 0 && !folder && !psk && !s.is("bridge_tls_use_os_certs") {
		return nil
	}
	if strings.EqualFold(s.text("bridge_tls_version"), "tlsv1.3") {
		secure = secure.text("min_version", "1.3")
	}
	return fields{}.raw("tls", secure.flow()).list("alpn", strings.Fields(s.text("bridge_alpn")))
}

// A topicLine is `topic PATTERN [DIRECTION [QOS [LOCAL-PREFIX [REMOTE-PREFIX]]]]`.
type topicLine struct{ pattern, direction, qos, local, remote string }

var topicWord = regexp.MustCompile(`"[^"]*"(\s|$)|\S+`)

func readTopic(o *option) (t topicLine, ok bool) {
	words := topicWord.FindAllString(o.value, -1)
	if i := slices.Index(words[1:], "#"); i >= 0 { // a remark, since no direction or prefix can be a #
		words = words[:i+1]
	}
	for i, word := range words {
		word = strings.TrimSpace(word)
		if len(word) >= 2 && word[0] == '"' && word[len(word)-1] == '"' {
			words[i] = word[1 : len(word)-1]
		}
	}
	words = append(words, "", "", "", "", "")
	t = topicLine{words[0], cmp.Or(strings.ToLower(words[1]), "out"), cmp.Or(words[2], "0"), words[3], words[4]}
	return t, message.CheckFilter(t.local+t.pattern) == nil && message.CheckFilter(t.remote+t.pattern) == nil && words[5] == "" &&
		!strings.ContainsAny(t.local+t.remote, "+#") && !strings.ContainsAny(t.local+t.pattern, "{}") &&
		slices.Contains([]string{"in", "out", "both"}, t.direction) && slices.Contains([]string{"0", "1", "2"}, t.qos)
}

func (b *bridge) readTopics(s *scope) {
	var subscribe, atMostOnce []string
	var prefixes fields
	for _, o := range s.options {
		if o.name != "topic" {
			continue
		}
		o.used = true
		t, ok := readTopic(o)
		if !ok {
			o.report(stops, "not carried over: it is not a filter with no braces, a direction, a QoS and prefixes; write its route by hand")
			continue
		}
		t.reportOn(o)
		if t.direction != "in" {
			b.out = append(b.out, t.local+t.pattern)
		}
		if t.direction != "out" {
			b.in, subscribe = append(b.in, t.local+t.pattern), append(subscribe, t.remote+t.pattern)
		}
		if t.direction != "out" && t.qos == "0" {
			atMostOnce = append(atMostOnce, t.remote+t.pattern)
		}
		if t.local != "" || t.remote != "" {
			entry := fields{}.text("match", t.pattern).text("direction", t.direction).text("local", t.local).text("remote", t.remote)
			prefixes = append(prefixes, "- "+entry.flow())
		}
	}
	b.settings = b.settings.list("subscribe", subscribe).list("at_most_once", atMostOnce)
	if !b.noRetain {
		b.settings = b.settings.list("resend_retained", b.out)
	}
	if len(prefixes) > 0 {
		b.settings = b.settings.block("prefixes", prefixes)
	}
}

func (t *topicLine) reportOn(o *option) {
	if t.qos == "2" {
		o.report(differs, "carried at QoS 1, so a broken connection can repeat a message")
	}
	if t.qos == "0" && t.direction != "in" {
		o.report(differs, "sent at QoS 1, so what is published while the other broker is away now reaches it later")
	}
	if local := t.local + t.pattern; broker.IsSystem(local) {
		o.report(stops, "Sluice's own $SYS topics do not go over a bridge, and none come in under $SYS here, but for the states of bridges that connect")
	}
}

// writeBridges writes the egresses and their routes. stored names the ingress of mosquitto.db, if there is one.
func writeBridges(w *writer, bridges []*bridge, listeners []string, stored string) {
	var egress, routes fields
	route := func(name string, from []string, match, when string, to fields) {
		r := fields{}.text("name", w.unique(name)).list("from", from).text("match", match).text("when", when).raw("to", "["+to.flow()+"]")
		routes = append(routes, "- "+r.flow())
	}
	// Mosquitto passes a message on once, however many lines match it.
	routeEach := func(name string, from, filters []string, to fields) {
		for i, filter := range filters {
			route(name, from, filter, unless(filter, filters[:i]), to)
		}
	}
	for _, b := range bridges {
		egress = egress.block(b.name, b.settings)
		to := fields{}.text("egress", b.name)
		if b.noRetain {
			to = to.raw("retain", "false")
		}
		if stored != "" && len(b.out) > 0 {
			route(b.name+"-queued", []string{stored}, "#", "client == "+strconv.Quote(b.localID), to)
		}
		sources := slices.Clone(listeners)
		for _, other := range bridges {
			if other != b && len(other.in) > 0 {
				sources = append(sources, other.name)
			}
		}
		if len(sources) > 0 {
			routeEach(b.name+"-out", sources, b.out, to)
		}
		routeEach(b.name+"-in", []string{b.name}, b.in, fields{}.text("egress", "subscribers"))
	}
	w.section("egress", egress)
	w.section("routes", routes)
}

// unless returns a condition that leaves out of a filter what the earlier ones match, or "".
func unless(filter string, earlier []string) string {
	var patterns []string
	for _, other := range earlier {
		if overlap(filter, other) {
			patterns = append(patterns, filterPattern(other))
		}
	}
	if len(patterns) == 0 {
		return ""
	}
	return "not (topic matches " + strconv.Quote("(?s)^("+strings.Join(patterns, "|")+")$") + ")"
}

// overlap reports whether some topic matches both filters.
func overlap(a, b string) bool {
	if strings.HasPrefix(a, "$") != strings.HasPrefix(b, "$") {
		return false
	}
	x, y := strings.Split(a, "/"), strings.Split(b, "/")
	for ; len(x) > 0 && len(y) > 0 && x[0] != "#" && y[0] != "#"; x, y = x[1:], y[1:] {
		if x[0] != y[0] && x[0] != "+" && y[0] != "+" {
			return false
		}
	}
	return len(x)+len(y) == 0 || len(x) > 0 && x[0] == "#" || len(y) > 0 && y[0] == "#"
}

// filterPattern returns a regular expression for the topics that a filter matches.
func filterPattern(filter string) string {
	return strings.NewReplacer(`\+`, `[^/]*`, "/#", "(/.*)?", "#", ".*").Replace(regexp.QuoteMeta(filter))
}

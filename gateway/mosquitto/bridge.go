package mosquitto

import (
	"cmp"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"

	"sluice/internal/message"
)

// A flow is one direction of a bridge's topic line, as a route has it.
type flow struct {
	bridge, match, topic string
	in                   bool
}

var notInName = regexp.MustCompile(`[^\w.-]+`)

func (c *source) writeBridges(w *writer, sources []string) {
	var egress, routes fields
	var flows []flow
	for _, b := range c.bridges {
		address := cmp.Or(b.take("addresses"), b.take("address"))
		if address == nil {
			b.head.note = "not carried over: it has no address"
			continue
		}
		name := w.unique(fmt.Sprintf("bridge-%.40s", notInName.ReplaceAllString(b.head.value, "-")))
		var filters []string
		for _, o := range b.options {
			if o.name == "topic" {
				o.used = true
				more, filter := topicFlows(name, o)
				if flows = append(flows, more...); filter != "" {
					filters = append(filters, filter)
				}
			}
		}
		settings := c.bridge(b, address)
		if len(filters) > 0 {
			settings, sources = settings.raw("subscribe", list(filters)), append(sources, name)
		}
		egress = egress.raw(name, settings.flow())
	}
	for _, f := range flows {
		from, to, way := slices.DeleteFunc(slices.Clone(sources), func(s string) bool { return s == f.bridge }), f.bridge, "-out"
		if f.in {
			from, to, way = []string{f.bridge}, "subscribers", "-in"
		}
		if len(from) > 0 {
			route := fields{}.text("name", w.unique(f.bridge+way)).raw("from", list(from)).text("match", f.match).
				raw("to", "["+fields{}.text("egress", to).text("topic", f.topic).flow()+"]")
			routes = append(routes, "- "+route.flow())
		}
	}
	w.section("egress", egress)
	w.section("routes", routes)
}

func (c *source) bridge(b *scope, address *option) fields {
	addresses := strings.Fields(address.value)
	if len(addresses) > 1 {
		address.note = "only the first is carried over: a bridge has one address"
	}
	if _, _, err := net.SplitHostPort(addresses[0]); err != nil {
		addresses[0] = net.JoinHostPort(strings.Trim(addresses[0], "[]"), "1883")
	}
	version := "3.1.1"
	switch strings.ToLower(b.text("bridge_protocol_version")) {
	case "mqttv50":
		version = "5"
	case "mqttv31":
		b.note("bridge_protocol_version", "not carried over: the bridge speaks 3.1.1 instead")
	}
	f := fields{}.text("type", "mqtt").text("address", addresses[0]).text("version", version).
		text("client_id", cmp.Or(b.text("remote_clientid"), b.text("clientid"))).
		text("username", cmp.Or(b.text("remote_username"), b.text("username"))).
		seconds("keep_alive", b.number("keepalive_interval", 1, 18*60*60))
	if password := cmp.Or(b.take("remote_password"), b.take("password")); password != nil {
		f, password.note = f.text("password", password.value), "copied as it is; better to write ${VARIABLE} or {file: PATH}"
	}
	if b.take("try_private") != nil && !b.is("try_private") {
		f = f.raw("plain", "true")
	}
	secure := fields{}.text("ca", c.pathOf(b, "bridge_cafile")).text("cert", c.pathOf(b, "bridge_certfile")).text("key", c.pathOf(b, "bridge_keyfile"))
	if strings.EqualFold(b.text("bridge_tls_version"), "tlsv1.3") {
		secure = secure.text("min_version", "1.3")
	}
	if b.is("bridge_insecure") {
		b.note("bridge_insecure", "not carried over: Sluice always checks the name; set tls.server_name to the certificate's")
	}
	folder := b.note("bridge_capath", "not carried over: with no tls.ca, the system's authorities are trusted")
	psk := b.note("bridge_psk", "not carried over: the bridge uses TLS with certificates")
	if len(secure) > 0 || folder || psk || b.is("bridge_tls_use_os_certs") {
		f = f.raw("tls", secure.flow())
	}
	return f
}

// topicFlows reads `topic PATTERN [DIRECTION [QOS [LOCAL-PREFIX [REMOTE-PREFIX]]]]`,
// and gives the filter to subscribe to, if any.
func topicFlows(bridge string, o *option) (flows []flow, subscribe string) {
	words := append(strings.Fields(strings.ReplaceAll(o.value, `""`, "\x00")), "", "", "", "", "")
	for i := range words {
		words[i] = strings.ReplaceAll(words[i], "\x00", "")
	}
	pattern, direction, local, remote := words[0], cmp.Or(strings.ToLower(words[1]), "out"), words[3], words[4]
	if message.CheckFilter(local+pattern) != nil || message.CheckFilter(remote+pattern) != nil || words[5] != "" ||
		strings.ContainsAny(local+remote, "+#") || strings.ContainsAny(o.value, "{}") || !slices.Contains([]string{"in", "out", "both"}, direction) {
		o.note = "not carried over: it is not a filter, a direction and prefixes with no spaces or braces; write its route by hand"
		return nil, ""
	}
	if words[2] == "2" {
		o.note = "carried at QoS 1, so a broken connection can repeat a message"
	}
	if strings.HasPrefix(local+pattern, "$SYS") && direction != "in" {
		o.note = "Sluice's own $SYS topics are not sent over a bridge"
	}
	between := func(from, to string, in bool) flow {
		if from == to {
			return flow{bridge, from + pattern, "", in}
		}
		levels := strings.Split(pattern, "/")
		for i, level := range levels {
			levels[i] = cmp.Or(map[string]string{"+": fmt.Sprintf("{level%d}", i+1), "#": "{rest...}"}[level], level)
		}
		named := strings.Join(levels, "/")
		return flow{bridge, from + named, to + strings.Replace(named, "...}", "}", 1), in}
	}
	if direction != "in" {
		flows = append(flows, between(local, remote, false))
	}
	if direction != "out" {
		flows, subscribe = append(flows, between(remote, local, true)), remote+pattern
	}
	return flows, subscribe
}

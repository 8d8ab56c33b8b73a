package mosquitto

import (
	"cmp"
	"fmt"
	"math"
	"net"
	"strconv"
	"strings"

	"sluice/internal/message"
	"sluice/internal/wire/mqtt"
)

// connectSeconds is how long Mosquitto waits for a CONNECT.
const connectSeconds = 90

// writeListeners returns the lines under `ingress`, and the names of those that listen.
func (c *source) writeListeners(w *writer) (ingress fields, names []string) {
	unknown := c.reportUnknown()
	for _, l := range c.allListeners() {
		protocol := strings.ToLower(cmp.Or(l.text("protocol"), "mqtt"))
		if protocol != "mqtt" && protocol != "websockets" {
			l.report("protocol", shutsOut, "its listener is left out, as Sluice knows only mqtt and websockets here; for status over HTTP, see `admin`")
			continue
		}
		name, settings, unsafe := c.listener(l, protocol == "websockets")
		name, unsafe = w.unique(name), cmp.Or(unsafe, unknown)
		lines := fields{}.block(name, settings)
		if unsafe != "" {
			l.head.report(shutsOut, "written as a comment: "+unsafe)
			lines = lines.commented()
		} else {
			names = append(names, name)
		}
		ingress = append(ingress, lines...)
	}
	return ingress, names
}

// reportUnknown returns why no listener may open, if there is a line that is not understood.
// Such a line could be a protection, and one for every listener wherever it stands.
func (c *source) reportUnknown() (unsafe string) {
	for _, o := range c.all {
		if !isKnown(o.name) {
			o.used, unsafe = true, "a line that is not understood may be what protects it"
			o.report(shutsOut, "this is no option of Mosquitto 1.6 to 2.1; correct or remove the line, and import again")
		}
	}
	return unsafe
}

// allListeners adds the default listener where Mosquitto would have one.
func (c *source) allListeners() []*scope {
	port, host := c.first.take("port"), c.first.take("bind_address")
	if port == nil && host == nil && len(c.listeners) > 0 {
		for _, o := range c.first.options {
			if o.name != "max_connections" || o.value != "-1" {
				o.used = true
				o.report(differs, "it comes before any listener, so it applies to none; if Mosquitto opened port 1883 for it, add `listener 1883` above it")
			}
		}
		return c.listeners
	}
	address := cmp.Or(c.first.text("port"), "1883") + " " + c.first.text("bind_address")
	c.first.head = cmp.Or(port, host)
	if c.first.head == nil {
		c.first.head, address = &option{place: "by default", name: "listener", used: true}, "1883 127.0.0.1"
		c.first.head.report(notice, "only this machine can connect, as with Mosquitto 2. Mosquitto 1 let in others too; for that, add `listener 1883`")
		c.all = append(c.all, c.first.head)
		if security := c.security(&c.first); security.take("allow_anonymous") == nil {
			security.options = append(security.options, &option{name: "allow_anonymous", value: "true"})
		}
	}
	c.first.head.value = address
	return append([]*scope{&c.first}, c.listeners...)
}

func (c *source) security(l *scope) *scope {
	if c.global.is("per_listener_settings") {
		return l
	}
	return &c.global
}

// A login is how a listener knows its clients.
type login struct {
	certified, byCertificate, anonymous bool
	passwords, acl                      string
}

func (c *source) login(l *scope) login {
	security := c.security(l)
	in := login{
		certified: l.is("require_certificate"), anonymous: security.is("allow_anonymous"),
		passwords: c.pathOf(security, "password_file"), acl: c.pathOf(security, "acl_file"),
	}
	if l.take("listener_allow_anonymous") != nil {
		in.anonymous = l.is("listener_allow_anonymous")
	}
	if in.certified && l.is("use_identity_as_username") {
		in.byCertificate, in.anonymous, in.passwords = true, false, ""
	} else if in.certified && in.passwords == "" && in.acl != "" {
		l.report("require_certificate", differs, "a client that gives no user name has its certificate's common name as one")
	}
	return in
}

// listener converts one. unsafe says why it must not listen as it is.
func (c *source) listener(l *scope, websockets bool) (name string, f fields, unsafe string) {
	words := append(strings.Fields(l.head.value), "", "")
	port, _ := strconv.ParseUint(words[0], 10, 16) // checked by unsafe
	listen := net.JoinHostPort(strings.Trim(words[1], "[]"), fmt.Sprint(port))
	in := c.login(l)
	secure := c.listenerTLS(l, in)
	common := fields{}.text("listen", listen).nested("tls", secure).
		nested("auth", fields{}.text("passwords", in.passwords).flag("certificates", in.byCertificate).text("acl", in.acl)).
		flag("anonymous", in.anonymous)
	if websockets {
		name, f = fmt.Sprint("web-", port), append(f.text("type", "http"), common...)
		f = f.list("origins", origins(l)).flag("mqtt_only", true).block("mqtt", c.protocol(l, in))
	} else {
		name, f = fmt.Sprint("mqtt-", port), append(append(f.text("type", "mqtt"), common...), c.protocol(l, in)...)
	}
	return name, f, c.unsafe(l, in, words)
}

// origins returns the pages that may connect, which are all unless some are named.
func origins(l *scope) (all []string) {
	for _, o := range l.options {
		if o.name == "websockets_origin" {
			o.used, all = true, append(all, o.value)
		}
	}
	if len(all) == 0 {
		l.report("protocol", notice, "any web page may connect, as before; to allow only some, list them under `origins`")
		return []string{"*"}
	}
	return all
}

func (c *source) listenerTLS(l *scope, in login) fields {
	secure := fields{}.text("cert", c.pathOf(l, "certfile")).text("key", c.pathOf(l, "keyfile"))
	if len(secure) == 0 {
		return nil
	}
	if in.certified {
		secure = secure.text("ca", c.pathOf(l, "cafile")).text("crl", c.pathOf(l, "crlfile"))
	} else {
		l.report("cafile", differs, "Sluice sends only what is in the certfile; add any intermediate certificates to that")
	}
	switch strings.ToLower(l.text("tls_version")) {
	case "tlsv1.3":
		secure = secure.text("min_version", "1.3")
	case "", "tlsv1.2":
	default:
		l.report("tls_version", shutsOut, "a device that has neither TLS 1.2 nor 1.3 is refused")
	}
	return secure
}

// protocol writes out each of Mosquitto's ways where Sluice's default is stricter.
func (c *source) protocol(l *scope, in login) fields {
	g, security := &c.global, c.security(l)
	packet := cmp.Or(g.number("max_packet_size", 0), mqtt.MaxPacket)
	payload := g.number("message_size_limit", 0)
	f := fields{}.number("max_packet", min(max(packet, 128), mqtt.MaxPacket)).number("max_payload", payload).
		number("max_connections", l.number("max_connections", 0)).
		seconds("connect_timeout", connectSeconds).
		seconds("max_keep_alive", min(g.number("max_keepalive", 0), math.MaxUint16))
	if qos := min(l.number("max_qos", 2), l.number("maximum_qos", 2)); qos < 2 {
		f = f.raw("max_qos", strconv.Itoa(qos))
	}
	userAsID := l.is("use_username_as_clientid")
	trusts := in.anonymous && in.passwords == "" && (in.acl != "" || userAsID)
	if trusts {
		security.report("acl_file", notice, "with no password_file, any client can claim any user's rights, as before; see trust_user_names")
	}
	l.report("mount_point", notice, "it is taken off what clients are sent, as Mosquitto does but for versions 2.0.0 to 2.0.11")
	return f.text("mount_point", l.text("mount_point")).
		flag("refuse_retained", g.isNot("retain_available")).
		flag("drop_refused", in.acl != "" || payload > 0).
		flag("lenient_acl", in.acl != "").
		flag("trust_user_names", trusts).
		flag("shared_client_ids", in.passwords != "" || in.certified || trusts).
		flag("user_as_client_id", userAsID).
		flag("require_client_id", security.isNot("allow_zero_length_clientid")).
		text("client_id_prefix", g.text("clientid_prefixes"))
}

// unsafe says why a listener must not listen as it was converted. words are its port and its address.
func (c *source) unsafe(l *scope, in login, words []string) string {
	security := c.security(l)
	has := func(s *scope, name string) bool { return s.take(name) != nil }
	port, err := strconv.ParseUint(words[0], 10, 16)
	encrypted := has(l, "certfile") && has(l, "keyfile")
	switch {
	case err != nil || port == 0:
		return "Sluice listens on TCP ports, and this names none"
	case words[2] != "" && !strings.HasPrefix(words[2], "#") || strings.HasPrefix(words[1], "#"):
		return "it is not just a port and an address"
	case has(security, "plugin") || has(security, "auth_plugin") || has(&c.global, "global_plugin") || has(l, "plugin_use"):
		return "a plugin decides who may do what; give it `auth` instead"
	case has(l, "psk_hint"):
		return "Sluice has no TLS-PSK; give it certificates"
	case has(l, "bind_interface"):
		return "it is bound to an interface; put that one's address in `listen`"
	case has(l, "enable_proxy_protocol"):
		return "it stands behind a proxy; name that under `proxy_from`"
	case has(l, "tls_engine") || strings.EqualFold(l.text("tls_keyform"), "engine"):
		return "its key is in an OpenSSL engine; give it a key in a file"
	case has(l, "mount_point") && message.CheckTopic(l.text("mount_point")) != nil:
		return "its mount_point cannot begin a topic"
	case in.certified && !in.byCertificate && l.is("use_subject_as_username"):
		return "its users are whole subjects, and Sluice's are common names; rewrite the ACL, and set auth.certificates"
	case !encrypted && (has(l, "certfile") || has(l, "keyfile")) || in.certified && (!encrypted || !has(l, "cafile")):
		return "its TLS needs a cert and a key and, for client certificates, one ca file"
	case !in.anonymous && !in.byCertificate && in.passwords == "":
		return "Mosquitto 2 lets nobody in by it, though Mosquitto 1 let in everyone; give it `auth`, or anonymous: true"
	}
	if in.certified {
		l.report("capath", shutsOut, "only the authorities in the cafile are trusted; add those in this folder to it")
	}
	return ""
}

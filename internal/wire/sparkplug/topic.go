// Package sparkplug reads and writes the topics and payloads of Sparkplug B 3.0.
//
// It guarantees that a value gets a name only from its own message or from the Table that it is
// read with, and that time and memory are linear in the payload. It keeps no state: which Table
// is still true is for its caller to know.
package sparkplug

import (
	"strings"

	"sluice/internal/message"
)

const (
	namespace    = "spBv1.0/"
	certificates = "$sparkplug/"
)

// A Verb is the kind of a message, for a node and a device alike.
type Verb string

// The verbs.
const (
	Birth   Verb = "BIRTH"
	Data    Verb = "DATA"
	Death   Verb = "DEATH"
	Command Verb = "CMD"
)

// A Topic is spBv1.0/GROUP/NVERB/NODE or spBv1.0/GROUP/DVERB/NODE/DEVICE, perhaps a tenant's.
type Topic struct {
	Tenant, Group, Node string
	Device              string // empty for the node itself
	Verb                Verb
}

// own takes a tenant's prefix off a topic.
func own(topic string) (tenant, rest string) {
	tenant = message.Tenant(topic)
	if tenant != "" {
		topic, _ = message.Unmount(tenant, topic)
	}
	return tenant, topic
}

// ParseTopic allocates nothing, and its result points into topic.
func ParseTopic(topic string) (t Topic, ok bool) {
	t.Tenant, topic = own(topic)
	rest, ok := strings.CutPrefix(topic, namespace)
	if !ok {
		return t, false
	}
	t.Group, rest, _ = strings.Cut(rest, "/")
	kind, rest, _ := strings.Cut(rest, "/")
	node, device, hasDevice := strings.Cut(rest, "/")
	if t.Group == "" || kind == "" || node == "" || hasDevice && (device == "" || strings.Contains(device, "/")) {
		return t, false
	}
	t.Node, t.Device, t.Verb = node, device, Verb(kind[1:])
	known := t.Verb == Birth || t.Verb == Data || t.Verb == Death || t.Verb == Command
	return t, known && kind[0] == t.letter()
}

// IsState reports whether a topic is one on which a host application says whether it is online.
func IsState(topic string) bool {
	_, topic = own(topic)
	return strings.HasPrefix(topic, namespace+"STATE/")
}

// IsCertificate reports whether a topic is one under which a server keeps a birth.
func IsCertificate(topic string) bool {
	if !strings.HasPrefix(topic, certificates) {
		return false
	}
	_, topic = own(topic)
	return strings.HasPrefix(topic, certificates+"certificates/")
}

func (t Topic) letter() byte {
	if t.Device == "" {
		return 'N'
	}
	return 'D'
}

// Source is GROUP/NODE, or GROUP/NODE/DEVICE.
func (t Topic) Source() string { return t.Group + "/" + t.path() }

func (t Topic) path() string {
	if t.Device == "" {
		return t.Node
	}
	return t.Node + "/" + t.Device
}

func (t Topic) String() string { return t.under("") }

// Certificate returns the topic under which the last birth of this node or device is retained.
func (t Topic) Certificate() string {
	t.Verb = Birth
	return t.under(certificates + "certificates/")
}

func (t Topic) under(prefix string) string {
	topic := prefix + namespace + t.Group + "/" + string(t.letter()) + string(t.Verb) + "/" + t.path()
	if t.Tenant == "" {
		return topic
	}
	return string(message.AppendMounted(nil, t.Tenant, topic))
}

package message

import "strings"

// A tenant's topics lie under tenants/NAME/. A first level that begins with $ stays
// first, since it says what kind of topic this is: $queue/tenants/NAME/jobs.
const (
	TenantsLevel = "tenants"
	mountPrefix  = TenantsLevel + "/"
)

// AppendMounted appends what the site calls a tenant's topic or filter.
func AppendMounted(b []byte, tenant, topic string) []byte {
	if !hidden(topic) {
		return append(append(append(append(b, mountPrefix...), tenant...), '/'), topic...)
	}
	kind, _, _ := strings.Cut(topic, "/")
	b = append(append(append(append(b, kind...), '/'), mountPrefix...), tenant...)
	return append(b, topic[len(kind):]...)
}

// Tenant returns whose space a topic lies in, or "" if nobody's.
func Tenant(topic string) string {
	_, tenant, _ := cutMount(topic)
	return tenant
}

// Unmount is the inverse of AppendMounted. It is not ok for a topic that is not
// one of this tenant's.
func Unmount(tenant, topic string) (own string, ok bool) {
	switch kind, owner, rest := cutMount(topic); {
	case owner != tenant:
		return "", false
	case kind != "":
		return kind + rest, true
	case len(rest) < 2 || hidden(rest[1:]):
		return "", false
	default:
		return rest[1:], true
	}
}

// cutMount leaves rest its leading slash.
func cutMount(topic string) (kind, tenant, rest string) {
	if hidden(topic) {
		kind, topic, _ = strings.Cut(topic, "/")
	}
	topic, mounted := strings.CutPrefix(topic, mountPrefix)
	if !mounted {
		return "", "", ""
	}
	tenant, _, _ = strings.Cut(topic, "/")
	return kind, tenant, topic[len(tenant):]
}

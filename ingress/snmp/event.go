package snmp

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"math"
	"net/netip"
	"slices"

	"sluice/ingress"
	"sluice/internal/mib"
	wire "sluice/internal/wire/snmp"
)

var (
	trapOID       = wire.OID{1, 3, 6, 1, 6, 3, 1, 1, 4, 1, 0}
	standardTraps = wire.OID{1, 3, 6, 1, 6, 3, 1, 1, 5}
)

// enterpriseSpecific is the generic number of a version 1 trap that is not one of the six standard ones.
const enterpriseSpecific = 6

// An event is the payload that a notification becomes.
type event struct {
	Source    string     `json:"source"`
	Agent     string     `json:"agent,omitempty"`
	Version   string     `json:"version"`
	User      string     `json:"user,omitempty"`
	Context   string     `json:"context,omitempty"`
	Inform    bool       `json:"inform"`
	OID       string     `json:"oid"`
	Name      string     `json:"name,omitempty"`
	Uptime    any        `json:"uptime,omitempty"`
	Variables []variable `json:"variables"`
	Original  []byte     `json:"original_base64,omitempty"`

	sender ingress.Credentials
}

type variable struct {
	OID      string         `json:"oid,omitempty"`
	Name     string         `json:"name,omitempty"`
	Instance string         `json:"instance,omitempty"`
	Index    map[string]any `json:"index,omitempty"`
	Type     string         `json:"type,omitempty"`
	Value    any            `json:"value,omitempty"`
	Text     string         `json:"text,omitempty"`
	Unit     string         `json:"unit,omitempty"`
	Hex      string         `json:"hex,omitempty"`
	Error    string         `json:"error,omitempty"`
}

func (e *event) topic() string { return "snmp/" + e.Source + "/" + cmp.Or(e.Name, e.OID, "unknown") }

func newEvent(m *wire.Message, from netip.Addr, mibs *mib.Tree) *event {
	e := &event{Source: from.String(), Version: m.Version.String(), Context: m.Context, Inform: m.Type == wire.Inform, Variables: []variable{}}
	varbinds := m.Varbinds
	if m.Type == wire.TrapV1 {
		varbinds = e.translateV1(m, mibs)
	}
	for _, v := range varbinds {
		value, _ := v.Value()
		oid, isOID := value.(wire.OID)
		_, isTicks := value.(uint64)
		_, isInteger := value.(int64)
		switch {
		case slices.Equal(v.OID, wire.SysUpTime) && e.Uptime == nil && (isTicks || isInteger):
			e.Uptime = value
		case slices.Equal(v.OID, trapOID) && e.OID == "" && isOID:
			e.OID, e.Name = oid.String(), trapName(mibs, oid)
		default:
			e.Variables = append(e.Variables, newVariable(v, mibs))
		}
	}
	return e
}

// translateV1 reads the header of a version 1 trap, and returns its variables. As in RFC 3584, the
// uptime becomes one of them, and so does any other field that the event has no place for.
func (e *event) translateV1(m *wire.Message, mibs *mib.Tree) []wire.Varbind {
	m.Uptime.OID, m.Agent.OID = wire.SysUpTime, wire.OID{1, 3, 6, 1, 6, 3, 18, 1, 3, 0} // snmpTrapAddress
	varbinds := append([]wire.Varbind{m.Uptime}, m.Varbinds...)
	value, _ := m.Agent.Value()
	if agent, ok := value.(netip.Addr); ok {
		e.Agent = agent.String()
	} else {
		varbinds = append(varbinds, m.Agent)
	}
	switch specific := uint32(m.Specific); {
	case m.Generic >= 0 && m.Generic < enterpriseSpecific:
		oid := standardTraps.Child(uint32(m.Generic) + 1)
		e.OID, e.Name = oid.String(), trapName(mibs, oid)
	case m.Generic == enterpriseSpecific && m.Enterprise != nil && m.Specific >= math.MinInt32 && m.Specific <= math.MaxUint32:
		// An agent drops the last number but one of a notification's OID only if that is zero.
		oid := m.Enterprise.Child(0, specific)
		e.OID, e.Name = oid.String(), cmp.Or(trapName(mibs, oid), trapName(mibs, m.Enterprise.Child(specific)))
	default:
		e.Variables = append(e.Variables, variable{
			Error: fmt.Sprintf("enterprise %q, generic trap %d and specific trap %d make no OID", m.Enterprise, m.Generic, m.Specific),
		})
	}
	return varbinds
}

func trapName(mibs *mib.Tree, oid wire.OID) string {
	if o := mibs.Object(oid); o != nil && o.Kind == mib.Notification {
		return o.Name
	}
	return ""
}

func newVariable(from wire.Varbind, mibs *mib.Tree) variable {
	v := variable{OID: from.OID.String()}
	if from.OID != nil {
		v.Type = from.Type.String()
	}
	object, instance := mibs.Variable(from.OID)
	if object != nil {
		v.Name, v.Instance, v.Unit = object.Name, instance.String(), object.Units
		v.Index = map[string]any{}
		for _, part := range object.AppendIndex(nil, instance) {
			v.Index[part.Name] = part.Value
		}
	}
	shown, err := mibs.Show(object, from)
	v.Value, v.Text = shown.Value, shown.Text
	if !shown.Exact {
		v.Hex = hex.EncodeToString(from.Data)
	}
	if err := cmp.Or(err, shown.Mismatch); err != nil {
		v.Error = err.Error()
	}
	switch value := v.Value.(type) {
	case float32:
		v.Value = finite(value)
	case float64:
		v.Value = finite(value)
	}
	return v
}

// finite gives as text what JSON has no number for. A float32 stays one, since
// widened, 21.3 would be written 21.299999237060547.
func finite[F float32 | float64](f F) any {
	if math.IsNaN(float64(f)) || math.IsInf(float64(f), 0) {
		return fmt.Sprint(f)
	}
	return f
}

// Package snmptest is an agent of version 2c whose variables and faults its user decides.
package snmptest

import (
	"net"
	"slices"

	"sluice/internal/wire/snmp"
)

// Serve answers each request on a socket with what answer returns, until the socket is closed. For
// nil it sends nothing.
func Serve(socket net.PacketConn, answer func(request *snmp.Message) []byte) {
	packet := make([]byte, 2048)
	for {
		size, from, err := socket.ReadFrom(packet)
		if err != nil {
			return
		}
		request, err := snmp.Decode(packet[:size])
		if err != nil {
			continue
		}
		if reply := answer(request); reply != nil {
			_, _ = socket.WriteTo(reply, from) // the asker tries again
		}
	}
}

// Respond returns the response to a Get or a GetBulk from variables that are in order.
func Respond(request *snmp.Message, variables []snmp.Varbind) *snmp.Message {
	response := &snmp.Message{Version: request.Version, Community: request.Community, PDU: snmp.PDU{Type: snmp.Response, RequestID: request.RequestID}}
	for _, asked := range request.Varbinds {
		i, found := slices.BinarySearchFunc(variables, asked.OID, func(v snmp.Varbind, oid snmp.OID) int { return slices.Compare(v.OID, oid) })
		switch {
		case request.Type == snmp.Get && found:
			response.Varbinds = append(response.Varbinds, variables[i])
			continue
		case request.Type == snmp.Get:
			response.Varbinds = append(response.Varbinds, snmp.Varbind{OID: asked.OID, Type: snmp.NoSuchObject})
			continue
		case found:
			i++
		}
		end := min(i+int(request.ErrorIndex), len(variables))
		response.Varbinds = append(response.Varbinds, variables[i:end]...)
		if i == end {
			response.Varbinds = append(response.Varbinds, snmp.Varbind{OID: asked.OID, Type: snmp.EndOfMibView})
		}
	}
	return response
}

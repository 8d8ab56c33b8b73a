package harness

import (
	_ "embed"
	"os/exec"
)

//go:embed modbus_server.py
var modbusServer string

//go:embed opcua_server.py
var opcuaServer string

// A PLC is a server of Modbus or OPC UA, written with others' libraries. Its script says what it offers.
type PLC struct {
	*Process
	Addr string

	t       T
	command []string
}

// StartModbus starts pymodbus.
func StartModbus(t T) *PLC {
	t.Helper()
	return startPLC(t, "pymodbus.server", modbusServer)
}

// StartOPCUA starts asyncua. The arguments are those of opcua_server.py, after the port.
func StartOPCUA(t T, args ...string) *PLC {
	t.Helper()
	return startPLC(t, "asyncua", opcuaServer, args...)
}

func startPLC(t T, module, script string, args ...string) *PLC {
	t.Helper()
	p := &PLC{Addr: Addr(t), t: t}
	p.command = append([]string{Python(t, module), "-u", "-c", script, Port(p.Addr)}, args...)
	p.Start()
	return p
}

// Start runs the server again after it has ended, with its first values and an empty log.
func (p *PLC) Start() {
	p.t.Helper()
	p.Process = Start(p.t, exec.Command(p.command[0], p.command[1:]...))
	p.await(func() bool { return listening(p.Addr) })
}

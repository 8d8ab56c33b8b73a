package modbus

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"sluice/ingress/source/writes"
	"sluice/internal/config"
)

func parsePoints(points string) (*Config, error) {
	c := new(Config)
	_, err := config.Parse("", []byte("address: plc.example\npoints: {"+points+"}"), c)
	return c, err
}

func deviceOf(t *testing.T, points string) *device {
	t.Helper()
	c, err := parsePoints(points)
	if err != nil {
		t.Fatal(err)
	}
	return newDevice(c)
}

func TestValuesGoBothWaysInEveryOrder(t *testing.T) {
	for _, c := range []struct {
		point, value string
		registers    []uint16
	}{
		{"type: uint32", "16909060", []uint16{0x0102, 0x0304}},
		{"type: uint32, byte_order: little", "16909060", []uint16{0x0201, 0x0403}},
		{"type: uint32, word_order: little", "16909060", []uint16{0x0304, 0x0102}},
		{"type: uint32, byte_order: little, word_order: little", "16909060", []uint16{0x0403, 0x0201}},
		{"type: uint64", "18446744073709551614", []uint16{0xffff, 0xffff, 0xffff, 0xfffe}},
		{"type: int64, word_order: little", "-9223372036854775807", []uint16{1, 0, 0, 0x8000}},
		{"type: int16", "-32768", []uint16{0x8000}},
		{"scale: 0.1", "0.3", []uint16{3}},
		{"scale: 0.1, offset: -273.1", "0", []uint16{2731}},
		{"type: float32, scale: 10", "1", []uint16{0x3dcc, 0xcccd}},
		{"type: float64", "-2", []uint16{0xc000, 0, 0, 0}},
		{"type: string, length: 3, byte_order: little, word_order: little", "abc", []uint16{0x6261, 0x0063}},
	} {
		p := deviceOf(t, "p: {holding: 0, "+c.point+"}").points["p"]
		if got, err := p.decode(c.registers); err != nil || fmt.Sprint(got) != c.value {
			t.Errorf("%s reads as %v, %v; want %s", c.point, got, err, c.value)
		}
		value, _ := writes.ParseValue([]byte(c.value))
		if got, err := p.encode(value); err != nil || !slices.Equal(got, c.registers) {
			t.Errorf("%s is written as %x, %v; want %x", c.point, got, err, c.registers)
		}
	}
}

func TestAValueThatDoesNotFitIsRefused(t *testing.T) {
	for point, values := range map[string][]string{
		"type: int16": {"32768", "-32769", "1.5", "true", "[1]", "1e300"}, "type: uint16": {"-1", "65536", "NaN"}, "scale: 0.1": {"0.25"},
		"type: uint64": {"18446744073709551616"}, "type: float32": {"1e39"}, "type: string, length: 2": {"abc"}, "type: bool": {"2"},
	} {
		for _, text := range values {
			value, _ := writes.ParseValue([]byte(text))
			if got, err := deviceOf(t, "p: {holding: 0, "+point+"}").points["p"].encode(value); err == nil {
				t.Errorf("%s takes %s as %x", point, text, got)
			}
		}
	}
}

func TestFaultyPointsAreNamed(t *testing.T) {
	for point, want := range map[string]string{
		"type: int16": "exactly one", "holding: 400001": "holding: 0", "holding: 65535, type: int32": "65534", "coil: 0, type: int16": "is a bool",
		"input: 0, writable: true": "only a coil or a holding", "holding: 0, bit: 1, writable: true": "other 15", "holding: 0, bit: 16": "0 to 15",
		"holding: 0, type: string": "needs its length", "holding: 0, scale: 0": "cannot be 0", "holding: 0, type: flaot32": "float32",
	} {
		if _, err := parsePoints("p: {" + point + "}"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", point, err, want)
		}
	}
}

func TestNeighboursAreReadTogether(t *testing.T) {
	d := deviceOf(t, "a: {holding: 0, type: int32}, b: {holding: 1}, c: {holding: 2, type: int32}, d: {holding: 5}, e: {input: 6}")
	for limits, want := range map[[2]int]string{{125, 0}: "e abc d ", {125, 1}: "e abcd ", {3, 1}: "e ab c d "} {
		got := ""
		for _, block := range group(slices.Concat(d.units[0].blocks...), limits[0], limits[1]) {
			for _, p := range block {
				got += p.name
			}
			got += " "
		}
		if got != want {
			t.Errorf("with %v the requests are %q, want %q", limits, got, want)
		}
	}
}

// This server cuts short each reply that has register 1, and hangs up after every reply.
func TestAShortReplyCostsOnlyItsPoint(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			request := make([]byte, 12)
			_, _ = io.ReadFull(conn, request)
			reply := append(slices.Clone(request[:8]), 2*request[11])
			for address := request[9]; address < request[9]+request[11] && address != 1; address++ {
				reply = binary.BigEndian.AppendUint16(reply, 100+uint16(address))
			}
			reply[5] = byte(len(reply) - 6)
			_, _ = conn.Write(reply)
			_ = conn.Close()
		}
	}()
	d := deviceOf(t, "a: {holding: 0}, b: {holding: 1}, c: {holding: 2}, d: {holding: 3}, e: {holding: 9}")
	defer d.Close()
	d.pool.address, d.pool.timeout = listener.Addr().String(), time.Minute
	sample, got := d.units[0].Poll(t.Context(), nil), ""
	for r := range sample.Readings {
		got += fmt.Sprint(r.Value, " ")
	}
	if got != "100 <nil> 102 103 109 " || !strings.HasPrefix(fmt.Sprint(sample.Trouble), "b: its answer is short") {
		t.Errorf("got %s, and the trouble %v", got, sample.Trouble)
	}
}

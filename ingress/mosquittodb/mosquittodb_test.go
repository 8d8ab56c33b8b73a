package mosquittodb

import (
	"encoding/binary"
	"fmt"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"sluice/buffer"
	"sluice/gateway/adapter"
	"sluice/ingress/ingresstest"
	"sluice/internal/broker"
	"sluice/internal/config"
)

// A file is a mosquitto.db as one version writes it on one kind of machine.
type file struct {
	version uint32
	native  binary.AppendByteOrder
	padding int // after a session's struct
	bytes   []byte
	lastID  uint64
}

var machines = map[string]file{
	"1.6":        {version: 5, native: binary.LittleEndian},
	"2":          {version: 6, native: binary.LittleEndian, padding: 4},
	"2 on i386":  {version: 6, native: binary.LittleEndian},
	"2 on s390x": {version: 6, native: binary.BigEndian, padding: 4},
}

// chunk appends its fields: an int as two bytes, a uint64 in the machine's order.
func (f *file) chunk(kind uint32, fields ...any) {
	if f.bytes == nil {
		f.bytes = binary.BigEndian.AppendUint32([]byte(magic+"\x00\x00\x00\x00"), f.version)
	}
	var b []byte
	for _, field := range fields {
		switch v := field.(type) {
		case string:
			b = append(b, v...)
		case byte:
			b = append(b, v)
		case int:
			b = binary.BigEndian.AppendUint16(b, uint16(v))
		case uint32:
			b = binary.BigEndian.AppendUint32(b, v)
		case uint64:
			b = f.native.AppendUint64(b, v)
		}
	}
	f.bytes = append(binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(f.bytes, kind), uint32(len(b))), b...)
}

func in(d time.Duration) uint64 { return uint64(time.Now().Add(d).Unix()) }

func (f *file) message(topic, payload string, expires uint64, properties string) uint64 {
	f.lastID++
	f.chunk(chunkMessage, f.lastID, expires, uint32(len(payload)), 1, 3, 2, len(topic), 1883, byte(1), byte(0), "pub", "me", topic, payload, properties)
	return f.lastID
}

func (f *file) session(client string, interval uint32, expires uint64, queued ...uint64) {
	if f.version == 5 {
		f.chunk(chunkSession, expires, interval, 0, len(client), client)
	} else {
		f.chunk(chunkSession, expires, interval, 0, len(client), 1883, 4, strings.Repeat("\xff", f.padding), client, "user")
	}
	for i, id := range queued {
		f.chunk(chunkDelivery, id, i+1, len(client), byte(1), byte(11), byte(0), byte(1), client)
	}
	f.chunk(chunkFilter, uint32(0), len(client), 3, byte(1), byte(0), 0, client, "t/#")
}

func numbers(n int) (all []string) {
	for i := range n {
		all = append(all, fmt.Sprint(i))
	}
	return all
}

// plant has so many messages for the session "kept" and for a bridge.
func (f file) plant(n int) []byte {
	f.chunk(1, uint64(0), "\x01\x08\x00\x00\x00\x00\x00\x00")
	f.chunk(99, "of a later version")
	f.chunk(chunkRetained, f.message("state", "on", in(time.Hour), "\x04\x03\x00\x01x"))
	f.chunk(chunkRetained, f.message("stale", "on", in(-time.Hour), ""))
	f.chunk(chunkRetained, f.message("odd", "on", 0, "\x02\xff\xff"))
	queued := []uint64{f.message("up/x", "expired", in(-time.Hour), "")}
	for _, payload := range numbers(n) {
		queued = append(queued, f.message("up/x", payload, 0, ""))
	}
	f.session("kept", math.MaxUint32, 0, queued...)
	f.session("local.plant.up", 0, 0, queued...)
	f.session("soon", 7200, in(time.Hour), 12345)
	f.session("gone", 60, in(-time.Hour))
	return f.bytes
}

func TestEachFormatAndMachineReadsTheSame(t *testing.T) {
	for name, f := range machines {
		synctest.Test(t, func(t *testing.T) {
			db, err := Read(f.plant(2), time.Now(), 0)
			if err != nil {
				t.Fatal(name, err)
			}
			got := fmt.Sprintln(db.LeftOut)
			for _, m := range db.Retained {
				got += fmt.Sprintf("%s=%s %v %q\n", m.Topic, m.Payload, m.TTL, m.ContentType)
			}
			for _, s := range db.Sessions {
				got += fmt.Sprintln(s.Name, min(s.Left, 24*time.Hour), len(s.Deliveries), s.Subscriptions[0].Filter)
			}
			const want = `map[messages' properties that are not valid:1 references to a message that is not in the file:1]
state=on 1h0m0s "x"
odd=on 0s ""
kept 24h0m0s 2 t/#
local.plant.up 0s 2 t/#
soon 1h0m0s 0 t/#
gone -1h0m0s 0 t/#
`
			if got != want {
				t.Errorf("%s gave\n%s", name, got)
			}
		})
	}
}

func TestABadFileIsRefusedWithItsCause(t *testing.T) {
	whole, short := machines["2"].plant(1), machines["2"]
	short.chunk(chunkMessage, "short")
	for want, data := range map[string][]byte{
		"not a Mosquitto database":    []byte("SQLite format 3\x00"),
		"from before Mosquitto 1.6":   file{version: 4, native: binary.LittleEndian}.plant(0),
		"Sluice reads 5 and 6":        file{version: 7, native: binary.LittleEndian}.plant(0),
		"ends within its header":      whole[:20],
		"ends within the record":      whole[:len(whole)-1],
		"record at byte 23 is damage": short.bytes,
	} {
		if _, err := Read(data, time.Now(), 0); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func start(t *testing.T, site *ingresstest.Site, data []byte) error {
	path := filepath.Join(t.TempDir(), "mosquitto.db")
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	env := adapter.Env{Input: site.Gate.CoreInput("devices"), Broker: site.Broker, Log: slog.New(slog.DiscardHandler)}
	return (&importer{&Config{File: config.Path(path), Bridges: []string{"local.plant.up"}}, env}).run(t.Context())
}

func TestTheImportIsWholeAndOnceWhereverThePowerIsCut(t *testing.T) {
	const n = 2*relayBatch + 1
	for cut, finished := 1, false; !finished; cut++ {
		synctest.Test(t, func(t *testing.T) {
			site, data := ingresstest.New(t, buffer.Config{}, broker.Config{}), machines["2"].plant(n)
			site.CutPowerAt(cut)
			finished = start(t, site, data) == nil
			for range 2 {
				site.CutPower()
				if err := start(t, site, data); err != nil {
					t.Fatal(cut, err)
				}
			}
			if got := site.DrainPayloads(); !slices.Equal(got, numbers(n)) {
				t.Errorf("cut at %d: the bridge has %d messages", cut, len(got))
			}
			if got := site.Broker.Stats(); got.Sessions != 2 || got.Subscriptions != 2 || got.Queued != n || got.Retained != 2 {
				t.Errorf("cut at %d: %+v", cut, got)
			}
			if !finished {
				return
			}
			time.Sleep(61 * time.Minute)
			if got := site.Broker.Stats(); got.Sessions != 1 || got.Retained != 1 {
				t.Errorf("cut at %d, an hour later: %+v", cut, got)
			}
		})
	}
}

func TestTheImportNeitherOverwritesNorOverfills(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		site := ingresstest.New(t, buffer.Config{}, broker.Config{})
		if _, err := site.Broker.Attach(t.Context(), broker.Client{Name: "kept", Expiry: broker.Forever}); err != nil {
			t.Fatal(err)
		}
		if err := start(t, site, machines["2"].plant(1)); !strings.Contains(fmt.Sprint(err), "of its own") {
			t.Errorf("into a folder in use: %v", err)
		}
		small := ingresstest.New(t, buffer.Config{MaxSize: buffer.MinSize}, broker.Config{})
		if err := start(t, small, machines["2"].plant(30_000)); !strings.Contains(fmt.Sprint(err), "raise buffer.max_size") {
			t.Errorf("into a small buffer: %v", err)
		}
	})
}

func FuzzRead(f *testing.F) {
	for _, machine := range machines {
		f.Add(machine.plant(2))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		db, err := Read(data, time.Now(), 0)
		if err != nil {
			return
		}
		for _, s := range db.Sessions {
			for _, d := range s.Deliveries {
				isRelease := d.Release && d.QoS == 2 && d.ID != 0
				if d.Message == nil && !isRelease || d.QoS > 2 || slices.Contains(d.SubscriptionIDs, 0) {
					t.Errorf("%q has the delivery %+v", s.Name, d)
				}
			}
		}
	})
}

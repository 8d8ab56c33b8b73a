package edge

import (
	"testing"
	"time"

	"sluice/buffer"
	"sluice/buffer/simdisk"
)

func TestHoursAreReadAsPeopleWriteThem(t *testing.T) {
	at := func(hour, minute int) time.Time { return time.Date(2030, 1, 1, hour, minute, 0, 0, time.UTC) }
	for _, text := range []string{"22:00-06:00", "22-6", " 22.00 – 6.00 "} {
		var h Hours
		if err := h.UnmarshalText([]byte(text)); err != nil {
			t.Fatal(err)
		}
		if h.has(at(21, 59)) || !h.has(at(22, 0)) || !h.has(at(0, 0)) || !h.has(at(5, 59)) || h.has(at(6, 0)) {
			t.Errorf("%q is read as %v", text, h)
		}
	}
	for _, text := range []string{"", "22:00", "8-8", "25-3", "1:60-2", "10pm-6am"} {
		if new(Hours).UnmarshalText([]byte(text)) == nil {
			t.Errorf("%q was taken", text)
		}
	}
}

func FuzzHours(f *testing.F) {
	f.Add("22:00-24:00")
	f.Fuzz(func(t *testing.T, text string) {
		var h Hours
		if h.UnmarshalText([]byte(text)) == nil && (h.from == h.until || max(h.from, h.until) > minutesADay) {
			t.Errorf("%q is read as %v", text, h)
		}
	})
}

func TestAQuotaOutlastsAPowerCutAndEndsAtMidnight(t *testing.T) {
	disk, now := simdisk.New(1), time.Date(2030, 1, 1, 23, 0, 0, 0, time.UTC)
	open := func() (*meter, *buffer.Buffer) {
		b, err := buffer.Open(buffer.Options{Dir: "buffer", FS: disk.Mount(), Config: buffer.Config{MaxSize: 16 << 20}})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = b.Close() })
		m, err := openMeter(Allowance{DailyQuota: 10_000}, b, "sent", func() time.Time { return now })
		if err != nil {
			t.Fatal(err)
		}
		return m, b
	}
	m, b := open()
	for batches := 0; m.closed() == ""; batches++ {
		if err := m.spend(t.Context(), 40); err != nil || batches == 250 {
			t.Fatalf("after %d batches: %v", batches, err)
		}
	}
	if err := b.Latest().Wait(t.Context()); err != nil {
		t.Fatal(err)
	}
	disk.PowerCut()
	m, _ = open()
	for _, step := range []struct {
		by   time.Duration
		open bool
	}{{0, false}, {-24 * time.Hour, false}, {25 * time.Hour, true}} {
		now = now.Add(step.by)
		if why := m.closed(); (why == "") != step.open {
			t.Errorf("at %v the lane says %q", now, why)
		}
	}
}

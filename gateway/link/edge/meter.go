package edge

import (
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"sync"
	"time"

	"sluice/buffer"
	shared "sluice/gateway/link"
	"sluice/internal/config"
)

// An Allowance is when, and how much, one lane may send over a metered line. Its days and hours
// are those of the site's time zone.
type Allowance struct {
	// DailyQuota is how many bytes of compressed batches the lane may send in a day. The default is no limit.
	DailyQuota config.Size `yaml:"daily_quota"`
	// Hours are the times of day at which it may send, such as "22:00-06:00". The default is all day.
	Hours []Hours `yaml:"hours"`
}

// Hours are a stretch of each day, which may span midnight.
type Hours struct{ from, until int } // minutes since midnight

const minutesADay = 24 * 60

var hoursText = regexp.MustCompile(`^\s*(\d{1,2})(?:[:.](\d\d))?\s*[-–]\s*(\d{1,2})(?:[:.](\d\d))?\s*$`)

// UnmarshalText reads 22:00-06:00, or 22-6.
func (h *Hours) UnmarshalText(text []byte) error {
	parts := hoursText.FindStringSubmatch(string(text))
	var ends [2]int
	sound := parts != nil
	for i := 0; sound && i < len(ends); i++ {
		hour, _ := strconv.Atoi(parts[1+2*i])
		minute, _ := strconv.Atoi(parts[2+2*i])
		ends[i] = hour*60 + minute
		sound = minute < 60 && ends[i] <= minutesADay
	}
	if !sound || ends[0] == ends[1] {
		return fmt.Errorf(`%q is not a stretch of the day; write two different times on the 24-hour clock, like "22:00-06:00"`, text)
	}
	h.from, h.until = ends[0], ends[1]
	return nil
}

func (h Hours) has(t time.Time) bool {
	minute := t.Hour()*60 + t.Minute()
	if h.from < h.until {
		return h.from <= minute && minute < h.until
	}
	return minute >= h.from || minute < h.until
}

// usage is what a lane has sent on one day.
type usage struct {
	Day   string `json:"day"`
	Bytes int64  `json:"bytes"`
}

// A meter keeps one lane within its Allowance. The buffer has a figure a little above what was
// sent, so that most batches cost no write, and no crash gives the lane its day again.
type meter struct {
	Allowance
	buffer *buffer.Buffer
	key    string
	now    func() time.Time

	mu          sync.Mutex // guards the rest
	used, saved usage
	holding     string // why a batch waits
}

// quotaSteps divides a quota: one part is the most that a batch takes, and what is saved ahead.
const quotaSteps = 100

func openMeter(a Allowance, b *buffer.Buffer, key string, now func() time.Time) (*meter, error) {
	m := &meter{Allowance: a, buffer: b, key: key, now: now}
	value, found, err := b.Get(key)
	if found {
		err = json.Unmarshal(value, &m.saved)
	}
	m.used = m.saved
	return m, err
}

func (m *meter) step() int64 { return max(int64(m.DailyQuota)/quotaSteps, 1) }

// today starts a new count after midnight. A clock that is set back does not.
func (m *meter) today(now time.Time) int64 {
	day := now.Format(time.DateOnly)
	if day > m.used.Day || now.AddDate(0, 0, 1).Format(time.DateOnly) < m.used.Day { // The count was made under a wrong date.
		m.used = usage{Day: day}
	}
	return m.used.Bytes
}

// closed says why the lane may not send now, or returns "".
func (m *meter) closed() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	now, open := m.now(), len(m.Hours) == 0
	for _, h := range m.Hours {
		open = open || h.has(now)
	}
	switch sent := m.today(now); {
	case m.DailyQuota > 0 && sent >= int64(m.DailyQuota):
		return fmt.Sprintf("has sent its %v for today", m.DailyQuota)
	case !open:
		return "is outside its hours"
	}
	return ""
}

// await returns once the lane may send. It asks the clock again and again, since that may be set meanwhile.
func (m *meter) await(ctx context.Context) error {
	defer m.hold("")
	for why := m.closed(); why != ""; why = m.closed() {
		m.hold(why)
		if !shared.Sleep(ctx, time.Second) {
			return ctx.Err()
		}
	}
	return nil
}

func (m *meter) hold(why string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.holding = why
}

// spend counts what has been sent.
func (m *meter) spend(ctx context.Context, bytes int64) error {
	m.mu.Lock()
	m.today(m.now())
	m.used.Bytes += bytes
	ahead := usage{m.used.Day, m.used.Bytes + m.step()}
	due := m.DailyQuota > 0 && (m.saved.Day != m.used.Day || m.saved.Bytes < m.used.Bytes)
	m.mu.Unlock()
	if !due {
		return nil
	}
	return m.save(ctx, ahead)
}

func (m *meter) save(ctx context.Context, u usage) error {
	value, _ := json.Marshal(u) // cannot fail
	var batch buffer.Batch
	batch.Put(m.key, value)
	if _, err := m.buffer.Submit(ctx, &batch); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.saved = u
	return nil
}

// close gives back what was saved ahead. No batch may be on its way.
func (m *meter) close() {
	m.mu.Lock()
	used, ahead := m.used, m.used.Day == m.saved.Day && m.used.Bytes < m.saved.Bytes
	m.mu.Unlock()
	if ahead {
		_ = m.save(context.Background(), used) // If it fails, the lane loses a hundredth of a day's quota.
	}
}

// LaneUsage is how a lane stands with its Allowance.
type LaneUsage struct {
	SentToday  int64  `json:"sent_today_bytes"`
	DailyQuota int64  `json:"daily_quota_bytes,omitempty"`
	Held       string `json:"held,omitempty"` // why its messages wait
}

func (m *meter) status() LaneUsage {
	m.mu.Lock()
	defer m.mu.Unlock()
	return LaneUsage{m.today(m.now()), int64(m.DailyQuota), m.holding}
}

package egress

import (
	"time"

	"sluice/internal/message"
)

// Oldest returns how long the oldest message that is still to be delivered has waited at
// this site. It reads the disk, so that delivery need keep no account of it.
func (l *Loop) Oldest() (age time.Duration) {
	now := l.opts.Buffer.Now()
	for _, ln := range l.lanes {
		if m := new(message.Message); ln.cursor.Backlog() > 0 {
			reader := ln.cursor.Reader()
			if _, found, _ := reader.Next(m); found { // delivery reports a disk that cannot be read
				age = max(age, time.Duration(now-m.Received))
			}
			reader.Close()
		}
		topics := ln.parkedTopics()
		for _, topic := range topics[:min(len(topics), listedParked)] {
			items, _ := l.opts.Buffer.Items(ln.parkedQueue(topic), 0, 1, 1)
			for _, item := range items {
				if letter, err := parseLetter(item.Data); err == nil {
					age = max(age, time.Duration(now-letter.Message.Received))
				}
			}
		}
	}
	return age
}

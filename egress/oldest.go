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
		if ln.cursor.Backlog() > 0 {
			var m message.Message
			reader := ln.cursor.Reader()
			_, found, _ := reader.Next(&m) // delivery reports a disk that cannot be read
			if found {
				age = max(age, time.Duration(now-m.Received))
			}
			reader.Close()
		}
		topics := ln.parkedTopics()
		for _, topic := range topics[:min(len(topics), listedParked)] {
			items, _ := l.opts.Buffer.Items(ln.parkedQueue(topic), 0, 1, 1)
			for _, item := range items {
				letter, err := parseLetter(item.Data)
				if err == nil {
					age = max(age, time.Duration(now-letter.Message.Received))
				}
			}
		}
	}
	return age
}

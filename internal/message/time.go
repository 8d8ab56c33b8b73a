package message

import "time"

// A message has two times. Its own, Time, is a date, which rules and destinations go by.
// Its age is a length of time, measured on the steady clock of each site that it passes,
// and only expiries go by that. So no wall clock, however wrong, expires a message.

// A Clock says where a message's Time is from, and so what can be said of those after it.
type Clock uint8

const (
	// SiteClock is the wall clock of the site where the message came in. Within a lane, a
	// site's messages travel in the order of their times, give or take a moment.
	SiteClock Clock = iota
	// DeferredClock is SiteClock for a message that a rule has kept back or made, and
	// that is therefore out of that order.
	DeferredClock
	// BrokerClock is the timestamp of a broker's record. Those come in any order.
	BrokerClock
	// PayloadClock is a device's own clock, as the rule `time` has read it.
	PayloadClock

	// Clocks is how many there are.
	Clocks
)

// AgeAt returns how old the message is at the steady time now. A command, which is a
// message on its way to a site or to subscribers, has also aged in its broker.
func (m *Message) AgeAt(now int64, command bool) time.Duration {
	age := m.Age + max(0, time.Duration(now-m.Received))
	if command {
		age += m.Queued
	}
	return age
}

// Left returns how long the message may still wait at the steady time now, by its own TTL
// and by a destination's expire. With neither, it never expires.
func (m *Message) Left(expire time.Duration, now int64, command bool) (left time.Duration, expires bool) {
	age := m.AgeAt(now, command)
	if m.TTL > 0 {
		left, expires = m.TTL-(age-m.Age), true // Age was taken off the TTL by the sites before
	}
	if expire > 0 && (!expires || expire-age < left) {
		left, expires = expire-age, true
	}
	return left, expires
}

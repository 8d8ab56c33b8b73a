package routing

import (
	"time"

	"sluice/internal/message"
)

// This file judges whether a Sparkplug node's messages have come unbroken, and which births a break
// can hide.
//
// A birth that Sluice sheds or refuses is marked on the node's next message, whatever its seq. A
// crash ends the node's connection, after which it must be born again. What is lost before Sluice
// shows only in seq, which counts modulo 256. A DBIRTH takes the next seq like any message, so any gap
// can hide one. An NBIRTH begins the count again, so it hides only in a loss that reaches back to seq 0.

const (
	// maxShortGap is the most messages that a gap is taken to have lost. Past it, the count may have gone round.
	maxShortGap = 32
	// A silence is long if it is both this much, and this many times the node's mean time between messages.
	longSilence      = time.Minute
	longSilenceTimes = 128
)

// hidden is the births that a break can hide.
type hidden uint8

const (
	noBirth hidden = iota // nothing shows a loss, but a rebirth is worth asking for
	deviceBirths
	anyBirth
)

// continuity is what is known of the order of one node's messages.
type continuity struct {
	seq      int64 // of its last message, or -1
	run      int64 // that took its last message
	fromZero bool  // its NBIRTH had seq 0, which Sparkplug 3.0 asks for in one place and not in another

	born, heard int64 // when its NBIRTH and its last message came in
	messages    int64 // since that birth
	interrupted bool  // a restart or a long silence has come since the last seq

	breaks                 int64
	hidesDevices, hidesAny int64 // the last breaks that can hide those
}

func (c *continuity) appendContinuity(b []byte) []byte {
	b = appendBool(appendBool(b, c.fromZero), c.interrupted)
	return appendVarints(b, c.seq, c.run, c.born, c.heard, c.messages, c.breaks, c.hidesDevices, c.hidesAny)
}

func readContinuity(f *message.Fields) continuity {
	return continuity{
		fromZero: readBool(f), interrupted: readBool(f), seq: f.Varint(), run: f.Varint(), born: f.Varint(), heard: f.Varint(),
		messages: f.Varint(), breaks: f.Varint(), hidesDevices: f.Varint(), hidesAny: f.Varint(),
	}
}

func (c *continuity) noteBreak(hides hidden) {
	c.breaks++
	switch hides {
	case deviceBirths:
		c.hidesDevices = c.breaks
	case anyBirth:
		c.hidesAny = c.breaks
	case noBirth:
	}
}

// arrive takes what a message's envelope shows.
func (c *continuity) arrive(m *message.Message) {
	if m.BirthLost {
		c.noteBreak(anyBirth)
	}
	if int64(m.ID.Run) != c.run {
		c.run, c.interrupted = int64(m.ID.Run), true
		c.noteBreak(noBirth)
	}
	if silence := m.Time - c.heard; c.messages > 0 && silence > int64(longSilence) && silence/longSilenceTimes > (c.heard-c.born)/c.messages {
		c.interrupted = true
	}
	c.heard, c.messages = m.Time, c.messages+1
}

// beginSession is called when an NBIRTH has arrived.
func (c *continuity) beginSession(fromZero bool) {
	c.noteBreak(anyBirth) // its devices must be born again too
	c.seq, c.fromZero, c.born, c.messages = -1, fromZero, c.heard, 0
}

// follow takes a message's seq, and reports whether that has skipped any.
func (c *continuity) follow(seq int64) (skipped bool) {
	last, interrupted := c.seq, c.interrupted
	c.seq, c.interrupted = seq, false
	lost := (seq - last + 255) % 256
	switch {
	case last < 0 || lost == 0:
		return false
	case lost > maxShortGap || last+lost > 255 || interrupted || !c.fromZero:
		c.noteBreak(anyBirth)
	default:
		c.noteBreak(deviceBirths)
	}
	return true
}

// skip counts a message whose seq cannot be read, and which is no birth.
func (c *continuity) skip() {
	if c.seq >= 0 {
		c.seq = (c.seq + 1) % 256
	}
}

package syslog

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"strconv"

	"sluice/internal/budget"
)

const (
	maxLine = 64 << 10
	// maxCount is the largest count that is believed. Skipping more could swallow a stream.
	maxCount = 16 << 20
)

var errCount = fmt.Errorf("a syslog frame claims more than %d bytes, so its stream cannot be followed", maxCount)

// A frame is one message of a stream.
type frame struct {
	line      []byte
	truncated bool // it was longer than maxLine, or the stream ended inside it
}

// frames yields a stream's messages, each good until the next, and last any error but EOF.
func frames(stream io.Reader, memory *budget.Reservation) iter.Seq2[frame, error] {
	return func(yield func(frame, error) bool) {
		var in budget.Buffer
		in.Charge(memory)
		defer in.Release()
		var ended error
		var f framer
		for {
			size, frame, err := f.split(in.Bytes(), ended != nil)
			switch {
			case err != nil:
				yield(frame, err)
				return
			case size > 0:
				in.Take(size)
				if len(frame.line) > 0 && !yield(frame, nil) {
					return
				}
			case ended == nil:
				ended = in.Fill(stream, 0)
			case errors.Is(ended, io.EOF):
				return
			default:
				yield(frame, ended)
				return
			}
		}
	}
}

// A framer cuts a stream by the framings of RFC 6587: a count, a space and a message that begins
// with "<", or else a message that ends with LF or NUL.
type framer struct {
	endsWithNUL bool // as the last message did, so an LF may be inside the next
	skipBytes   int  // what is left of a counted message that was too long
	skipLine    bool // the same for one that has no count
}

// split returns how many bytes to consume, which is zero if it needs more.
func (f *framer) split(data []byte, atEOF bool) (size int, _ frame, err error) {
	switch {
	case f.skipBytes > 0:
		size = min(f.skipBytes, len(data))
		f.skipBytes -= size
		return size, frame{}, nil
	case f.skipLine:
		end := bytes.IndexAny(data, "\n\x00")
		if end < 0 {
			return len(data), frame{}, nil
		}
		f.skipLine = false
		return end + 1, frame{}, nil
	}
	if digits := countDigits(data); digits > 0 {
		return f.splitCounted(data, digits, atEOF)
	}
	end := f.lineEnd(data[:min(len(data), maxLine+len("\r\n"))], atEOF)
	switch {
	case end >= 0:
		f.endsWithNUL = data[end] == 0
		return end + 1, frame{line: bytes.TrimSuffix(data[:end], []byte("\r"))}, nil
	case len(data) >= maxLine+len("\r\n"):
		f.skipLine = true
		return maxLine, frame{data[:maxLine], true}, nil
	case atEOF:
		return len(data), frame{line: data}, nil
	}
	return 0, frame{}, nil
}

// countDigits returns the length of the count that opens data, or 0.
func countDigits(data []byte) int {
	digits := len(data) - len(bytes.TrimLeft(data, "0123456789"))
	if !bytes.HasPrefix(data[digits:], []byte(" <")) {
		return 0
	}
	return digits
}

func (f *framer) splitCounted(data []byte, digits int, atEOF bool) (int, frame, error) {
	count, err := strconv.Atoi(string(data[:digits]))
	if err != nil || count > maxCount {
		return 0, frame{}, errCount
	}
	body, kept := data[digits+1:], min(count, maxLine)
	if len(body) < kept && !atEOF {
		return 0, frame{}, nil
	}
	kept = min(kept, len(body))
	f.skipBytes = count - kept
	return digits + 1 + kept, frame{body[:kept], kept < count}, nil
}

// lineEnd returns the index of the byte that ends the first message, or -1. Python ends a message
// with NUL and puts a traceback's lines inside it, and others end one with LF and may have a NUL
// inside it. So the byte that comes before the next priority says which of the two is the end.
func (f *framer) lineEnd(data []byte, atEOF bool) int {
	firstLF := -1
	for i, c := range data {
		if c != '\n' && c != 0 {
			continue
		}
		if c == '\n' && firstLF < 0 {
			firstLF = i
		}
		next := data[i+1:]
		if data[0] == '<' && len(next) > 0 && !opensMessage(next) {
			continue
		}
		if c == 0 {
			return i
		}
		return firstLF
	}
	if f.endsWithNUL && !atEOF && len(data) <= maxLine {
		return -1
	}
	return firstLF
}

func opensMessage(data []byte) bool {
	return data[0] == '<' && (len(data) == 1 || isDigit(data[1])) || countDigits(data) > 0
}

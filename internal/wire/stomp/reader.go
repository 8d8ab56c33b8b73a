package stomp

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode/utf8"

	"sluice/internal/budget"
	"sluice/internal/message"
)

// The limits on what comes before a frame's body.
const (
	maxHeaders  = 128
	maxHeadSize = 64 << 10
)

const lengthPrefix = "content-length:"

// A Reader splits a stream into frames. Next takes what has arrived and Fill
// waits for more, so that a caller can treat the frames of one read as a batch.
type Reader struct {
	Version Version // may change between frames
	MaxBody int

	// Buffer has no budget until it is charged to one.
	Buffer budget.Buffer

	at progress
}

// progress is how much of an incomplete frame has been looked at, so that no
// byte is scanned again. Offsets count from the frame's start.
type progress struct {
	scanned int
	line    int // where the current line of the head begins
	lines   int
	body    int // where the body begins, or zero while in the head
	length  int
	sized   bool // length came from a content-length header
}

// Fill reads once from src, which ends the life of the frames taken so far. Call
// it only when Next has no frame.
func (r *Reader) Fill(src io.Reader) error { return r.Buffer.Fill(src, r.need()) }

// Reserve is the part of Fill that waits for memory, for a caller that sets a deadline
// after it. It ends the life of the frames too.
func (r *Reader) Reserve() error { return r.Buffer.Reserve(r.need()) }

// need returns the size of the unfinished frame, or zero if that is not known yet.
func (r *Reader) need() int {
	if !r.at.sized || r.at.body == 0 {
		return 0
	}
	return r.at.body + r.at.length + 1
}

// Next takes the next frame into f, skipping heart-beats, if all of it has
// arrived. An error is final, and leaves in f such headers as could be read.
func (r *Reader) Next(f *Frame) (bool, error) {
	f.Command, f.Headers, f.Body = "", f.Headers[:0], nil
	data := r.Buffer.Bytes()
	for r.at.scanned == 0 && len(data) > 0 && (data[0] == '\n' || data[0] == '\r') {
		r.Buffer.Skip(1)
		data = data[1:]
	}
	if err := r.at.scanHead(data); err != nil || r.at.body == 0 {
		return false, err
	}
	whole, bodyErr := r.at.scanBody(data, r.MaxBody)
	if !whole && bodyErr == nil {
		return false, nil
	}
	if err := r.Version.parseHead(data[:r.at.body], f); err != nil {
		return false, err
	}
	if bodyErr != nil {
		return false, bodyErr
	}
	end := r.at.body + r.at.length
	f.Body = data[r.at.body:end:end]
	r.Buffer.Take(end + 1)
	r.at = progress{}
	return true, nil
}

func (p *progress) scanHead(data []byte) error {
	from := p.scanned
	for p.body == 0 && p.scanned < len(data) {
		n := bytes.IndexByte(data[p.scanned:], '\n')
		if n < 0 {
			p.scanned = len(data)
		} else {
			p.scanned += n + 1
		}
		if p.scanned > maxHeadSize {
			return fmt.Errorf("the frame's headers are larger than %d bytes", maxHeadSize)
		}
		if n >= 0 {
			if err := p.endLine(message.Borrow(data[p.line : p.scanned-1])); err != nil {
				return err
			}
		}
	}
	if bytes.IndexByte(data[from:p.scanned], 0) >= 0 {
		return errors.New("a NUL byte came before the empty line that ends the frame's headers")
	}
	return nil
}

func (p *progress) endLine(line string) error {
	line = strings.TrimSuffix(line, "\r")
	p.line = p.scanned
	p.lines++
	switch {
	case p.lines == 1:
		if !known(line) {
			return fmt.Errorf("%.40q is not a STOMP command", line)
		}
	case line == "":
		p.body = p.scanned
	case p.lines > 1+maxHeaders:
		return fmt.Errorf("the frame has more than %d headers", maxHeaders)
	case !p.sized && strings.HasPrefix(line, lengthPrefix):
		text := strings.TrimSpace(line[len(lengthPrefix):])
		n, err := strconv.ParseUint(text, 10, 31)
		if err != nil && !errors.Is(err, strconv.ErrRange) { // out of range gives the largest, which is refused later
			return fmt.Errorf("content-length %.40q is not a number of bytes", text)
		}
		p.length, p.sized = int(n), true
	}
	return nil
}

func (p *progress) scanBody(data []byte, limit int) (whole bool, err error) {
	if p.sized {
		whole = len(data)-p.body > p.length
	} else {
		n := bytes.IndexByte(data[p.scanned:], 0)
		whole = n >= 0
		if !whole {
			n = len(data) - p.scanned
		}
		p.scanned += n
		p.length = p.scanned - p.body
	}
	switch {
	case p.length > limit:
		return false, fmt.Errorf("the frame's body is larger than the limit of %d bytes", limit)
	case whole && data[p.body+p.length] != 0:
		return false, fmt.Errorf("no NUL byte follows the %d bytes that content-length declares; count bytes, not characters", p.length)
	}
	return whole, nil
}

// parseHead reads every header that it can, so that an error can name the
// frame's receipt, and returns the first fault.
func (v Version) parseHead(head []byte, f *Frame) (err error) {
	if !utf8.Valid(head) {
		return errors.New("the frame's headers are not UTF-8")
	}
	line, rest := cutLine(head)
	f.Command = message.Borrow(line)
	// STOMP is sent before a revision is agreed, and clients differ on whether to
	// escape it, so a backslash that starts no escape is itself there.
	lenient := f.Command == Stomp
	escaped := (lenient || v > V10 && f.Command != Connect && f.Command != Connected) && bytes.IndexByte(rest, '\\') >= 0
	padded := v == V10 && !lenient && f.Command != Connect
	for line, rest = cutLine(rest); len(line) > 0; line, rest = cutLine(rest) {
		colon := bytes.IndexByte(line, ':')
		if colon <= 0 {
			if err == nil && (lenient || f.Command == Connect) { // it may be the passcode
				err = errors.New("a header line is not name:value")
			} else if err == nil {
				err = fmt.Errorf("the header line %.60q is not name:value", line)
			}
			continue
		}
		name, value := line[:colon], line[colon+1:]
		if padded {
			value = bytes.Trim(value, " ")
		}
		if escaped {
			var nameOK, valueOK bool
			name, nameOK = unescape(name)
			value, valueOK = unescape(value)
			if err == nil && !lenient && (!nameOK || !valueOK) {
				err = fmt.Errorf(`the header %.60q has an undefined escape; write a backslash as \\`, name)
			}
		}
		f.Headers = append(f.Headers, message.Header{Name: message.Borrow(name), Value: message.Borrow(value)})
	}
	return err
}

// cutLine splits after the first line feed, which b must have.
func cutLine(b []byte) (line, rest []byte) {
	n := bytes.IndexByte(b, '\n')
	if n > 0 && b[n-1] == '\r' {
		return b[:n-1], b[n+1:]
	}
	return b[:n], b[n+1:]
}

var unescapes = [256]byte{'n': '\n', 'r': '\r', 'c': ':', '\\': '\\'}

// unescape rewrites b in place, and reports whether every escape was defined.
func unescape(b []byte) (out []byte, ok bool) {
	out, ok = b[:0], true
	for i := 0; i < len(b); i++ {
		c := b[i]
		if c == '\\' {
			if i+1 < len(b) && unescapes[b[i+1]] != 0 {
				i++
				c = unescapes[b[i]]
			} else {
				ok = false
			}
		}
		out = append(out, c)
	}
	return out, ok
}

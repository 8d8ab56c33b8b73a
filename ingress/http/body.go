package http

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"

	"sluice/internal/budget"
)

const (
	// zstdWindow is the most that RFC 9659 lets an HTTP sender use.
	zstdWindow = 8 << 20
	// flateState is about what a decoder of gzip or deflate takes.
	flateState = 48 << 10
)

// A body is what a request sent, decompressed, with the memory that it takes.
type body struct {
	bytes  budget.Bytes
	memory budget.Reservation
}

func (b *body) release() {
	b.bytes.Free()
	b.memory.Release()
}

// readBody reads a request's body into b, which must then be released. The limit, which
// the named setting gives, holds both before and after decompression. A body is read
// whole before it is decompressed, so that a slow sender holds no decoder.
func (s *Server) readBody(w http.ResponseWriter, r *http.Request, b *body, limit int64, setting string) error {
	coding := strings.ToLower(strings.Join(r.Header["Content-Encoding"], ", "))
	decoder, known := decoders[coding]
	if !known {
		w.Header().Set("Accept-Encoding", "gzip, deflate, zstd")
		return refuse(http.StatusUnsupportedMediaType, "Content-Encoding %.40q is not supported; use one of gzip, deflate and zstd", coding)
	}
	x := exchangeOf(r)
	s.input.Reserve(r.Context(), &b.memory, x.abort)
	err := budget.ErrTooLarge
	if r.ContentLength <= limit {
		b.bytes, err = b.memory.ReadAll(x, int(r.ContentLength), int(limit))
	}
	if err == nil {
		if err := checkIntegrity(x.request, b.bytes.Data()); err != nil {
			return err
		}
	}
	if err == nil && decoder != nil {
		err = b.decompress(decoder, 0, int(limit))
	}
	switch {
	case err == nil:
		return nil
	case errors.Is(err, budget.ErrTooLarge):
		return refuse(http.StatusRequestEntityTooLarge, "the body is larger than %d bytes; send less, or raise the listener's %s", limit, setting)
	case x.aborted() != nil:
		return x.aborted()
	case errors.Is(err, os.ErrDeadlineExceeded):
		return refuse(http.StatusRequestTimeout, "the request did not arrive within %v", requestTimeout)
	}
	return refuse(http.StatusBadRequest, "the body is cut short, or is not what Content-Encoding says: %v", err)
}

// A decoder undoes one content coding, in about state bytes of its own.
type decoder struct {
	state int
	open  func(*bytes.Buffer) (io.ReadCloser, error)
}

var (
	gzipDecoder = &decoder{flateState, func(r *bytes.Buffer) (io.ReadCloser, error) { return gzip.NewReader(r) }}

	// Remote write uses snappy's block format, which cannot be streamed. Its state is all that it decodes.
	snappyDecoder = &decoder{open: func(r *bytes.Buffer) (io.ReadCloser, error) {
		plain, err := snappy.Decode(nil, r.Next(r.Len()))
		return io.NopCloser(bytes.NewReader(plain)), err
	}}

	decoders = map[string]*decoder{
		"": nil, "identity": nil, "gzip": gzipDecoder, "x-gzip": gzipDecoder, "snappy": snappyDecoder,
		"deflate": {flateState, func(r *bytes.Buffer) (io.ReadCloser, error) { return zlib.NewReader(r) }},
		"zstd": {zstdWindow, func(r *bytes.Buffer) (io.ReadCloser, error) {
			// Given a Buffer itself, the library decodes all of it at once, past any limit.
			d, err := zstd.NewReader(struct{ io.Reader }{r}, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(zstdWindow))
			if err != nil {
				return nil, err
			}
			return d.IOReadCloser(), nil
		}},
	}
)

// decompress replaces the body with what its bytes from an offset on stand for.
func (b *body) decompress(d *decoder, offset, limit int) error {
	packed := b.bytes
	b.bytes = budget.Bytes{}
	defer packed.Free()
	state := d.state
	if d == snappyDecoder {
		var err error
		state, err = snappy.DecodedLen(packed.Data()[offset:])
		if err != nil {
			return err
		} else if state > limit {
			return budget.ErrTooLarge
		}
	}
	spent := b.memory.Size() + state
	if err := b.memory.Grow(state); err != nil {
		return err
	}
	src := bytes.NewBuffer(packed.Data()[offset:])
	plain, err := d.open(src)
	if err != nil {
		return err
	}
	defer plain.Close()
	b.bytes, err = b.memory.Unpack(plain, limit)
	if err != nil {
		return err
	} else if src.Len() > 0 {
		return fmt.Errorf("%d bytes follow its end", src.Len())
	}
	return b.memory.Grow(-spent)
}

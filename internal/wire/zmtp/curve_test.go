package zmtp

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"golang.org/x/crypto/nacl/box"
)

func longFrame(flags byte, parts ...[]byte) []byte {
	body := slices.Concat(parts...)
	return append(binary.BigEndian.AppendUint64([]byte{flags | flagLong}, uint64(len(body))), body...)
}

// numbered is a box behind its nonce.
func numbered(prefix string, number uint64, plain []byte, key *[32]byte) []byte {
	n := binary.BigEndian.AppendUint64(nil, number)
	return box.SealAfterPrecomputation(n, plain, nonce(prefix, n), key)
}

// sealed is a server's frame under the key of zeroes.
func sealed(flags byte, number uint64, direction string, body []byte) []byte {
	return longFrame(flags, []byte(sealedPrefix), numbered("CurveZMQMESSAGE"+direction, number, append([]byte{0}, body...), new([32]byte)))
}

// shortFrames returns the whole frames with a size of one byte that said begins with.
func shortFrames(said string) (frames []string) {
	for len(said) >= 2 && said[0]&flagLong == 0 && len(said) >= 2+int(said[1]) {
		end := 2 + int(said[1])
		frames, said = append(frames, said[:end]), said[end:]
	}
	return frames
}

// boxes is short frames as a server sends them after its READY.
func boxes(frames []string, key *[32]byte) string {
	var out []byte
	for i, frame := range frames {
		flags := frame[0] & flagMore
		if frame[0]&flagCommand != 0 {
			flags |= sealedCommand
		}
		out = append(out, longFrame(0, []byte(sealedPrefix), numbered("CurveZMQMESSAGES", uint64(i+2), append([]byte{flags}, frame[2:]...), key))...)
	}
	return string(out)
}

// reading is a connection that is past its handshake.
func reading(said string) *Conn {
	return &Conn{limit: limit, Conn: script{said: strings.NewReader(said)}, out: bufio.NewWriter(io.Discard)}
}

// A pair of keys in Z85.
const serverKey, serverSecret = "S#Agpk$xi:)dJ3*+5b&-OTfWbrsQ/E(6%MMz-&[J", "d2}L4+d@95h4.C@a9y?j?)c)T@gw%BAM$s?XWu&Q"

type writerFunc func([]byte)

func (w writerFunc) Write(b []byte) (int, error) { w(b); return len(b), nil }

// dialCurve dials a server that sends a true WELCOME for the first frame, boxes the
// second as a READY and the rest as messages, and ends with forged as it is.
func dialCurve(t *testing.T, greeting string, frames []string, forged string) (*Conn, error) {
	said := bytes.NewBufferString(greeting)
	answer := func(told []byte) {
		hello, ok := bytes.CutPrefix(told, []byte("\x04\xc8\x05HELLO"))
		if !ok {
			return
		}
		var key [32]byte // serves throughout, as the server's short-term key is its lasting one
		if len(frames) > 0 {
			box.Precompute(&key, (*[32]byte)(hello[74:]), parseKey(serverSecret))
			n, cookie := make([]byte, 16), make([]byte, 96)
			said.Write(longFrame(flagCommand, []byte("\x07WELCOME"), box.SealAfterPrecomputation(n, append(parseKey(serverKey)[:], cookie...), nonce("WELCOME-", n), &key)))
		}
		if len(frames) > 1 {
			properties := strings.TrimPrefix(frames[1][2:], "\x05READY")
			said.Write(longFrame(flagCommand, []byte("\x05READY"), numbered("CurveZMQREADY---", 1, []byte(properties), &key)))
			said.WriteString(boxes(frames[2:], &key))
		}
		said.WriteString(forged)
	}
	peer := Peer{Curve: &Curve{ServerKey: serverKey, SecretKey: serverSecret}}
	return peer.open(t.Context(), script{said: said, told: writerFunc(answer)}, "pull", limit)
}

func TestCurveTakesEachOfTheServersBoxesOnce(t *testing.T) {
	body := make([]byte, 2*maxCommand)
	first, altered := sealed(flagCommand, 1, "S", body), sealed(0, 2, "S", body) // the protocol calls each box a command
	altered[len(altered)-1] ^= 1
	for name, second := range map[string][]byte{
		"repeated": first, "altered": altered, "the client's own": sealed(0, 2, "C", body), "in the clear": []byte("\x00\x02hi"),
	} {
		c := &Conn{limit: len(body), curve: new(tunnel), Conn: script{said: bytes.NewReader(slices.Concat(first, second))}}
		if m, err := c.Receive(); err != nil || !bytes.Equal(m.Frames[0], body) {
			t.Fatalf("the first box: %v", err)
		}
		if _, err := c.Receive(); !errors.Is(err, errForged) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

package zmtp

import (
	"bytes"
	"crypto/ecdh"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"math"
	"slices"
	"strings"

	"golang.org/x/crypto/nacl/box"

	"sluice/internal/config"
)

// Curve is the keys of a CurveZMQ client, in the 40 characters of Z85 that libzmq prints.
type Curve struct {
	// ServerKey is the peer's public key, and SecretKey is Sluice's own. Both are required.
	ServerKey string        `yaml:"server_key"`
	SecretKey config.Secret `yaml:"secret_key"`
}

func (k *Curve) check(f config.Faults) {
	for name, text := range map[string]string{"server_key": k.ServerKey, "secret_key": k.SecretKey.Reveal()} {
		if parseKey(text) == nil {
			f.At(name).Addf("must be 40 characters of Z85, as zmq.curve_keypair() makes; give it as ${VARIABLE}, since it may hold $ and quotes")
		}
	}
}

const z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"

func parseKey(text string) *[32]byte {
	if len(text) != 40 {
		return nil
	}
	var key []byte
	for group := range slices.Chunk([]byte(text), 5) {
		var n uint64
		for _, c := range group {
			digit := strings.IndexByte(z85, c)
			n = n*85 + uint64(digit)
			if digit < 0 || n > math.MaxUint32 {
				return nil
			}
		}
		key = binary.BigEndian.AppendUint32(key, uint32(n))
	}
	return (*[32]byte)(key)
}

const (
	sealedPrefix  = "\x07MESSAGE"
	curveOverhead = len(sealedPrefix) + 8 + box.Overhead + 1
	// Inside a box, a command has this flag in place of flagCommand.
	sealedCommand = 2
)

var errForged = errors.New("what the peer sent does not decrypt; check server_key")

// A tunnel is the short-term key of one connection, and each direction's last nonce.
type tunnel struct {
	shared         [32]byte
	sent, received uint64
}

func nonce(prefix string, tail []byte) *[24]byte { return (*[24]byte)(append([]byte(prefix), tail...)) }

func (t *tunnel) next() []byte {
	t.sent++
	return binary.BigEndian.AppendUint64(nil, t.sent)
}

// handshake is the client's side of ZeroMQ's RFC 26.
func (k *Curve) handshake(c *Conn, properties []byte) ([]byte, error) {
	server, secret := parseKey(k.ServerKey), parseKey(k.SecretKey.Reveal())
	own, err := ecdh.X25519().NewPrivateKey(secret[:])
	if err != nil {
		return nil, err
	}
	transient, transientSecret, err := box.GenerateKey(rand.Reader)
	if err != nil {
		return nil, err
	}
	t := new(tunnel)
	n := t.next()
	hello := slices.Concat([]byte{1, 0}, make([]byte, 72), transient[:], n)
	welcome, err := c.exchange("HELLO", box.Seal(hello, make([]byte, 64), nonce("CurveZMQHELLO---", n), server, transientSecret), "WELCOME")
	if err != nil {
		return nil, err
	} else if len(welcome) != 160 {
		return nil, errMalformed
	}
	welcome, ok := box.Open(nil, welcome[16:], nonce("WELCOME-", welcome[:16]), server, transientSecret)
	if !ok {
		return nil, errForged
	}
	theirs, cookie := (*[32]byte)(welcome), welcome[32:]
	box.Precompute(&t.shared, theirs, transientSecret)

	vouch := make([]byte, 16)
	_, _ = rand.Read(vouch) // never fails
	vouch = box.Seal(vouch, slices.Concat(transient[:], server[:]), nonce("VOUCH---", vouch), theirs, secret)
	n = t.next()
	initiate := box.SealAfterPrecomputation(slices.Concat(cookie, n), slices.Concat(own.PublicKey().Bytes(), vouch, properties), nonce("CurveZMQINITIATE", n), &t.shared)
	ready, err := c.exchange("INITIATE", initiate, "READY")
	if err != nil {
		return nil, err
	}
	c.curve = t
	return t.unbox("CurveZMQREADY---", ready)
}

// unbox refuses a nonce that does not rise, so that nothing can be replayed.
func (t *tunnel) unbox(prefix string, b []byte) ([]byte, error) {
	if len(b) < 8 || binary.BigEndian.Uint64(b) <= t.received {
		return nil, errForged
	}
	plain, ok := box.OpenAfterPrecomputation(nil, b[8:], nonce(prefix, b[:8]), &t.shared)
	if !ok {
		return nil, errForged
	}
	t.received = binary.BigEndian.Uint64(b)
	return plain, nil
}

func (t *tunnel) open(frame []byte) (flags byte, body []byte, err error) {
	boxed, ok := bytes.CutPrefix(frame, []byte(sealedPrefix))
	body, err = t.unbox("CurveZMQMESSAGES", boxed)
	if !ok || err != nil || len(body) == 0 {
		return 0, nil, errForged
	}
	flags = body[0] & flagMore
	if body[0]&sealedCommand != 0 {
		flags |= flagCommand
	}
	return flags, body[1:], nil
}

func (t *tunnel) seal(flags byte, body []byte) []byte {
	if flags&flagCommand != 0 {
		flags = sealedCommand
	}
	n := t.next()
	return box.SealAfterPrecomputation(append([]byte(sealedPrefix), n...), append([]byte{flags}, body...), nonce("CurveZMQMESSAGEC", n), &t.shared)
}

package buffer

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
)

// In an encrypted segment the header and the frames' heads are as ever, so tears
// and damage are found in the same way, and each body is made of boxes:
//
//	box            8 random bytes, then AES-256-GCM's ciphertext and 16-byte tag
//	in a lane      a box of the record
//	in the store   the next box's size in 4 bytes, a box of the op less its data,
//	               and a box of the data, which can so be read alone
//
// The AES key is the segment's own: HKDF-SHA-256 of the configured key and a
// random seed. A nonce is the box's random bytes and its offset. One run writes a
// segment, and never twice to an offset, so no nonce repeats, whatever disk is
// restored or cloned. The random bytes, drawn for each commit, are for a clone
// of a running machine, whose memory holds the segment's key and next offset.
const (
	seedSize    = 16
	boxRandom   = 8
	boxOverhead = boxRandom + 16
)

// A segmentCipher is safe for concurrent use.
type segmentCipher struct {
	aead  cipher.AEAD
	store bool
}

// cipher returns nil for a segment that is not encrypted.
func (k keyring) cipher(s *segment) (*segmentCipher, error) {
	if err := k.has(s); err != nil || s.key == "" {
		return nil, err
	}
	block, err := k.derive(s.key, s.seed, "sluice segment 1")
	if err != nil {
		return nil, err
	}
	aead, err := cipher.NewGCM(block)
	return &segmentCipher{aead, s.log == storeLog}, err
}

// indexCipher returns nil if no key writes. An index's page is written many times, so
// each write draws a whole nonce.
func (k keyring) indexCipher(seed []byte) (cipher.AEAD, error) {
	if k.current == "" {
		return nil, nil
	}
	block, err := k.derive(k.current, seed, "sluice index 1")
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

func (k keyring) derive(id string, seed []byte, use string) (cipher.Block, error) {
	key, err := hkdf.Key(sha256.New, k.byID[id], seed, use, keySize)
	if err != nil {
		return nil, err
	}
	return aes.NewCipher(key)
}

// frameOverhead is what encryption adds to each frame of a log.
func frameOverhead(store bool) int64 {
	if store {
		return 4 + 2*boxOverhead
	}
	return boxOverhead
}

// overhead is what the cipher, if there is one, adds to each frame.
func (c *segmentCipher) overhead() int64 {
	if c == nil {
		return 0
	}
	return frameOverhead(c.store)
}

// sizeOnDisk is what a log's frames come to when they are written.
func (k keyring) sizeOnDisk(log int, frames []byte) int64 {
	size := int64(len(frames))
	for k.current != "" && len(frames) > 0 {
		_, frames = cutFrame(frames)
		size += frameOverhead(log == storeLog)
	}
	return size
}

// encrypt returns one commit's frames as they are to be written at offset. It
// reuses the memory of out.
func (c *segmentCipher) encrypt(out, frames []byte, offset int64) []byte {
	nonce := make([]byte, c.aead.NonceSize())
	_, _ = rand.Read(nonce[:boxRandom]) // it never fails
	appendBox := func(out, plain []byte) []byte {
		le.PutUint32(nonce[boxRandom:], uint32(offset+int64(len(out))))
		return c.aead.Seal(append(out, nonce[:boxRandom]...), nonce, plain, nil)
	}
	var o op
	for out = out[:0]; len(frames) > 0; {
		var body []byte
		var start int
		body, frames = cutFrame(frames)
		out, start = beginFrame(out)
		if c.store {
			o.decode(body)
			head := len(body) - len(o.data)
			out = appendBox(le.AppendUint32(out, uint32(head+boxOverhead)), body[:head])
			body = body[head:]
		}
		out = endFrame(appendBox(out, body), start)
	}
	return out
}

// decrypt opens, in place, a frame's body that was read at offset. It returns nil
// for one that has been altered or moved.
func (c *segmentCipher) decrypt(body []byte, offset int64) []byte {
	if !c.store {
		return c.open(body, offset)
	}
	if len(body) < 4 || int64(le.Uint32(body)) > int64(len(body)-4) {
		return nil
	}
	split := 4 + int(le.Uint32(body))
	head, data := c.open(body[4:split], offset+4), c.open(body[split:], offset+int64(split))
	if head == nil || data == nil {
		return nil
	}
	return append(head, data...)
}

// open opens, in place, a box that was read at offset, or returns nil.
func (c *segmentCipher) open(box []byte, offset int64) []byte {
	if len(box) < boxOverhead {
		return nil
	}
	nonce := le.AppendUint32(append(make([]byte, 0, boxRandom+4), box[:boxRandom]...), uint32(offset))
	plain, err := c.aead.Open(box[boxRandom:boxRandom], nonce, box[boxRandom:], nil)
	if err != nil {
		return nil
	}
	return plain
}

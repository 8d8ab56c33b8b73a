package seal

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hpke"
	"errors"
	"sync"
	"time"
)

// In the second format a key exchange serves a batch: the payloads of one second, up to a
// number at which random nonces are far from repeating. Its key is then forgotten.
const (
	exchangeLife     = time.Second
	exchangePayloads = 1 << 16
)

const (
	encapsulatedSize = 32
	exportContext    = "payload"
	// maxKnownExchanges bounds what a reader remembers. Many senders' payloads may be interleaved.
	maxKnownExchanges = 1 << 14
)

// An exchange is the outcome of one key exchange.
type exchange struct {
	encapsulated []byte
	aead         cipher.AEAD
}

// batches gives a recipient's payloads their exchanges. It is safe for concurrent use.
type batches struct {
	mu      sync.Mutex
	current *exchange
	left    int
}

// seal appends what is to be encoded to data.
func (b *batches) seal(data []byte, key hpke.PublicKey, head, payload []byte) ([]byte, error) {
	x, err := b.next(key, head)
	if err != nil {
		return nil, err
	}
	return x.aead.Seal(append(data, x.encapsulated...), nil, payload, nil), nil
}

func (b *batches) next(key hpke.PublicKey, head []byte) (*exchange, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.left == 0 {
		encapsulated, sender, err := hpke.NewSender(key, hpke.HKDFSHA256(), hpke.ExportOnly(), head)
		if err != nil {
			return nil, err
		}
		aead, err := exportedCipher(sender.Export)
		if err != nil {
			return nil, err
		}
		x := &exchange{encapsulated, aead}
		b.current, b.left = x, exchangePayloads
		time.AfterFunc(exchangeLife, func() { b.forget(x) })
	}
	b.left--
	return b.current, nil
}

func (b *batches) forget(x *exchange) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.current == x {
		b.current, b.left = nil, 0
	}
}

// exportedCipher draws a nonce for each payload and puts it before the ciphertext. A counter
// would repeat in the clone of a running virtual machine.
func exportedCipher(export func(context string, length int) ([]byte, error)) (cipher.AEAD, error) {
	key, err := export(exportContext, 32)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

// A privateKey remembers the exchanges that it has met, so that a batch costs its reader one too.
type privateKey struct {
	hpke.PrivateKey
	known map[[encapsulatedSize]byte]cipher.AEAD
}

func (k privateKey) openBatched(head, data []byte) ([]byte, error) {
	if len(data) < encapsulatedSize {
		return nil, errors.New("the encapsulated key is cut short")
	}
	encapsulated := [encapsulatedSize]byte(data)
	aead := k.known[encapsulated]
	if aead == nil {
		recipient, err := hpke.NewRecipient(encapsulated[:], k.PrivateKey, hpke.HKDFSHA256(), hpke.ExportOnly(), head)
		if err != nil {
			return nil, err
		}
		aead, err = exportedCipher(recipient.Export)
		if err != nil {
			return nil, err
		}
		if len(k.known) == maxKnownExchanges {
			clear(k.known)
		}
		k.known[encapsulated] = aead
	}
	return aead.Open(nil, nil, data[encapsulatedSize:], nil)
}

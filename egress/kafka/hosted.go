package kafka

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// Some services speak Kafka's protocol without all of its features, as Azure Event Hubs does.
// Sluice goes without compression unasked, since that costs no guarantee. Going without
// transactions does, so that is the user's to choose.

const noTransactions = "if this service has no transactions, as on the Standard tier of Azure Event Hubs, set delivery: at_least_once"

// startProducer fences every earlier producer of the session's id, and returns the new epoch.
func (s *session) startProducer(ctx context.Context) (epoch int16, err error) {
	id, epoch, err := s.client.ProducerID(ctx)
	switch {
	case errors.Is(err, kerr.TransactionalIDAuthorizationFailed), errors.Is(err, kerr.InvalidTransactionTimeout), errors.Is(err, kerr.CoordinatorNotAvailable):
		// These have advice of their own.
		return 0, fmt.Errorf("starting a kafka producer: %w", err)
	case err != nil:
		return 0, fmt.Errorf("starting a kafka producer: %w; %s", err, noTransactions)
	case id < 0: // the client goes on without one where the brokers lack the request
		return 0, errors.New("kafka gave the producer no id; " + noTransactions)
	}
	return epoch, nil
}

func (d *Destination) codec() kgo.CompressionCodec {
	if d.uncompressed.Load() {
		return kgo.NoCompression()
	}
	return codecs[d.cfg.compression()]
}

func refusesCompression(err error) bool {
	return errors.Is(err, kerr.UnsupportedForMessageFormat) || errors.Is(err, kerr.UnsupportedCompressionType)
}

// dropCompression has later sessions go without, unless the config asks for it.
func (s *session) dropCompression(refusal error) error {
	switch {
	case s.cfg.compression() == "none" || s.uncompressed.Load():
		if s.cfg.transactional() {
			return fmt.Errorf("%w; %s", refusal, noTransactions)
		}
		return refusal
	case s.cfg.Compression != "":
		return fmt.Errorf("%w; set compression: none", refusal)
	}
	s.uncompressed.Store(true)
	return fmt.Errorf("%w; sending again without compression", refusal)
}

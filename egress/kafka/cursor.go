package kafka

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"sluice/egress"
	"sluice/egress/txlog"
	"sluice/internal/message"
)

// The cursor topic holds two kinds of record:
//
//   - Under each lane's transactional id, in that id's home partition, its message.Cursor.
//     One producer writes it, so fencing that id is enough to make it safe to read.
//   - In partition 0, the values of the egress.Ledger: the cursors of the sites behind hubs.
//     Any hub may write one, by txlog's compare-and-swap. A header names the writer.
const (
	ledgerPartition = 0
	headerWriter    = "writer"

	// ledgerLag is how far out of date the ledger may be when a batch is made. That risks a
	// conflict, never a repeat.
	ledgerLag = time.Second
)

func cursorRecord(key string, partition int32, value []byte) kgo.Record {
	return kgo.Record{Topic: cursorTopic, Partition: partition, Key: []byte(key), Value: value, Timestamp: noTimestamp}
}

// homes returns the partition for an id's cursor, followed by those that it had when
// the topic had fewer, the latest first. Partition p takes over one id in p+1, which
// spreads ids evenly and leaves each about ln(n) homes. A plain hash would lose
// every cursor when an operator adds partitions.
func homes(id string, partitions int) []int32 {
	var homes []int32
	for p := partitions - 1; p >= 0; p-- {
		sum := sha256.Sum256(binary.BigEndian.AppendUint32([]byte(id), uint32(p)))
		if binary.BigEndian.Uint64(sum[:])%uint64(p+1) == 0 {
			homes = append(homes, int32(p))
		}
	}
	return homes
}

// readCursor returns the lane's last committed cursor. The lane's id must have been fenced.
func (s *session) readCursor(ctx context.Context, homes []int32) (message.Cursor, error) {
	for _, number := range homes {
		record, found, err := s.searchHome(ctx, number)
		switch {
		case err != nil:
			return nil, fmt.Errorf("reading the cursor from kafka topic %s, partition %d: %w", cursorTopic, number, err)
		case found && record.Value == nil: // An operator has deleted it.
			return nil, nil
		case found:
			return message.ParseCursor(record.Value)
		}
	}
	return nil, nil
}

func (s *session) searchHome(ctx context.Context, number int32) (txlog.Record, bool, error) {
	view := s.lane.homes[number]
	if view == nil {
		view = new(txlog.View)
		s.lane.homes[number] = view
	}
	log := s.partition(number, func(r *kgo.Record) bool { return string(r.Key) == s.lane.id })
	if err := view.Sync(ctx, log); err != nil {
		return txlog.Record{}, false, err
	}
	record, found, err := view.Get(ctx, log, s.lane.id)
	if err != nil {
		return record, false, err
	}
	// The fence has ended the id's transaction, so a record that is still open is one
	// that the broker has lost track of, and might count with the next commit.
	if hanging, open := view.Open(func(txlog.Record) bool { return true }); open {
		return record, false, fmt.Errorf("a transaction is open at offset %d; wait for it to time out, or abort it with kafka-transactions.sh", hanging.Offset)
	}
	return record, found, nil
}

// Load reads a value of the ledger.
func (s ledgerSession) Load(ctx context.Context, key string) ([]byte, error) {
	current := s.ledgerSynced && s.lane.ledger.Age() <= ledgerLag
	if current { // A batch may load a thousand, and this spares each a timer.
		if record, known := s.lane.ledger.Known(key); known {
			return record.Value, nil
		}
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	var record txlog.Record
	var err error
	if !current {
		err = s.lane.ledger.Sync(ctx, s.ledger)
		s.ledgerSynced = err == nil
	}
	if err == nil {
		record, _, err = s.lane.ledger.Get(ctx, s.ledger, key)
	}
	if err != nil {
		return nil, s.explain(fmt.Errorf("reading the sites' cursors from kafka topic %s: %w", cursorTopic, err))
	}
	return record.Value, nil
}

// Forgets is true of a topic that has a retention, which a compacted one has not.
func (s ledgerSession) Forgets() bool { return s.lane.ledger.Trimmed() }

// Alive also keeps the ledger current, so that a site which comes back is not kept waiting.
func (s ledgerSession) Alive(ctx context.Context) error {
	if err := s.session.Alive(ctx); err != nil || !s.lane.ledger.Used() {
		return err
	}
	return s.lane.ledger.Sync(ctx, s.ledger)
}

// A ledgerSession is a session with transactions, which make it an egress.Ledger.
type ledgerSession struct{ *session }

// A transaction is one that has begun, as txlog drives it.
type transaction struct {
	*partition // of the ledger

	session  *session
	items    []egress.Item
	cursor   message.Cursor
	producer int64
	epoch    int16
}

func (t *transaction) Write(ctx context.Context, swaps []egress.Swap) ([]int64, error) {
	s := t.session
	cursors := make([]kgo.Record, 0, len(swaps)+1)
	writer := []kgo.RecordHeader{{Key: headerWriter, Value: []byte(s.lane.id)}}
	for _, swap := range swaps {
		record := cursorRecord(swap.Key, ledgerPartition, swap.New)
		record.Headers = writer
		cursors = append(cursors, record)
	}
	cursors = append(cursors, cursorRecord(s.lane.id, s.home, t.cursor.Append(nil)))
	if err := s.produce(ctx, t.items, cursors); err != nil {
		return nil, err
	}
	offsets := make([]int64, len(swaps))
	for i := range offsets {
		offsets[i] = cursors[i].Offset
		if offsets[i] < 0 {
			return nil, errors.New("kafka did not say where it put a site's cursor")
		}
	}
	return offsets, nil
}

// Fence starts a producer with another hub's id. It does not wait: the abort shows in the log.
func (t *transaction) Fence(ctx context.Context, writer string) error {
	s := t.session
	s.opts.Log.Info("fencing a hub that has left a transaction open", "transactional_id", writer)
	req := kmsg.NewPtrInitProducerIDRequest()
	req.TransactionalID, req.TransactionTimeoutMillis = &writer, int32(s.cfg.timeout().Milliseconds())
	resp, err := req.RequestWith(ctx, s.client)
	if err != nil {
		return err
	}
	if resp.ErrorCode == kerr.ConcurrentTransactions.Code {
		return nil
	}
	return kerr.ErrorForCode(resp.ErrorCode)
}

// Commit runs only if every record was taken, since EndTransaction commits whatever succeeded.
func (t *transaction) Commit(ctx context.Context) error {
	s := t.session
	// The client can take a new epoch unasked, which aborts the records before it.
	producer, epoch, err := s.client.ProducerID(ctx)
	if err != nil || producer != t.producer || epoch != t.epoch {
		return errors.Join(errors.New("kafka ended the transaction before it could be committed"), err)
	}
	began := time.Now()
	if err := s.client.EndTransaction(ctx, kgo.TryCommit); err != nil {
		return fmt.Errorf("committing a kafka transaction: %w", err)
	}
	s.quietUntil = time.Now().Add(pauseAfter(time.Since(began)))
	return nil
}

package stomp

import (
	"context"
	"fmt"
	"strings"

	"sluice/internal/message"
	wire "sluice/internal/wire/stomp"
)

// A transaction is held in memory until COMMIT, so a crash or a lost connection
// before then leaves no trace of it.
type transaction struct {
	messages []byte // in their stored form, end to end
	ends     []int
	verdicts []verdict
}

func (t *transaction) add(m *message.Message) {
	t.messages = m.Append(t.messages)
	t.ends = append(t.ends, len(t.messages))
}

func (t *transaction) size() int {
	const entrySize = 24 // about, in either list
	return len(t.messages) + entrySize*(len(t.ends)+len(t.verdicts))
}

func (c *conn) begin(f *wire.Frame) error {
	switch name := f.Get("transaction"); {
	case name == "" || len(name) > maxName:
		return fmt.Errorf("BEGIN needs a transaction header of 1 to %d bytes", maxName)
	case c.transactions[name] != nil:
		return fmt.Errorf("transaction %q has begun already", name)
	case len(c.transactions) == maxTransactions:
		return fmt.Errorf("more than %d transactions are open; commit or abort some first", maxTransactions)
	default:
		if c.transactions == nil {
			c.transactions = map[string]*transaction{}
		}
		c.transactions[strings.Clone(name)] = new(transaction)
		return nil
	}
}

func (c *conn) find(name string) (*transaction, error) {
	if t := c.transactions[name]; t != nil {
		return t, nil
	}
	return nil, fmt.Errorf("no transaction %.60q is open; send BEGIN with that transaction header first", name)
}

// addToTransaction adds to an open transaction.
func (c *conn) addToTransaction(name string, add func(*transaction)) error {
	t, err := c.find(name)
	if err != nil {
		return err
	}
	c.uncommitted -= t.size()
	add(t)
	c.uncommitted += t.size()
	if c.uncommitted > maxUncommitted {
		return fmt.Errorf("the open transactions hold more than %d bytes; commit more often", maxUncommitted)
	}
	return nil
}

// reserveUncommitted makes the reservation follow what the open transactions hold.
func (c *conn) reserveUncommitted() error {
	if c.uncommitted == c.reserved {
		return nil
	}
	if err := c.transactionMemory.Grow(c.uncommitted - c.reserved); err != nil {
		return err
	}
	c.reserved = c.uncommitted
	return nil
}

// take closes the transaction that a COMMIT or an ABORT names.
func (c *conn) take(f *wire.Frame) (*transaction, error) {
	name := f.Get("transaction")
	t, err := c.find(name)
	if err == nil {
		delete(c.transactions, name)
		c.uncommitted -= t.size()
	}
	return t, err
}

// commit stores a transaction's messages, and takes those that it acknowledges
// off their queues, in one commit of the buffer.
func (c *conn) commit(ctx context.Context, f *wire.Frame) error {
	t, err := c.take(f)
	if err != nil {
		return err
	}
	if err := c.flush(ctx); err != nil { // so that a refusal discards only the transaction
		return err
	}
	start := 0
	for _, end := range t.ends {
		err = c.message.Decode(t.messages[start:end])
		if err == nil {
			err = c.publisher.Add(&c.message)
		}
		if err == nil {
			err = c.publisher.CheckSize()
		}
		start = end
		if err != nil {
			c.publisher.Discard()
			return fmt.Errorf("the transaction is aborted: %w", err)
		}
	}
	settled := make([][]uint16, len(t.verdicts))
	for i, v := range t.verdicts {
		settled[i] = v.claim()
		if !v.refused && len(settled[i]) > 0 {
			c.publisher.Stage(v.sub.feed.Removal(settled[i]))
		}
	}
	c.staged = true
	if err := c.flush(ctx); err != nil {
		return err
	}
	for i, v := range t.verdicts {
		v.apply(settled[i])
	}
	return nil
}

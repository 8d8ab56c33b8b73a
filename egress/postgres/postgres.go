// Package postgres delivers messages as rows of PostgreSQL tables, exactly once and through
// any hub. Nothing of a message becomes SQL: values travel as COPY data or as parameters, and
// a topic is looked up in the catalog as a parameter.
//
// A batch is one transaction. Its rows go first. Its last request moves the cursors by
// compare-and-swap and commits, with no wait for the client in between. So a hub that freezes
// holds no cursor's lock, and a commit that arrives late finds its cursor moved and fails.
package postgres

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"sluice/egress"
	"sluice/internal/message"
)

// answerTime is how long the server has to answer a small request.
const answerTime = 15 * time.Second

// A Destination is one database.
type Destination struct {
	cfg      Config
	site     string
	sender   string
	attempts [message.Lanes]egress.Attempts
}

// New returns a destination for a config that has passed Check. The database keeps its cursors
// under the site's name and the sender's, which no other buffer or egress may have.
func New(cfg Config, site, sender string) *Destination {
	return &Destination{cfg: cfg, site: site, sender: sender}
}

// Site implements egress.Heir.
func (d *Destination) Site() string { return d.site }

// Inherit takes the lane's former row from its last session, and stores its cursor in the present one.
func (d *Destination) Inherit(ctx context.Context, lane message.Lane, former string) error {
	return egress.CarryCursor(ctx, lane, New(d.cfg, former, d.sender), d)
}

// Open connects, and takes the lane's cursor from any earlier session.
func (d *Destination) Open(ctx context.Context, lane message.Lane) (egress.Session, error) {
	db, err := connect(ctx, &d.cfg)
	if err != nil {
		return nil, err
	}
	s := &session{db: db, turn: make(chan struct{}, 1), attempts: &d.attempts[lane], key: "lanes/" + d.site + "/" + d.sender + "/" + lane.String()}
	if err := s.resume(ctx); err != nil {
		db.close()
		return nil, err
	}
	return s, nil
}

// A session is one connection. Whoever has the turn owns db, attempts, stored and values.
type session struct {
	turn     chan struct{}
	db       *database
	attempts *egress.Attempts
	tables   sync.Map // of *table by topic, for Prepare too, which must not wait for the turn

	key    string // of the lane's row among the cursors
	stored []byte // that row's value
	cursor message.Cursor
	values map[string][]byte // of the ledger
}

// use runs do once the connection is free.
func (s *session) use(ctx context.Context, do func() error) error {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
		return do()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// ask is use for a small request.
func (s *session) ask(ctx context.Context, do func(context.Context) error) error {
	return s.use(ctx, func() error {
		ctx, cancel := context.WithTimeout(ctx, answerTime)
		defer cancel()
		return do(ctx)
	})
}

func (s *session) Terms() egress.Terms {
	return egress.Terms{KeepsCursor: true, Cursor: s.cursor, Messages: 8 << 10, Bytes: 4 << 20}
}

func (s *session) Alive(ctx context.Context) error { return s.ask(ctx, s.db.conn.Ping) }

// Close cuts the socket first, which ends a request that still has the turn.
func (s *session) Close() {
	select {
	case s.turn <- struct{}{}:
	default:
		_ = s.db.socket.Close()
		s.turn <- struct{}{}
	}
	s.db.close()
	<-s.turn
}

// Prepare refuses what it can tell that the table will, which spares a failed transaction.
func (s *session) Prepare(_ context.Context, item *egress.Item) error {
	item.Topic = tableName(item.Topic)
	if t := s.known(item.Topic); t != nil {
		return t.admit(item)
	}
	return nil
}

func (s *session) known(topic string) *table {
	value, _ := s.tables.Load(topic)
	t, _ := value.(*table)
	return t
}

func (s *session) table(ctx context.Context, db *database, topic string) (*table, error) {
	if t := s.known(topic); t != nil {
		return t, nil
	}
	t, err := db.openTable(ctx, topic)
	if err == nil {
		s.tables.Store(topic, t)
	}
	return t, err
}

// Missing names the topics whose tables are absent, or could take no row as they are. It does
// not wait for a batch in flight, which can take minutes on a slow line, but connects beside it.
func (s *session) Missing(ctx context.Context, topics []string) (missing map[string]error, err error) {
	db := s.db
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	default:
		db, err = connect(ctx, db.cfg)
		if err != nil {
			return nil, err
		}
		defer db.close()
	}
	missing = map[string]error{}
	for _, topic := range topics {
		_, err := s.table(ctx, db, topic)
		if errors.As(err, new(unusable)) {
			missing[topic] = err
		} else if err != nil {
			return nil, fmt.Errorf("looking for the table %s: %w", topic, err)
		}
	}
	return missing, nil
}

// Send leaves the work to the wait, as a connection has one transaction at a time.
func (s *session) Send(_ context.Context, batch *egress.Batch) (func(context.Context) error, error) {
	return func(ctx context.Context) error {
		return s.use(ctx, func() error {
			// Bytes in hexadecimal take twice their size.
			ctx, cancel := context.WithTimeout(ctx, s.attempts.Patience(answerTime, 2*egress.PayloadBytes(batch.Items)))
			defer cancel()
			err := s.deliver(ctx, batch)
			if len(batch.Items) == 0 {
				return err
			}
			if err != nil && ctx.Err() == nil && s.db.conn.IsClosed() && !errors.As(err, new(*pgconn.PgError)) {
				err = &egress.HangUp{Cause: err}
			}
			return s.attempts.Judge(batch.Items[0].Mark, len(batch.Items), err)
		})
	}, nil
}

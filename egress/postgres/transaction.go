package postgres

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"sluice/egress"
	"sluice/internal/message"
)

// beginSQL sets nothing beyond its transaction, as a pooler requires. The edge lets go of a
// message at the commit, so that must wait for the disk even where the server's default does not.
const beginSQL = `BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '5s'; SET LOCAL timezone = 'UTC';
SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'`

// evictSQL ends the sessions of other gateways that have left a transaction open on one of
// these tables. A frozen hub's rows would otherwise hold their unique keys for ever.
const evictSQL = `SELECT count(pg_terminate_backend(a.pid)) FROM pg_stat_activity a
WHERE a.usename = current_user AND a.datname = current_database() AND a.application_name = current_setting('application_name')
AND a.pid <> pg_backend_pid() AND a.wait_event = 'ClientRead' AND a.xact_start < now() - interval '5s'
AND EXISTS (SELECT FROM pg_locks l WHERE l.pid = a.pid AND l.mode = 'RowExclusiveLock' AND l.relation = $1::regclass)`

// A part is what a batch has for one table, in order.
type part struct {
	table *table
	items []*egress.Item
}

// deliver stores a batch with its cursors.
func (s *session) deliver(ctx context.Context, batch *egress.Batch) error {
	var parts []*part
	byTopic := map[string]*part{}
	for i := range batch.Items {
		item := &batch.Items[i]
		p := byTopic[item.Topic]
		if p == nil {
			t, err := s.table(ctx, s.db, item.Topic)
			if err != nil {
				return err
			}
			// Two topics that differ in letter case can share a table.
			at := slices.IndexFunc(parts, func(p *part) bool { return p.table.name == t.name })
			if at < 0 {
				at, parts = len(parts), append(parts, &part{table: t})
			}
			p = parts[at]
			byTopic[item.Topic] = p
		}
		p.items = append(p.items, item)
	}
	if err := checkAgain(parts); err != nil {
		return err
	}
	next := batch.Cursor.Append(bytes.Clone(s.stored[:sessionBytes]))
	swaps := []egress.Swap{{Key: s.key, Old: s.stored, New: next}}
	if batch.Swaps != nil {
		swaps = append(swaps, batch.Swaps(len(batch.Items))...)
	}
	if err := s.db.transact(ctx, parts, swaps); err != nil {
		return err
	}
	s.stored = next
	for _, swap := range swaps[1:] {
		s.remember(swap.Key, swap.New)
	}
	return nil
}

// checkAgain is for the items that Prepare saw before their table was known. The server checks a
// whole payload itself, but is not shown the one that a field was taken from.
func checkAgain(parts []*part) error {
	refusal := &egress.Refusal{Rejected: map[message.Mark]error{}}
	for _, p := range parts {
		if len(p.table.keys) == 0 && !slices.ContainsFunc(p.table.columns, func(c *column) bool { return c.source.field != "" }) {
			continue
		}
		for _, item := range p.items {
			if err := p.table.admit(item); err != nil {
				refusal.Reason, refusal.Rejected[item.Mark] = err, err
			}
		}
	}
	if refusal.Reason == nil {
		return nil
	}
	return refusal
}

// transact stores rows and swaps together or not at all.
func (db *database) transact(ctx context.Context, parts []*part, swaps []egress.Swap) error {
	encoded := encodeSwaps(swaps)
	culprit, err := db.write(ctx, parts, encoded)
	switch {
	case err == nil:
		return nil
	case sqlState(err) == codeLockTimeout:
		return db.evict(ctx, parts, err)
	case !refusesRow(err):
		return err
	}
	// A unique index refuses rows that another hub has delivered, before the swap can tell.
	if err := db.exec(ctx, "ROLLBACK"); err != nil {
		return err
	}
	moved, movedErr := db.query(ctx, fmt.Sprintf(movedSQL, db.cursors), string(encoded))
	switch {
	case movedErr != nil:
		return movedErr
	case moved != nil || culprit == nil && strings.Contains(err.Error(), conflictText):
		return egress.ErrConflict
	case len(parts) == 0:
		return err
	}
	refusal := &egress.Refusal{Reason: explain(err)}
	if culprit != nil {
		refusal.Rejected = map[message.Mark]error{culprit.Mark: refusal.Reason}
	}
	return refusal
}

// write returns, with an error, the item that caused it if that is certain.
func (db *database) write(ctx context.Context, parts []*part, swaps []byte) (culprit *egress.Item, err error) {
	if err := db.exec(ctx, beginSQL); err != nil {
		return nil, err
	}
	var last pgconn.Batch
	var upserted []*egress.Item // one for each statement of last
	for _, p := range parts {
		if len(p.table.keys) == 0 {
			culprit, err = db.copy(ctx, p)
		} else {
			var items []*egress.Item
			items, err = db.queueUpserts(ctx, p, &last)
			upserted = append(upserted, items...)
		}
		if err != nil {
			return culprit, err
		}
	}
	last.ExecParams(fmt.Sprintf(swapSQL, db.cursors), [][]byte{swaps}, nil, nil, nil)
	last.ExecParams("COMMIT", nil, nil, nil, nil)
	results, done := db.conn.ExecBatch(ctx, &last), 0
	var tag pgconn.CommandTag
	for results.NextResult() {
		tag, err = results.ResultReader().Close()
		if err == nil {
			done++
		}
	}
	err = results.Close()
	switch {
	case err != nil && done < len(upserted):
		return upserted[done], err
	case err == nil && tag.String() != "COMMIT":
		return nil, fmt.Errorf("postgres answered the commit with %q", tag)
	}
	return nil, err
}

// badValue finds the row in the context of an error in reading one of its values. Other errors
// can come up rows later, and a server may speak another language; the loop then halves the batch.
var badValue = regexp.MustCompile(`\ACOPY [^,\s]+, line (\d+), column `)

func (db *database) copy(ctx context.Context, p *part) (culprit *egress.Item, err error) {
	_, err = db.conn.CopyFrom(ctx, bytes.NewReader(p.table.copyData(p.items)), p.table.copySQL())
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok {
		if found := badValue.FindStringSubmatch(failure.Where); found != nil {
			if line, _ := strconv.Atoi(found[1]); line >= 1 && line <= len(p.items) {
				culprit = p.items[line-1]
			}
		}
	}
	return culprit, err
}

func (db *database) evict(ctx context.Context, parts []*part, cause error) error {
	if err := db.exec(ctx, "ROLLBACK"); err != nil {
		return err
	}
	names := []string{db.cursors}
	for _, p := range parts {
		names = append(names, p.table.name)
	}
	for _, name := range names {
		if _, err := db.query(ctx, evictSQL, name); err != nil {
			return errors.Join(cause, err)
		}
	}
	return fmt.Errorf("another session holds a lock on one of %s; if this lasts, look in pg_stat_activity: %w", strings.Join(names, ", "), cause)
}

// refusesRow reports whether an error is about what a row holds, and so would come again.
func refusesRow(err error) bool {
	code := sqlState(err)
	switch code {
	case "":
		return false
	case "P0001": // a trigger's RAISE EXCEPTION
		return true
	case "54000": // a value is too large, but also the stop before transaction ids wrap around
		failure, _ := errors.AsType[*pgconn.PgError](err)
		return failure.Routine != "GetNewTransactionId" && failure.Routine != "GetNewMultiXactId"
	}
	return code[:2] == "22" || code[:2] == "23" || code == "54001" // bad data, a constraint, too deep a value
}

// explain names the column where the server does. It leaves out the detail, which quotes the whole row.
func explain(err error) error {
	failure, _ := errors.AsType[*pgconn.PgError](err)
	where := ""
	if found := badValue.FindString(failure.Where); found != "" {
		column, _, _ := strings.Cut(failure.Where[len(found):], ":")
		where = " for its column " + column
	}
	return fmt.Errorf("postgres refused the row%s: %.300s (SQLSTATE %s)", where, failure.Message, failure.Code)
}

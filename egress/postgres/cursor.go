package postgres

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"fmt"

	"sluice/egress"
	"sluice/internal/message"
)

// The cursors' table has two kinds of row:
//
//   - Under "lanes/", a number that each session draws, followed by the lane's message.Cursor.
//     The number makes the swap of any earlier session fail.
//   - Under egress.LedgerPrefix, the values of the egress.Ledger.
//
// A value that is removed leaves its row, with NULL. If the row went, a swap that was waiting
// for its lock would insert one, and pass unchecked.
const (
	cursorTable   = "sluice_cursors"
	cursorColumns = "key text PRIMARY KEY, value bytea"
	sessionBytes  = 8
)

// swapSQL takes an object of {key: [old, new]}. SQL has no statement that raises an error, so
// a bad cast does, and keeps the COMMIT behind it from running. Keys are locked in order, so
// that two hubs cannot deadlock.
const (
	conflictText = "another session has moved a cursor"
	swapSQL      = `WITH swapped AS (
	INSERT INTO %[1]s AS c (key, value)
	SELECT s.key, decode(s.value->>1, 'hex') FROM jsonb_each($1::jsonb) s
	WHERE s.value->>0 IS NULL OR EXISTS (SELECT FROM %[1]s e WHERE e.key = s.key) ORDER BY s.key
	ON CONFLICT (key) DO UPDATE SET value = excluded.value
	WHERE c.value IS NOT DISTINCT FROM decode($1::jsonb->c.key->>0, 'hex') RETURNING 1)
SELECT (CASE WHEN count(*) = (SELECT count(*) FROM jsonb_object_keys($1::jsonb)) THEN '0' ELSE '` + conflictText + `' END)::int FROM swapped`

	movedSQL = `SELECT 1 FROM jsonb_each($1::jsonb) s LEFT JOIN %s c ON c.key = s.key
WHERE c.value IS DISTINCT FROM decode(s.value->>0, 'hex') LIMIT 1`
)

func encodeSwaps(swaps []egress.Swap) []byte {
	inHex := func(value []byte) *string {
		if value == nil {
			return nil
		}
		return new(hex.EncodeToString(value))
	}
	byKey := make(map[string][2]*string, len(swaps))
	for _, swap := range swaps {
		byKey[swap.Key] = [2]*string{inHex(swap.Old), inHex(swap.New)}
	}
	text, _ := json.Marshal(byKey) // which has only strings
	return text
}

// openCursors looks before it creates, since even IF NOT EXISTS needs the right to create.
func (db *database) openCursors(ctx context.Context) error {
	found, err := db.describe(ctx, cursorTable)
	if err == nil && found == nil {
		if err := db.create(ctx, cursorTable, cursorColumns); err != nil {
			return fmt.Errorf("cannot create the table of cursors (%w); grant CREATE on the schema, or run: CREATE TABLE %s (%s)", err, cursorTable, cursorColumns)
		}
		found, err = db.describe(ctx, cursorTable)
	}
	if err != nil {
		return err
	}
	if found == nil {
		return fmt.Errorf("%s is not a table; rename it", cursorTable)
	}
	db.cursors = found.Name
	return nil
}

func (db *database) load(ctx context.Context, key string) ([]byte, error) {
	text, err := db.query(ctx, "SELECT encode(value, 'hex') FROM "+db.cursors+" WHERE key = $1", key)
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", db.cursors, err)
	}
	if text == nil {
		return nil, nil
	}
	return hex.AppendDecode([]byte{}, text)
}

// resume reads the lane's cursor and stores it again as this session's. That commit also waits
// for a synchronous standby to have the last session's, which can be visible before it is safe.
func (s *session) resume(ctx context.Context) (err error) {
	if err := s.db.openCursors(ctx); err != nil {
		return err
	}
	old, err := s.db.load(ctx, s.key)
	if err != nil {
		return err
	}
	if len(old) > sessionBytes {
		s.cursor, err = message.ParseCursor(old[sessionBytes:])
		if err != nil {
			return fmt.Errorf("the row %q of %s: %w", s.key, s.db.cursors, err)
		}
	}
	number := make([]byte, sessionBytes)
	_, _ = rand.Read(number) // never fails
	s.stored = s.cursor.Append(number)
	return s.db.transact(ctx, nil, []egress.Swap{{Key: s.key, Old: old, New: s.stored}})
}

// Load reads a value of the ledger, unless the session has had it. If another hub has changed it since, its swap fails.
func (s *session) Load(ctx context.Context, key string) (value []byte, err error) {
	err = s.ask(ctx, func(ctx context.Context) (err error) {
		var known bool
		if value, known = s.values[key]; known {
			return nil
		}
		if value, err = s.db.load(ctx, key); err == nil {
			s.remember(key, value)
		}
		return err
	})
	return value, err
}

func (s *session) remember(key string, value []byte) {
	const mostValues = 1 << 15
	if s.values == nil || len(s.values) >= mostValues {
		s.values = map[string][]byte{}
	}
	s.values[key] = value
}

// Forgets is false: a table has no retention.
func (s *session) Forgets() bool { return false }

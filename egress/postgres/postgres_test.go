package postgres_test

import (
	"errors"
	"testing"

	"sluice/egress"
	"sluice/egress/postgres"
	"sluice/internal/config"
	"sluice/internal/message"
	"sluice/tests/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func open(t *testing.T, cfg postgres.Config, sender string) egress.Session {
	t.Helper()
	cfg.URL, cfg.CreateTables = config.Secret(harness.SharedPostgres(t).URL()), true
	session, err := postgres.New(cfg, "plant", sender).Open(t.Context(), message.Normal)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(session.Close)
	return session
}

// send delivers one message at a place. An empty payload is a tombstone.
func send(t *testing.T, session egress.Session, table string, place uint64, payload string, swaps ...egress.Swap) error {
	t.Helper()
	mark := message.Mark{Run: 1, Place: place}
	m := &message.Message{ID: message.ID{Run: 1, Seq: place}, Payload: []byte(payload), Tombstone: payload == ""}
	wait, err := session.Send(t.Context(), &egress.Batch{
		Items:  []egress.Item{{Message: m, Topic: table, Key: []byte("k"), Mark: mark}},
		Cursor: message.Cursor{}.With(mark), Swaps: func(int) []egress.Swap { return swaps },
	})
	if err != nil {
		t.Fatal(err)
	}
	return wait(t.Context())
}

func expect(t *testing.T, got, want error, table, rows string) {
	t.Helper()
	stored := harness.SharedPostgres(t).SQL(t, "SELECT string_agg(payload::text, ' ') FROM "+table)
	if !errors.Is(got, want) || stored != rows {
		t.Fatalf("got %v and the rows %q, not %v and %q", got, stored, want, rows)
	}
}

func TestALateCommitOfAnEarlierSessionFails(t *testing.T) {
	first := open(t, postgres.Config{}, "late")
	expect(t, send(t, first, "late", 1, "1"), nil, "late", "1")
	second := open(t, postgres.Config{}, "late")
	if cursor := second.Terms().Cursor; !cursor.Covers(message.Mark{Run: 1, Place: 1}) {
		t.Errorf("the cursor is %v", cursor)
	}
	expect(t, send(t, first, "late", 2, "2"), egress.ErrConflict, "late", "1")
	expect(t, send(t, second, "late", 2, "2"), nil, "late", "1 2")
}

func TestARenamedSiteInheritsItsCursorAndNeverMovesItBack(t *testing.T) {
	first := open(t, postgres.Config{}, "renamed")
	expect(t, send(t, first, "renamed", 1, "1"), nil, "renamed", "1")
	heir := postgres.New(postgres.Config{URL: config.Secret(harness.SharedPostgres(t).URL())}, "works", "renamed")
	inherit := func(want uint64) egress.Session {
		if err := heir.Inherit(t.Context(), message.Normal, "plant"); err != nil {
			t.Fatal(err)
		}
		session, err := heir.Open(t.Context(), message.Normal)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(session.Close)
		if cursor := session.Terms().Cursor; len(cursor) != 1 || cursor[0].Place != want {
			t.Fatalf("the cursor is %v, and not at %d", cursor, want)
		}
		return session
	}
	second := inherit(1)
	expect(t, send(t, first, "renamed", 2, "2"), egress.ErrConflict, "renamed", "1")
	expect(t, send(t, second, "renamed", 2, "2"), nil, "renamed", "1 2")
	inherit(2) // as after a restore from before the rename
}

func TestRowsAreStoredOnlyIfEverySwapHolds(t *testing.T) {
	a, b := open(t, postgres.Config{}, "a"), open(t, postgres.Config{}, "b")
	x, y := []byte("x"), []byte{}
	expect(t, send(t, a, "swapped", 1, "1", egress.Swap{Key: "sites/1", New: x}), nil, "swapped", "1")
	for _, stale := range []egress.Swap{{Key: "sites/1", New: y}, {Key: "sites/1", Old: y, New: x}, {Key: "sites/2", Old: x, New: y}} {
		expect(t, send(t, b, "swapped", 2, "2", egress.Swap{Key: "sites/3", New: x}, stale), egress.ErrConflict, "swapped", "1")
	}
	expect(t, send(t, b, "swapped", 2, "2", egress.Swap{Key: "sites/1", Old: x}), nil, "swapped", "1 2")
	for _, key := range []string{"sites/1", "sites/3"} {
		if value, err := open(t, postgres.Config{}, "c").(egress.Ledger).Load(t.Context(), key); value != nil || err != nil {
			t.Errorf("%s is %q, %v", key, value, err)
		}
	}

	// A row that another hub has stored is a conflict, and no dead letter.
	harness.SharedPostgres(t).SQL(t, "CREATE UNIQUE INDEX ON swapped (id)")
	expect(t, send(t, a, "swapped", 2, "2", egress.Swap{Key: "sites/1", Old: x}), egress.ErrConflict, "swapped", "1 2")
	if err := send(t, a, "swapped", 2, "2"); !errors.As(err, new(*egress.Refusal)) {
		t.Errorf("a true duplicate gave %v", err)
	}
}

func TestASessionReadsAValueOnce(t *testing.T) {
	a, b := open(t, postgres.Config{}, "a"), open(t, postgres.Config{}, "b")
	load := func(want string) {
		t.Helper()
		if value, err := a.(egress.Ledger).Load(t.Context(), "sites/once"); string(value) != want || err != nil {
			t.Errorf("got %q, %v, not %q", value, err, want)
		}
	}
	x, y := []byte("x"), []byte("y")
	load("")
	expect(t, send(t, a, "once", 1, "1", egress.Swap{Key: "sites/once", New: x}), nil, "once", "1")
	load("x")
	expect(t, send(t, b, "once", 2, "2", egress.Swap{Key: "sites/once", Old: x, New: y}), nil, "once", "1 2")
	load("x")
}

func TestATombstoneDeletesItsKeysRow(t *testing.T) {
	s := open(t, postgres.Config{Upsert: []string{"key"}}, "latest")
	expect(t, send(t, s, "latest", 1, "1"), nil, "latest", "1")
	expect(t, send(t, s, "latest", 2, "2"), nil, "latest", "2")
	expect(t, send(t, s, "latest", 3, ""), nil, "latest", "")
}

package message

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestACursorCoversTheHighestPlaceOfEachRun(t *testing.T) {
	marks := rapid.Custom(func(t *rapid.T) Mark {
		return Mark{rapid.Uint64Range(1, 4).Draw(t, "run"), rapid.Uint64().Draw(t, "place")}
	})
	rapid.Check(t, func(t *rapid.T) {
		var cursor Cursor
		held := rapid.SliceOf(marks).Draw(t, "held")
		for _, m := range held {
			old, before := cursor, slices.Clone(cursor)
			if cursor = cursor.With(m); !slices.Equal(old, before) {
				t.Fatalf("With changed %v to %v", before, old)
			}
		}
		cursor, err := ParseCursor(cursor.Append(nil))
		if err != nil {
			t.Fatal(err)
		}
		for _, m := range append(rapid.SliceOf(marks).Draw(t, "asked"), held...) {
			want := slices.ContainsFunc(held, func(h Mark) bool { return h.Run == m.Run && h.Place >= m.Place })
			if cursor.Covers(m) != want {
				t.Fatalf("%v covering %v should be %v", cursor, m, want)
			}
		}
	})
}

func TestACursorForgetsTheRunLongestUnused(t *testing.T) {
	var cursor Cursor
	for run := range uint64(CursorRuns) {
		cursor = cursor.With(Mark{run + 1, 5})
	}
	cursor = cursor.With(Mark{1, 6}).With(Mark{1000, 1})
	if len(cursor) != CursorRuns || !cursor.Covers(Mark{1, 6}) || cursor.Covers(Mark{2, 5}) || !cursor.Covers(Mark{3, 5}) {
		t.Errorf("the cursor is %v", cursor)
	}
}

func TestAnUnreadableCursorIsNotAnEmptyOne(t *testing.T) {
	stored := Cursor{{7, 300, ""}}.Append(nil)
	for _, data := range [][]byte{nil, {3}, stored[:len(stored)-1], make(Cursor, CursorRuns+1).Append(nil)} {
		if cursor, err := ParseCursor(data); err == nil {
			t.Errorf("%x was read as %v", data, cursor)
		}
	}
}

func TestACursorKeepsItsGapsAndIsPlainWithoutThem(t *testing.T) {
	cursor := Cursor{{7, 300, "gaps"}}.With(Mark{8, 1}).With(Mark{7, 400}).UpTo(Mark{7, 350})
	got, err := ParseCursor(cursor.Append(nil))
	if want := (Cursor{{8, 1, ""}, {7, 350, "gaps"}}); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
	if stored := cursor[:1].Append(nil); stored[0] != plainCursor {
		t.Errorf("a released edge could not read %x", stored)
	}
}

func FuzzParseCursor(f *testing.F) {
	f.Add(Cursor{{7, 300, ""}, {8, 1, ""}}.Append(nil))
	f.Add(Cursor{{7, 300, "gaps"}, {8, 1, ""}}.Append(nil))
	f.Fuzz(func(t *testing.T, data []byte) {
		if cursor, err := ParseCursor(data); err == nil {
			if again, err := ParseCursor(cursor.Append(nil)); err != nil || !slices.Equal(again, cursor) {
				t.Fatalf("%v was read back as %v, %v", cursor, again, err)
			}
		}
	})
}

package routing

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sluice/internal/message"
)

func TestDecodeAndLookupPutTheirResultsWhereAsked(t *testing.T) {
	table := filepath.Join(t.TempDir(), "assets.csv")
	if err := os.WriteFile(table, []byte("id,hall\n7,north\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	lookup := `lookup: {table: ` + table + `, key: "{payload.id}"`
	const packed = `decode: {format: binary, fields: [{name: t, type: int16}], field: d`
	for _, c := range []struct{ rule, in, want string }{ // a want that starts with ! is part of an error
		{`decode: {format: kv, field: m}`, `{"a":0,"m":"a=1 b=2","host":"h"}`, `{"m":"a=1 b=2","host":"h","a":1,"b":2}`},
		{`decode: {format: kv, field: m, into: payload}`, `{"m":"a=1","host":"h"}`, `{"a":1}`},
		{`decode: {format: kv, into: x.y}`, `a=1`, `{"x":{"y":{"a":1}}}`},
		{`decode: {format: kv, field: m}`, `{"n":1}`, `!payload.m is missing`},
		{`decode: {format: json, field: m}`, `{"m":"[1]"}`, `!name one for it with into`},
		{packed + `, into: d}`, `{"d":"//4="}`, `{"d":{"t":-2}}`},
		{packed + `, encoding: hex}`, `{"d":"FF FE"}`, `{"d":"FF FE","t":-2}`},
		{packed + `}`, `{"d":"AA"}`, `!decode: payload.d: at byte 1: the payload ends too soon`},
		{lookup + `, into: asset}`, `{"id":7}`, `{"id":7,"asset":{"id":7,"hall":"north"}}`},
		{lookup + `}`, `{"id":"7","v":1}`, `{"v":1,"id":"7","hall":"north"}`},
		{lookup + `}`, `{"id":8}`, `{"id":8}`},
		{lookup + `, missing: drop}`, `{}`, `!dropped`},
		{lookup + `, missing: dead}`, `{"id":8}`, `!lookup: there is no row for "8"`},
	} {
		r, err := withRules(t, "rules: [{"+c.rule+"}]")
		if err != nil {
			t.Fatal(err)
		}
		m := &message.Message{Topic: "plant/a", Payload: []byte(c.in)}
		targets, err := r.Render(m, "core", nil)
		fault, fails := strings.CutPrefix(c.want, "!")
		if fails != (err != nil) || fails && !strings.Contains(err.Error(), fault) || !fails && string(targets[0].Of(m).Payload) != c.want {
			t.Errorf("%s of %s: %+v, %v; want %s", c.rule, c.in, targets, err, c.want)
		}
		_, _ = r.Render(m, "another", nil)
		if missed := strings.HasPrefix(c.rule, "lookup") && !strings.Contains(c.want, "north"); missed != (r.Stats().MissingRows == 1) {
			t.Errorf("%s of %s: %d rows were missing", c.rule, c.in, r.Stats().MissingRows)
		}
	}
}

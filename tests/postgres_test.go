package tests

import (
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"sluice/internal/load"
	"sluice/tests/harness"
	"sluice/tls/tlstest"
)

// A postgresSite sends each message to the table that its topic names, in a schema of its own.
type postgresSite struct {
	*harness.Sluice
	t           *testing.T
	db          *harness.Postgres
	schema, web string
}

func newSchema(t *testing.T) *postgresSite {
	s := &postgresSite{t: t, db: harness.SharedPostgres(t), schema: harness.Unique("s"), web: harness.Addr(t)}
	s.db.SQL(t, "CREATE SCHEMA "+s.schema)
	return s
}

func startPostgresSite(t *testing.T, setUp, settings string) *postgresSite {
	s := newSchema(t)
	s.sql(setUp)
	s.Sluice = harness.StartSluice(t, fmt.Sprintf(`
site: plant-7
ingress: {web: {type: http, listen: %q}}
egress: {db: {type: postgres, url: %q, schema: %s, %s}}
routes:
  - {name: fixed, match: "in/#", to: [{egress: db, topic: readings}]}
  - {name: named, match: "to/#", to: [{egress: db, topic: "{headers.table}"}]}
`, s.web, s.db.URL(), s.schema, settings))
	return s
}

func (s *postgresSite) sql(statements string) string {
	s.t.Helper()
	return s.db.SQL(s.t, "SET search_path = "+s.schema+"; SET timezone = 'UTC';"+statements)
}

func (s *postgresSite) post(path, table string, payloads ...string) {
	s.t.Helper()
	for _, payload := range payloads {
		req, _ := http.NewRequest(http.MethodPost, "http://"+s.web+"/v1/publish/"+path, strings.NewReader(payload))
		req.Header.Set("Header-Table", table)
		resp, err := http.DefaultClient.Do(req)
		if err != nil || resp.StatusCode != http.StatusAccepted {
			s.t.Fatalf("publishing: %v, %v", resp, err)
		}
		resp.Body.Close()
	}
}

// together has what publish sends share a batch.
func (s *postgresSite) together(publish func()) {
	s.Run("pause", "db")
	publish()
	s.Run("resume", "db")
	s.WaitStatus("egress.db.backlog", 0)
}

func (s *postgresSite) expect(query string, rows ...string) {
	s.t.Helper()
	if got, want := s.sql(query), strings.Join(rows, "\n"); got != want {
		s.t.Errorf("%s gave\n%s\nnot\n%s", query, got, want)
	}
}

func (s *postgresSite) expectDead(reasons ...string) {
	s.t.Helper()
	s.WaitStatus("egress.db.dead", len(reasons))
	letters := s.Run("dead", "list", "--json")
	for _, reason := range reasons {
		if !strings.Contains(letters, reason) {
			s.t.Errorf("no dead letter says %q:\n%s", reason, letters)
		}
	}
}

func TestPostgresCreatesTablesAndNothingOfAMessageIsSQL(t *testing.T) {
	t.Parallel()
	s := startPostgresSite(t, "CREATE TABLE kept (x int)", "create_tables: true")
	if said, _, _ := s.Try("doctor"); !strings.Contains(said, "the table readings will be created") {
		t.Errorf("the doctor said:\n%s", said)
	}
	s.together(func() {
		s.post("in/a?key=%27%29%3B--", "", `{"n": 12345678901234567890, "s": "'); DROP TABLE kept; --\\.\n"}`)
		s.post("in/b?key=%00%FF", "", "\uFEFF[1]", "not JSON", `"\u0000"`, "")
		for _, table := range []string{`x"; DROP TABLE kept; --`, "Sluice_Cursors", "pg_catalog.pg_class", "Line/1"} {
			s.post("to/x", table, "1")
		}
	})
	s.expect("SELECT site, topic, key, payload, now() - time < '1h', id <> '' FROM readings",
		`plant-7|in/a|');--|{"n": 12345678901234567890, "s": "'); DROP TABLE kept; --\\.\n"}|t|t`, `plant-7|in/b|\x00ff|[1]|t|t`, `plant-7|in/b|\x00ff||t|t`)
	s.expect("SELECT tablename FROM pg_tables WHERE schemaname = current_schema() ORDER BY 1",
		"_sluice_cursors", "kept", "line_1", "pg_catalog_pg_class", "readings", "sluice_cursors", "x___drop_table_kept__--")
	s.expectDead("column payload", "unsupported Unicode escape")
}

func TestPostgresFillsMappedColumnsAndRefusesOnlyTheBadRows(t *testing.T) {
	t.Parallel()
	s := startPostgresSite(t,
		`CREATE TABLE readings (n serial, at timestamp, name varchar(12), value float8 CHECK (value < 100), count bigint, tags jsonb, raw bytea)`,
		`columns: {at: payload.time, Name: payload.name, value: payload.air.PM2.5, count: payload.count, tags: payload.tags, raw: key}`)
	s.together(func() {
		s.post("in/a?key=%00", "",
			`{"time":"2030-05-06T09:08:09.5+02:00","name":"a\tb\\N\r\n\\.","air":{"PM2.5":20.5},"count":9007199254740993,"tags":{"unit":"C"}}`,
			`{"count":"many"}`, `{"air":{"PM2.5":100}}`, `{"name":"longer than twelve"}`, `{"name":"cut`,
			`{"time":1904281689500,"name":"","air":{"PM2.5":true},"count":2.0,"tags":"x"}`, `{"name":null}`)
	})
	s.expect("SELECT at, to_json(name), value, count, tags, raw FROM readings ORDER BY n",
		`2030-05-06 07:08:09.5|"a\tb\\N\r\n\\."|20.5|9007199254740993|{"unit": "C"}|\x00`, `2030-05-06 07:08:09.5|""|1|2|"x"|\x00`, `|||||\x00`)
	s.expectDead("column count", "readings_value_check", "too long", "not JSON")
}

func TestPostgresUpsertsEachKeysLastValue(t *testing.T) {
	t.Parallel()
	s := startPostgresSite(t, "CREATE TABLE readings (key varchar(3), payload jsonb CHECK (payload <> '13'))", "upsert: [key]")
	s.post("in/a?key=a", "", "1")
	harness.Eventually(t, "the advice", func() bool { return strings.Contains(s.Status("egress.db").Raw, "CREATE UNIQUE INDEX") })
	s.sql("CREATE UNIQUE INDEX ON readings (key)")
	s.WaitStatus("egress.db.backlog", 0)
	s.together(func() {
		s.post("in/a?key=a", "", "2", "3")
		s.post("in/a?key=b", "", "12", "13")
		s.post("in/a?key=long", "", "4")
		s.post("in/a", "", "5")
		s.post("in/a?key=c", "", "6")
	})
	s.expect("SELECT * FROM readings ORDER BY key", "a|3", "b|12", "c|6")
	s.expectDead("readings_payload_check", "too long", "nothing for the column key")
}

func TestPostgresParksWhatATableCannotTakeYet(t *testing.T) {
	t.Parallel()
	s := startPostgresSite(t, "CREATE TABLE readings (id serial, payload text); CREATE TABLE strict (payload text, owner int NOT NULL)", "")
	for _, table := range []string{"absent", "strict"} {
		s.post("to/x", table, "first", "second")
	}
	s.post("in/a", "", "flows")
	s.WaitStatus("egress.db.[delivered,backlog,dead]", "[1,4,0]")
	s.sql("CREATE TABLE absent (payload text); ALTER TABLE strict ALTER owner SET DEFAULT 7")
	s.WaitStatus("egress.db.backlog", 0)
	s.expect("TABLE readings; TABLE absent; TABLE strict", "1|flows", "first", "second", "first|7", "second|7")
}

// The unique index would make a dead letter of any row that came twice, and lets a frozen hub's
// open transaction stand in the way of the next.
func TestPostgresHasEachRowOnceThroughAChangeOfHub(t *testing.T) {
	t.Parallel()
	s, ca := newSchema(t), tlstest.New(t)
	s.sql(`CREATE TABLE plain (n serial, payload text); CREATE TABLE keyed (n serial, id text UNIQUE, payload text);
CREATE TABLE gate (); CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
	WHILE EXISTS (SELECT FROM ` + s.schema + `.gate) LOOP PERFORM pg_sleep(0.05); END LOOP; RETURN NULL;
END $$; CREATE TRIGGER pass AFTER INSERT ON keyed EXECUTE FUNCTION pass()`)
	var hubs [2]linkSite
	for i := range hubs {
		name, link := fmt.Sprint("hub-", i), harness.Addr(t)
		hubs[i] = linkSite{link: link, Sluice: harness.StartSluice(t, fmt.Sprintf(`
site: %s
ingress: {sites: {type: link, listen: %q, %s}}
egress: {db: {type: postgres, url: %q, schema: %s}}
routes: [{name: up, match: "#", to: [{egress: db, topic: plain}, {egress: db, topic: keyed}]}]
`, name, link, tlsKey(ca.Issue(name)), s.db.URL(), s.schema))}
	}
	devices := harness.Addr(t)
	edge := harness.StartSluice(t, fmt.Sprintf(`
site: plant-7
ingress: {devices: {type: mqtt, listen: %q}}
egress: {central: {type: link, address: [%q, %q], %s}}
routes: [{name: up, match: "#", to: [{egress: central}]}]
`, devices, hubs[0].link, hubs[1].link, tlsKey(ca.Issue("plant-7"))))
	run := load.Fleet{Addr: devices, Devices: 2, Rate: 20, QoS2: true}.Start(t.Context())
	hubs[0].awaitGrowth(t, "egress.db.delivered", 20)

	t.Log("the first hub freezes with rows written and not committed")
	s.sql("INSERT INTO gate DEFAULT VALUES")
	harness.Eventually(t, "a COPY to wait at the gate", func() bool {
		return s.sql("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND query LIKE 'COPY "+s.schema+".%'") != "0"
	})
	hubs[0].Signal(syscall.SIGSTOP)
	s.sql("DELETE FROM gate")
	hubs[1].awaitGrowth(t, "egress.db.delivered", 20)

	t.Log("it wakes with its old backlog, and takes over from the second, which is killed with one")
	hubs[0].Signal(syscall.SIGCONT)
	hubs[1].Run("pause", "db")
	hubs[1].awaitGrowth(t, "egress.db.backlog", 20)
	hubs[1].Kill()
	hubs[0].awaitGrowth(t, "egress.db.delivered", 40)
	hubs[1].Start()
	hubs[1].Run("resume", "db")

	ledger, err := run.Stop(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	edge.WaitStatus("egress.central.backlog", 0)
	for _, hub := range hubs {
		hub.WaitStatus("egress.db.[backlog,dead]", "[0,0]")
	}
	for _, table := range []string{"plain", "keyed"} {
		report := ledger.Check(strings.Split(s.sql("SELECT payload FROM "+table+" ORDER BY n"), "\n"))
		if report.Err() != nil || report.Acked == 0 {
			t.Errorf("%s: %v", table, report)
		}
	}
}

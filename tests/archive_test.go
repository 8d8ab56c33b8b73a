package tests

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"sluice/egress"
	"sluice/egress/s3"
	"sluice/internal/config"
	"sluice/internal/message"
	"sluice/tests/harness"
)

func TestArchive(t *testing.T) {
	t.Parallel()
	weed := harness.StartSeaweedFS(t, nil)
	t.Run("a batch that half landed is not repeated", func(t *testing.T) { testHalfLandedBatch(t, weed) })
	t.Run("replay and offload", func(t *testing.T) { testReplayAndOffload(t, weed) })
}

func TestACommandNamesTheFaultInTheBucketThatItWouldOffloadTo(t *testing.T) {
	t.Parallel()
	s := harness.NewSluice(t, `
egress:
  local: {type: log}
  cold: {type: s3, endpoint: "${SLUICE_TEST_UNSET}", bucket: readings, offload: {local: 1KiB}}
routes: [{name: all, match: "#", to: [{egress: local}]}]`)
	if _, stderr, code := s.Try("bench", "local"); code != 1 || !strings.Contains(stderr, "SLUICE_TEST_UNSET is not set") {
		t.Errorf("got %d: %s", code, stderr)
	}
}

func testHalfLandedBatch(t *testing.T, weed *harness.SeaweedFS) {
	var failing atomic.Value // what the paths of failing requests hold
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: weed.Addr})
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if part, _ := failing.Load().(string); part != "" && r.Method == http.MethodPut && strings.Contains(r.URL.Path, part) {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		proxy.ServeHTTP(w, r)
	}))
	defer front.Close()
	named := func(site string) *s3.Bucket {
		bucket, err := s3.New(s3.Config{Endpoint: front.URL, Bucket: harness.Bucket, Prefix: "half", AccessKey: harness.User, SecretKey: config.Secret(harness.Password)}, site, "w")
		if err != nil {
			t.Fatal(err)
		}
		return bucket
	}
	bucket := named("plant")
	hour := time.Date(2030, 5, 6, 23, 0, 0, 0, time.UTC)
	var items []egress.Item
	for i := range uint64(8) {
		items = append(items, egress.Item{Topic: "t", Mark: message.Mark{Run: 1, Place: i + 1}, Message: &message.Message{
			ID: message.ID{Run: 1, Seq: i}, Site: "ab"[i%2:][:1], Topic: "t", Payload: fmt.Append(nil, i),
			Time: hour.Add(time.Duration(i) * 10 * time.Minute).UnixNano(),
		}})
	}
	// Each try is batched differently, as after a restart or a timeout.
	try := func(upTo int) error {
		session, err := bucket.Open(t.Context(), message.Normal)
		if err != nil {
			t.Fatal(err)
		}
		held := session.Terms().Cursor
		rest := slices.DeleteFunc(slices.Clone(items[:upTo]), func(item egress.Item) bool { return held.Covers(item.Mark) })
		wait, _ := session.Send(t.Context(), &egress.Batch{Items: rest, Cursor: held.With(items[upTo-1].Mark)})
		return wait(t.Context())
	}
	for _, step := range []struct {
		upTo  int
		fails string
	}{{3, "cursors"}, {5, "site=b"}, {2, ""}, {7, "site=b"}, {8, ""}} {
		if failing.Store(step.fails); (try(step.upTo) != nil) != (step.fails != "") {
			t.Fatalf("%+v went otherwise", step)
		}
		// The site is renamed with a batch half landed. Inheriting again, as after a restore, changes nothing.
		if step.upTo == 5 || bucket.Site() == "works" {
			bucket = named("works")
			failing.Store("")
			if err := bucket.Inherit(t.Context(), message.Normal, "plant"); err != nil {
				t.Fatal(err)
			}
		}
	}
	for want, c := range map[string]struct {
		site         string
		since, until time.Time
	}{"02461357": {}, "67": {since: hour.Add(time.Hour)}, "135": {site: "b", until: hour.Add(time.Hour)}} {
		got := ""
		err := bucket.Read(context.Background(), c.site, c.since, c.until, func(item *egress.Item) error {
			got += string(item.Message.Payload)
			return nil
		})
		if err != nil || got != want {
			t.Errorf("%+v gave %s, not %s: %v", c, got, want, err)
		}
	}
}

func testReplayAndOffload(t *testing.T, weed *harness.SeaweedFS) {
	var mu sync.Mutex
	var records []gjson.Result
	hook := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		mu.Lock()
		defer mu.Unlock()
		records = append(records, gjson.ParseBytes(body).Array()...)
	}))
	defer hook.Close()
	take := func() (taken []gjson.Result) {
		mu.Lock()
		defer mu.Unlock()
		taken, records = records, nil
		return taken
	}
	addr := harness.Addr(t)
	s := harness.StartSluice(t, fmt.Sprintf(`
site: plant-7
ingress: {devices: {type: mqtt, listen: %q}}
egress:
  cold: {%s, batch_time: 500ms, offload: {core: 1KiB}}
  local: {type: log}
  core: {type: http, url: %q, batch: 100}
routes:
  - {name: all, from: devices, match: "{kind}/#", to: [{egress: cold}, {egress: local}, {egress: core, topic: "core.{kind}"}]}
`, addr, weed.Settings(), hook.URL))
	drain := func() {
		for _, name := range []string{"cold", "local", "core"} {
			s.WaitStatus("egress."+name+".backlog", 0)
		}
	}
	large := strings.Repeat("large ", 1000)
	harness.Publish(t, addr, "a/1", "before", large, "after")
	harness.Publish(t, addr, "b/1", "other")
	drain()
	first := take()
	if len(first) != 4 || first[1].Get("headers.content-type").Str != egress.PointerType {
		t.Fatalf("the core got %v", first)
	}
	pointer := gjson.Parse(first[1].Get("payload").Str)
	_, stored := weed.Do(http.MethodGet, strings.TrimPrefix(pointer.Get("url").Str, "s3://"+harness.Bucket), "")
	if stored != large || pointer.Get("sha256").Str != fmt.Sprintf("%x", sha256.Sum256([]byte(large))) {
		t.Errorf("%s points to %.40q", pointer, stored)
	}

	later := first[3].Get("time").Str
	for args, want := range map[string][]gjson.Result{
		"cold core": first, "local core": first, "cold core --since " + later: first[3:], "local core --until " + later: first[:3],
		"cold core --match b/#": first[3:], "cold core --site elsewhere": nil, "cold core --dry-run": nil,
	} {
		out := s.Run(strings.Fields("replay " + args)...)
		if got := take(); fmt.Sprint(got) != fmt.Sprint(want) {
			t.Errorf("replay %s said %s and sent\n%v, not\n%v", args, out, got, want)
		}
	}
	if _, stderr, code := s.Try("replay", "cold", "local"); code != 1 || !strings.Contains(stderr, "stop it first") {
		t.Errorf("replay into a log that is in use gave %d: %s", code, stderr)
	}

	result := gjson.Parse(s.Run("bench", "core", "--duration", "200ms", "--rate", "500", "--json")).Get("0")
	if got := take(); int64(len(got)) != result.Get("messages").Int()+1 || got[0].Get("topic").Str != "sluice/bench" || result.Get("p50_ms").Float() <= 0 {
		t.Errorf("bench sent %d messages, and said %s", len(got), result)
	}

	harness.Publish(t, addr, "a/1", "live")
	drain()
	if got := take(); len(got) != 1 || s.Status("egress.core.delivered").Int() != 5 {
		t.Errorf("the gateway's own delivery was disturbed: %v", got)
	}
}

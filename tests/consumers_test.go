package tests

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"sluice/tests/harness"
)

// number publishes the numbers from one and before another, in one batch.
func (s *webSite) number(topic string, from, before int) (lines string) {
	s.t.Helper()
	var b strings.Builder
	for n := from; n < before; n++ {
		fmt.Fprintln(&b, n)
	}
	// A connection from before a kill may be tried first, so the request must be one that can be repeated.
	header := http.Header{"Content-Type": {"application/x-ndjson"}, "Idempotency-Key": {fmt.Sprint(topic, from)}}
	if status := s.post("/v1/publish/"+topic, b.String(), header); status != http.StatusAccepted {
		s.t.Fatalf("the batch got %d", status)
	}
	return b.String()
}

func TestStompPyHasDurableSubscriptionsThroughAKill(t *testing.T) {
	t.Parallel()
	python, s := harness.Python(t, "stomp"), startWebSite(t, routeEverything)
	subscribe := func(headers string, messages int, want string) {
		t.Helper()
		got := harness.Output(t, "", python, "testdata/clients/durable.py", harness.Port(s.stomp), headers, strconv.Itoa(messages))
		if !strings.HasPrefix(got+"\n", want) {
			t.Errorf("%s got %q, want %q", headers, got, want)
		}
	}
	dialects := []string{`{"activemq.subscriptionName":"all","activemq.prefetchSize":"2"}`, `{"durable":"true","auto-delete":"false"}`}
	for _, headers := range dialects {
		subscribe(headers, 0, "")
	}
	want := s.number("plant/pump", 0, 10)
	s.Kill()
	s.Start()
	for _, headers := range dialects {
		subscribe(headers, 10, want)
	}
	subscribe(`{"x-max-length":"5"}`, 0, "error: the header x-max-length is not supported")
}

var queueEvent = regexp.MustCompile(`id: (\S+)\ndata: .*"payload":"(\d+)".*\n\n`)

func TestCurlLosesNothingOfAQueue(t *testing.T) {
	t.Parallel()
	curl, s := harness.Need(t, "curl"), startWebSite(t, routeEverything)
	const total = 5000
	s.number("$queue/jobs", 0, total)
	// read starts curl, requires that these numbers come first, and returns the last one's id.
	read := func(from, before int, lastID string) (id string, client *harness.Process) {
		t.Helper()
		client = harness.Start(t, exec.Command(curl, "-sN", "--noproxy", "*", "-H", "Last-Event-ID:"+lastID, "http://"+s.web+"/v1/subscribe/$queue/jobs"))
		client.WaitLog(fmt.Sprintf(`"payload":"%d"`, before-1))
		var events [][]string
		harness.Eventually(t, "whole events", func() bool {
			events = queueEvent.FindAllStringSubmatch(client.Log(), before-from)
			return len(events) == before-from
		})
		for i, event := range events {
			if event[2] != strconv.Itoa(from+i) {
				t.Fatalf("%s came where %d was due", event[2], from+i)
			}
		}
		return events[len(events)-1][1], client
	}
	_, client := read(0, 100, "")
	s.Kill()
	client.Kill()
	s.Start()
	id, client := read(0, 1000, "")
	client.Kill()
	id, client = read(1000, 3000, id)
	s.Kill()
	client.Kill()
	s.Start()
	read(3000, total, id)
}

func TestEventSourceGetsAQueueOnceThroughAKill(t *testing.T) {
	t.Parallel()
	s := &webSite{t: t, web: harness.Addr(t)}
	var mu sync.Mutex
	var got string
	page := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			text, _ := io.ReadAll(r.Body)
			mu.Lock()
			defer mu.Unlock()
			got = string(text)
			return
		}
		fmt.Fprintf(w, `<!doctype html><script>
let got = "";
new EventSource("http://%s/v1/subscribe/$queue/jobs").onmessage = (e) => { got += JSON.parse(e.data).payload + "\n"; };
(async () => { for (;;) { await fetch("/", {method: "POST", body: got}); await new Promise((r) => setTimeout(r, 100)); } })();
</script>`, s.web)
	}))
	t.Cleanup(page.Close)
	s.Sluice = harness.StartSluice(t, fmt.Sprintf("ingress: {web: {type: http, listen: %q, origins: [%q]}}", s.web, page.URL))
	await := func(want string) {
		t.Helper()
		harness.Eventually(t, "the events", func() bool {
			mu.Lock()
			defer mu.Unlock()
			if !strings.HasPrefix(want, got) {
				t.Fatalf("the page has %q", got)
			}
			return got == want
		})
	}
	want := s.number("$queue/jobs", 0, 500)
	harness.StartChromium(t, page.URL)
	await(want)
	want += s.number("$queue/jobs", 500, 3000)
	s.Kill()
	s.Start()
	await(want + s.number("$queue/jobs", 3000, 3100))
}

func TestOnlyWhatWasReadLeavesAQueue(t *testing.T) {
	t.Parallel()
	s := startWebSite(t, routeEverything)
	open := func() (*http.Response, *bufio.Reader) {
		r, err := http.Get("http://" + s.web + "/v1/subscribe/$queue/jobs")
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = r.Body.Close() })
		return r, bufio.NewReader(r.Body)
	}
	expect := func(events *bufio.Reader, n int) {
		t.Helper()
		line, err := "", error(nil)
		for err == nil && !strings.HasPrefix(line, "data: ") {
			line, err = events.ReadString('\n')
		}
		if !strings.Contains(line, fmt.Sprintf(`"payload":"%d"`, n)) {
			t.Fatalf("got %q where %d was due: %v", line, n, err)
		}
	}
	const total = 300 // more than the client's buffers take from the socket, and less than that holds
	s.number("$queue/jobs", 0, total)
	first, events := open()
	expect(events, 0)
	time.Sleep(time.Second) // so that the rest is not in doubt merely for being recent
	_ = first.Body.Close()

	second, events := open()
	for n := range total {
		expect(events, n)
	}
	var reading sync.WaitGroup
	reading.Go(func() { _, _ = io.Copy(io.Discard, second.Body) })
	s.Stop()
	s.Start()
	reading.Wait()
	s.number("$queue/jobs", total, total+1)
	_, events = open()
	expect(events, total)
}

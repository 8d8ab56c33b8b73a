// Package console_test drives the console in Chromium, against live gateways, with the
// clicks and keys of a user. Every test also fails if the page throws, breaks its content
// policy, or asks for anything but the routes that the manual lists, on its own gateway.
package console_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"
	"github.com/tidwall/gjson"

	"sluice/tests/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

type params = map[string]any

// A tab speaks the DevTools protocol to one page. The test's goroutine owns it, but for
// the fields under mu.
type tab struct {
	t       *testing.T
	conn    *websocket.Conn
	calls   int64
	answers chan gjson.Result
	origins []string // of the consoles that it has been sent to

	mu       sync.Mutex
	requests []string
	faults   []string
}

// elsewhere is a name that the browser resolves to loopback, and treats as another machine's.
const elsewhere = "gateway.test"

// open starts a browser on the console at this host and port.
func open(t *testing.T, link string) *tab {
	t.Helper()
	debug := harness.Addr(t)
	harness.StartChromium(t, "about:blank", "--remote-debugging-port="+harness.Port(debug), "--hide-scrollbars",
		"--host-resolver-rules=MAP "+elsewhere+" 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
	var socket string
	harness.Eventually(t, "Chromium's tab", func() bool {
		resp, err := http.Get("http://" + debug + "/json/list")
		if err != nil {
			return false
		}
		defer resp.Body.Close()
		list, _ := io.ReadAll(resp.Body)
		socket = gjson.GetBytes(list, `#(type=="page").webSocketDebuggerUrl`).String()
		return socket != ""
	})
	conn, _, err := websocket.Dial(t.Context(), socket, nil) //nolint:bodyclose // the library owns it
	if err != nil {
		t.Fatal(err)
	}
	conn.SetReadLimit(64 << 20)
	b := &tab{t: t, conn: conn, answers: make(chan gjson.Result, 1)}
	go b.listen()
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the page said:\n%s", b.text("body"))
		}
		_ = conn.CloseNow()
		b.checkConduct()
	})
	for _, domain := range []string{"Runtime", "Log", "Network"} {
		b.call(domain+".enable", nil)
	}
	b.call("Emulation.setFocusEmulationEnabled", params{"enabled": true})
	b.look(desktop, "light")
	b.navigate(link)
	return b
}

// navigate opens a console, which may be another gateway's.
func (b *tab) navigate(link string) {
	b.t.Helper()
	origin, _, _ := strings.Cut(link, "/#")
	b.origins = append(b.origins, regexp.QuoteMeta(strings.TrimSuffix(origin, "/")))
	b.call("Page.navigate", params{"url": link})
}

func (b *tab) listen() {
	defer close(b.answers)
	for {
		_, data, err := b.conn.Read(context.Background())
		if err != nil {
			return
		}
		m := gjson.ParseBytes(data)
		if m.Get("id").Exists() {
			b.answers <- m
			continue
		}
		b.mu.Lock()
		switch event, p := m.Get("method").Str, m.Get("params"); {
		case event == "Network.requestWillBeSent":
			b.requests = append(b.requests, p.Get("request.method").Str+" "+p.Get("request.url").Str)
		case event == "Runtime.exceptionThrown", event == "Log.entryAdded" && p.Get("entry.source").Str == "security",
			event == "Runtime.consoleAPICalled" && p.Get("type").Str == "error":
			b.faults = append(b.faults, p.Raw)
		}
		b.mu.Unlock()
	}
}

func (b *tab) checkConduct() {
	manual, err := os.ReadFile("../../docs/api.md")
	if err != nil {
		b.t.Fatal(err)
	}
	var routes []string
	for _, m := range regexp.MustCompile("`([A-Z]+) (/[\\w/]*)").FindAllStringSubmatch(string(manual), -1) {
		routes = append(routes, m[1]+" ("+strings.Join(b.origins, "|")+")"+regexp.MustCompile("[A-Z]+").ReplaceAllString(m[2], "[^/]+"))
	}
	listed := regexp.MustCompile(`^(` + strings.Join(routes, "|") + `)(\?.*)?$`)
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.requests) == 0 {
		b.t.Error("no request was seen")
	}
	for _, request := range b.requests {
		if !listed.MatchString(request) {
			b.t.Errorf("the page asked for %s", request)
		}
	}
	for _, fault := range b.faults {
		b.t.Errorf("the page failed: %s", fault)
	}
}

func (b *tab) call(method string, p params) gjson.Result {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), harness.Patience)
	defer cancel()
	b.calls++
	if p == nil {
		p = params{}
	}
	if err := wsjson.Write(ctx, b.conn, params{"id": b.calls, "method": method, "params": p}); err != nil {
		b.t.Fatal(err)
	}
	select {
	case answer := <-b.answers:
		if strings.Contains(answer.Get("error.message").Str, "navigated") { // the page that was asked has gone
			return gjson.Result{}
		}
		if !answer.Get("result").Exists() || answer.Get("result.exceptionDetails").Exists() {
			b.t.Fatalf("%s %v: %s", method, p, answer.Raw)
		}
		return answer.Get("result")
	case <-ctx.Done():
		b.t.Fatalf("Chromium did not answer %s", method)
		return gjson.Result{}
	}
}

// eval gives the value of a script, in which each %s stands for an argument as JSON.
func (b *tab) eval(script string, args ...any) gjson.Result {
	b.t.Helper()
	for _, arg := range args {
		quoted, _ := json.Marshal(arg)
		script = strings.Replace(script, "%s", string(quoted), 1)
	}
	return b.call("Runtime.evaluate", params{"expression": "{" + script + "}", "returnByValue": true}).Get("result.value")
}

// text gives what a user sees of the elements, with single spaces.
func (b *tab) text(selector string) string {
	b.t.Helper()
	return b.eval(`[...document.querySelectorAll(%s)].map((e) => e.innerText).join(" ").replace(/\s+/g, " ").trim()`, selector).Str
}

// sees waits until the elements' text matches a pattern, and returns its last group.
func (b *tab) sees(selector, pattern string) string {
	b.t.Helper()
	var found []string
	harness.Eventually(b.t, fmt.Sprintf("%s to show %s", selector, pattern), func() bool {
		found = regexp.MustCompile(pattern).FindStringSubmatch(b.text(selector))
		return found != nil
	})
	return found[len(found)-1]
}

// lacks waits until the elements' text no longer holds this.
func (b *tab) lacks(selector, text string) {
	b.t.Helper()
	harness.Eventually(b.t, fmt.Sprintf("%s to lose %s", selector, text), func() bool { return !strings.Contains(b.text(selector), text) })
}

// figure is sees for a number.
func (b *tab) figure(selector, pattern string) int {
	b.t.Helper()
	n, err := strconv.Atoi(strings.ReplaceAll(b.sees(selector, pattern), ",", ""))
	if err != nil {
		b.t.Fatal(err)
	}
	return n
}

// nameOf is a script's function that gives a control's accessible name.
const nameOf = `const nameOf = (e) => e.ariaLabel ?? (e.labels?.[0]?.firstChild ?? e).textContent;`

// click presses the mouse on the first control whose name begins so, in the dialog if one is open.
// A refresh can move the control from under the mouse, and such a click is void and made again.
func (b *tab) click(name string) {
	b.t.Helper()
	b.clickAmong("a, button, input, textarea", name)
}

func (b *tab) clickAmong(selector, name string) {
	b.t.Helper()
	harness.Eventually(b.t, "a control named "+name, func() bool {
		at := b.eval(nameOf+`
			const all = (document.querySelector("dialog") ?? document).querySelectorAll(%s);
			const control = [...all].find((e) => e.checkVisibility() && nameOf(e).startsWith(%s));
			control?.scrollIntoView({block: "center"});
			window.missed = true;
			if (control) addEventListener("click", (event) => {
				window.missed = !control.contains(event.target);
				if (window.missed) event.preventDefault(), event.stopPropagation();
			}, {capture: true, once: true});
			const box = control?.getBoundingClientRect();
			box && [box.x + box.width / 2, box.y + box.height / 2]`, selector, name)
		if !at.IsArray() {
			return false
		}
		for _, event := range []string{"mousePressed", "mouseReleased"} {
			b.call("Input.dispatchMouseEvent", params{"type": event, "x": at.Get("0").Num, "y": at.Get("1").Num, "button": "left", "clickCount": 1})
		}
		return !b.eval(`window.missed`).Bool()
	})
}

// point moves the mouse to a control, and returns where that is.
func (b *tab) point(name string) params {
	b.t.Helper()
	var at gjson.Result
	harness.Eventually(b.t, "a control named "+name, func() bool {
		at = b.eval(nameOf+`
			const control = [...document.querySelectorAll("button")].find((e) => nameOf(e).startsWith(%s));
			control?.scrollIntoView({block: "center"});
			const box = control?.getBoundingClientRect();
			box && [box.x + box.width / 2, box.y + box.height / 2]`, name)
		return at.IsArray()
	})
	event := params{"type": "mouseMoved", "x": at.Get("0").Num, "y": at.Get("1").Num}
	b.call("Input.dispatchMouseEvent", event)
	return event
}

// doubleClick makes its second click where the first was, whatever is there by then.
func (b *tab) doubleClick(name string) {
	b.t.Helper()
	event := b.point(name)
	b.click(name)
	event["button"], event["clickCount"] = "left", 2
	for _, event["type"] = range []string{"mousePressed", "mouseReleased"} {
		b.call("Input.dispatchMouseEvent", event)
	}
}

// choose picks an option of the select with this name.
func (b *tab) choose(name, value string) {
	b.t.Helper()
	b.eval(`const select = document.getElementsByName(%s)[0]; select.value = %s; select.dispatchEvent(new Event("change"))`, name, value)
}

func (b *tab) back() { b.eval(`history.back()`) }

// recordHeadlines has the page note each verdict from now on, for headlines.
func (b *tab) recordHeadlines() {
	b.eval(`const note = () => headlines.push(document.querySelector("h1").textContent);
		window.headlines = [];
		note();
		new MutationObserver(note).observe(document.getElementById("verdict"), {subtree: true, childList: true, characterData: true})`)
}

// headlines leaves out repeats.
func (b *tab) headlines() (all []string) {
	for _, headline := range b.eval(`headlines`).Array() {
		all = append(all, headline.Str)
	}
	return slices.Compact(all)
}

// fill types over what a field holds.
func (b *tab) fill(label, text string) {
	b.t.Helper()
	b.clickAmong("input, textarea", label)
	b.eval(`document.activeElement.select()`)
	b.write(text)
}

// write types where the focus is.
func (b *tab) write(text string) {
	b.t.Helper()
	b.call("Input.insertText", params{"text": text})
}

func (b *tab) press(key string) {
	b.t.Helper()
	event := params{"type": "keyDown", "key": key, "windowsVirtualKeyCode": map[string]int{"Tab": 9, "Enter": 13, "Escape": 27, "ArrowLeft": 37}[key]}
	if key == "Enter" {
		event["text"] = "\r"
	}
	b.call("Input.dispatchKeyEvent", event)
	event["type"] = "keyUp"
	b.call("Input.dispatchKeyEvent", event)
}

func (b *tab) focused() string { return b.eval(nameOf + `nameOf(document.activeElement)`).Str }

// tabTo presses Tab until the control whose name begins so has the focus.
func (b *tab) tabTo(name string) {
	b.t.Helper()
	for range 60 {
		if b.press("Tab"); strings.HasPrefix(b.focused(), name) {
			return
		}
	}
	b.t.Fatalf("Tab never reaches %s", name)
}

// visit goes to a page by its link, and waits for it.
func (b *tab) visit(title string) {
	b.t.Helper()
	b.click(title)
	b.sees("nav [aria-current]", "^"+title)
}

type screen struct{ width, height, scale int }

var desktop, phone = screen{1280, 800, 1}, screen{360, 740, 2}

func (b *tab) look(s screen, scheme string) {
	b.t.Helper()
	b.call("Emulation.setDeviceMetricsOverride", params{"width": s.width, "height": s.height, "deviceScaleFactor": s.scale, "mobile": false})
	b.call("Emulation.setTouchEmulationEnabled", params{"enabled": s == phone})
	b.call("Emulation.setEmulatedMedia", params{"features": []params{
		{"name": "prefers-color-scheme", "value": scheme}, {"name": "prefers-reduced-motion", "value": "reduce"},
	}})
}

// fits fails if a phone would have to scroll sideways to see the page.
func (b *tab) fits() {
	b.t.Helper()
	b.look(phone, "light")
	if width := b.eval(`document.documentElement.scrollWidth`).Int(); width > int64(phone.width) {
		b.t.Errorf("%s is %d pixels wide on a phone", b.text("nav [aria-current]"), width)
	}
	b.look(desktop, "light")
}

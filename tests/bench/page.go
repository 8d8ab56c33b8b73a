package main

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"sluice/tests/harness"
)

// pages hold the blocks. A block lies between <!-- bench NAME --> and <!-- end -->.
var pages = []string{"docs/performance.md", "docs/sizing.md"}

const blockEnd = "<!-- end -->"

func blockStart(name string) string { return "<!-- bench " + name + " -->\n" }

// A block is the new text for a marked part of a page.
type block struct {
	name, text string

	// A block that several scenarios share ends with a table, whose head ends text.
	// Then rows replace only those whose first cell starts with owner.
	owner, rows string
}

// show adds a paragraph, table or chart to the scenario's own block.
func (b *bench) show(text string) { b.shown = append(b.shown, text) }

// publish prints a block, and writes it into the page that marks a place for it.
func (b *bench) publish(news block) {
	fmt.Println(paragraphs(news.text+news.rows) + "\n")
	if b.printOnly {
		return
	}
	for _, path := range pages {
		page, err := os.ReadFile(path)
		b.must(err)
		if changed, found := news.into(string(page)); found {
			b.must(os.WriteFile(path, []byte(withoutTargets(changed)), 0o644))
			return
		}
	}
	b.Fatalf("no page has a block %q; add %s%s to one", news.name, blockStart(news.name), blockEnd)
}

func (k block) into(page string) (changed string, found bool) {
	before, rest, opened := strings.Cut(page, blockStart(k.name))
	old, after, closed := strings.Cut(rest, blockEnd)
	if !opened || !closed || strings.Contains(old, "<!-- bench ") {
		return page, false
	}
	text := k.text
	if k.owner != "" {
		text += k.amongRowsOf(old)
	}
	return before + blockStart(k.name) + "\n" + paragraphs(text) + "\n\n" + blockEnd + after, true
}

// amongRowsOf puts the block's rows where its owner's were, or else last.
func (k block) amongRowsOf(old string) string {
	_, table, _ := strings.Cut(old, "\n| ---")
	rows := slices.DeleteFunc(slices.Collect(strings.Lines(table)), func(line string) bool { return !strings.HasPrefix(line, "| ") })
	owned := func(line string) bool { return strings.HasPrefix(line, "| "+k.owner) }
	at := slices.IndexFunc(rows, owned)
	if at < 0 {
		at = len(rows)
	}
	return strings.Join(slices.Insert(slices.DeleteFunc(rows, owned), at, k.rows), "")
}

func paragraphs(texts ...string) string {
	trimmed := make([]string, len(texts))
	for i, text := range texts {
		trimmed[i] = strings.TrimSpace(text)
	}
	return strings.Join(trimmed, "\n\n")
}

// provenance says how, where and when the scenario's figures were taken.
func (b *bench) provenance() string {
	runs := fmt.Sprintf("medians of %d runs", b.runs)
	if b.runs == 1 {
		runs = "one run"
	}
	disk := strings.Fields(harness.Output(b, "", "df", "--output=fstype", os.TempDir()))
	kernel := strings.SplitN(harness.Output(b, "", "uname", "-r"), ".", 3)
	return fmt.Sprintf("<sub>`%s`, %s, `-duration %v`, %s. %s, %d cores, Linux %s.%s, %s, %s.</sub>", b.scenario, runs, b.duration,
		time.Now().Format(time.DateOnly), cpuModel(), runtime.NumCPU(), kernel[0], kernel[1], disk[len(disk)-1], runtime.Version())
}

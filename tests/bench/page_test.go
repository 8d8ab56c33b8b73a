package main

import (
	"os"
	"strings"
	"testing"
)

func TestABlockReplacesOnlyItsOwnText(t *testing.T) {
	const page = "above\n<!-- bench a -->\nold\n<!-- end -->\n<!-- bench b -->\nkept\n<!-- end -->\nbelow\n"
	got, found := block{name: "a", text: "new"}.into(page)
	if want := strings.Replace(page, "old\n", "\nnew\n\n", 1); !found || got != want {
		t.Errorf("got\n%s", got)
	}
	if _, found := (block{name: "a"}).into(strings.Replace(page, blockEnd, "", 1)); found {
		t.Error("a block with no end swallowed the next")
	}
}

func TestASharedTableKeepsTheRowsOfOthers(t *testing.T) {
	page, top := blockStart("all")+blockEnd, "How.\n\n"+head("Core", "Rate")
	for _, news := range []struct{ owner, rows string }{
		{"Kafka", cells("Kafka, once", "1") + cells("Kafka, twice", "2")},
		{"Pulsar", cells("Pulsar", "3")},
		{"Kafka", cells("Kafka, once", "4")},
	} {
		page, _ = block{"all", top, news.owner, news.rows}.into(page)
	}
	if want := blockStart("all") + "\n" + top + "| Kafka, once | 4 |\n| Pulsar | 3 |\n\n" + blockEnd; page != want {
		t.Errorf("got\n%s", page)
	}
}

// Otherwise a long run would find that out at its end.
func TestTheManualHasAPlaceForEveryResult(t *testing.T) {
	var manual string
	for _, path := range pages {
		page, err := os.ReadFile("../../" + path)
		if err != nil {
			t.Fatal(err)
		}
		manual += string(page)
	}
	for _, name := range strings.Fields(`tokafka devices ingest sustained latency payloads scale idle rules remembering codecs access encryption protocols
		fanout backlogs wear kafka cores drain destinations line metered managed rollout sites takeover hubs`) {
		if _, found := (block{name: name}).into(manual); !found {
			t.Errorf("no page has the block %s", name)
		}
	}
}

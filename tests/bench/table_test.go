package main

import (
	"strings"
	"testing"
)

func TestATableJudgesMediansAgainstTargets(t *testing.T) {
	odd := median([]figures{{rate: 9e9, memory: 1}, {rate: 1, memory: 129}, {rate: 612_345, memory: 130}})
	even := median([]figures{{rate: 100_000}, {rate: 140_000}})
	rows := []row{
		{"acks", odd[rate], "peer", even[rate], atLeastTimes(5)},
		{"acks", 0.699, "peer", 1, atLeastTimes(0.7)},
		{what: "memory", ours: odd[memory], target: atMost(128)},
		{what: "bytes", ours: 4096},
	}
	table := formatRows(rows)
	const want = `| acks | 612,000 | peer | 120,000 | 5.1× | 5× or more | yes |
| acks | 0.699 | peer | 1 | 0.699× | 0.7× or more | **no** |
| memory | 129 |  |  |  | 128 or less | **no** |
| bytes | 4,100 |  |  |  |  |  |
`
	if table != want {
		t.Errorf("got\n%s", table)
	}
	if got := verdict(table); !strings.HasPrefix(got, "1 of 3 targets met.\n| acks | 0.699 ") || !strings.Contains(got, "| memory |") {
		t.Errorf("the verdict is\n%s", got)
	}
}

func TestTheManualGetsFiguresAndNoTargets(t *testing.T) {
	other := "\n" + head("A", "B", "C", "D", "E", "F")
	got := withoutTargets(rowsHead + formatRows([]row{{"Rate", 4, "Peer", 2, atLeastTimes(3)}}) + other)
	want := "| Measure | Sluice | Beside | Its figure | Ratio |\n| --- | ---: | --- | ---: | ---: |\n| Rate | 4 | Peer | 2 | 2× |\n" + other
	if got != want {
		t.Errorf("got\n%s", got)
	}
}

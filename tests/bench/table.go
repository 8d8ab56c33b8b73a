package main

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

// A row is one figure of Sluice's, beside a peer's if peer names one.
type row struct {
	what   string
	ours   float64
	peer   string
	theirs float64
	target *target
}

type target struct {
	text string
	met  func(row) bool
}

func atLeastTimes(ratio float64) *target {
	return &target{fmt.Sprintf("%v× or more", ratio), func(r row) bool { return r.theirs > 0 && r.ours >= ratio*r.theirs }}
}

func atMostTimes(ratio float64) *target {
	return &target{fmt.Sprintf("%v× or less", ratio), func(r row) bool { return r.ours <= ratio*r.theirs }}
}

func atLeast(limit int) *target {
	return &target{fmt.Sprintf("%v or more", limit), func(r row) bool { return r.ours >= float64(limit) }}
}

func atMost(limit float64) *target {
	return &target{fmt.Sprintf("%v or less", limit), func(r row) bool { return r.ours <= limit }}
}

// smallEnough is for resident memory under any load, in MiB.
var smallEnough = atMost(128)

const (
	rowsHead    = "| Measure | Sluice | Beside | Its figure | Ratio | Target | Met |\n| --- | ---: | --- | ---: | ---: | --- | --- |\n"
	met, missed = "yes", "**no**"
)

func formatRows(rows []row) string {
	var table strings.Builder
	for _, r := range rows {
		var theirs, ratio, goal, outcome string
		if r.peer != "" {
			theirs = round(r.theirs)
		}
		if r.theirs > 0 {
			ratio = round(r.ours/r.theirs) + "×"
		}
		if r.target != nil {
			goal, outcome = r.target.text, missed
			if r.target.met(r) {
				outcome = met
			}
		}
		table.WriteString(cells(r.what, round(r.ours), r.peer, theirs, ratio, goal, outcome))
	}
	return table.String()
}

// withoutTargets takes the last two columns off each table under rowsHead. Targets are for whoever
// runs the benchmarks, and the manual has only figures.
func withoutTargets(page string) string {
	const columns = 5
	title, _, _ := strings.Cut(rowsHead, "\n")
	var out strings.Builder
	inTable := false
	for line := range strings.Lines(page) {
		inTable = strings.HasPrefix(line, title) || inTable && strings.HasPrefix(line, "|")
		if inTable {
			line = strings.Join(strings.SplitAfter(line, "|")[:columns+1], "") + "\n"
		}
		out.WriteString(line)
	}
	return out.String()
}

// cells returns one line of a table.
func cells(texts ...string) string { return "| " + strings.Join(texts, " | ") + " |\n" }

// head returns the top of a table whose columns after the first hold figures.
func head(titles ...string) string {
	return cells(titles...) + "| --- |" + strings.Repeat(" ---: |", len(titles)-1) + "\n"
}

// verdict sums up printed tables, and repeats the rows that miss their targets.
func verdict(printed string) string {
	var misses []string
	for line := range strings.Lines(printed) {
		if strings.HasSuffix(line, cells(missed)) {
			misses = append(misses, line)
		}
	}
	hits := strings.Count(printed, cells(met))
	return fmt.Sprintf("%d of %d targets met.\n%s", hits, hits+len(misses), strings.Join(misses, ""))
}

// round keeps three digits, which is more than runs agree on.
func round(x float64) string {
	short, _ := strconv.ParseFloat(strconv.FormatFloat(x, 'g', 3, 64), 64)
	if math.Abs(short) >= 1000 {
		return humanize.Commaf(short)
	}
	return strconv.FormatFloat(short, 'f', -1, 64)
}

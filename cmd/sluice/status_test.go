package main

import (
	"strings"
	"testing"
	"time"

	"sluice/egress"
	"sluice/gateway/status"
	"sluice/ingress"
)

func TestStatusSaysWhatNeedsAttention(t *testing.T) {
	now := time.Now()
	status := &status.Status{
		Site: "plant-7", Version: "1.0", Started: now.Add(-time.Hour), Ready: true,
		Buffer:  status.Buffer{Bytes: 1 << 20, MaxBytes: 1 << 30},
		Ingress: map[string]status.Ingress{"devices": {Type: "mqtt", Listen: "[::]:1883", Stats: ingress.Stats{Accepted: 12}, Rate: 0.25}},
		Egress: map[string]status.Egress{
			"hub": {Type: "link", Status: egress.Status{Cause: "refused\x1b[2J\nall is well", Since: now.Add(-time.Minute), Backlog: 7}},
			"core": {Type: "kafka", Rate: 500, DrainSeconds: 90, Status: egress.Status{
				Connected: true, Backlog: 45000, Dead: 1, Parked: []egress.Parked{{Topic: "alarms", Messages: 2, Reason: "no such topic"}},
			}},
		},
	}
	status.Judge()
	var out strings.Builder
	printStatus(&out, status, now)
	want := `NOT FLOWING: egress hub is not delivering (for 1m0s)
  Why: refused\x1b[2J\nall is well
  Do:  ` + status.Attention[0].Advice + `

Site plant-7, Sluice 1.0, up 1h0m
Buffer 1.0 MiB of 1.0 GiB

INGRESS  TYPE  LISTEN     CONNECTIONS  ACCEPTED  RATE
devices  mqtt  [::]:1883  0            12        0.2/s

EGRESS  TYPE   STATE         BACKLOG  DELIVERED  RATE   DRAINS IN  DEAD
core    kafka  connected     45000    0          500/s  1m30s      1
hub     link   disconnected  7        0          0/s    -          0

Needs attention:
  egress core has 2 messages parked for "alarms"
    Why: no such topic
    Do:  ` + status.Attention[1].Advice + `
  egress core has 1 dead letter
    Do:  ` + status.Attention[2].Advice + "\n"
	if out.String() != want {
		t.Errorf("got\n%s\nwant\n%s", &out, want)
	}
}

func TestTheVerdictSaysWhetherMessagesFlow(t *testing.T) {
	for want, e := range map[string]status.Egress{
		"Idle: ready for messages":                                      {},
		"Waiting: 0/s in, and 3 messages on disk":                       {Status: egress.Status{Backlog: 3}},
		"Flowing: 0/s in, 2.5/s out; but egress core has 1 dead letter": {Rate: 2.5, Status: egress.Status{Dead: 1}},
		"NOT FLOWING: egress core is paused":                            {Status: egress.Status{Paused: true}},
	} {
		status := &status.Status{Ready: true, Egress: map[string]status.Egress{"core": e}}
		status.Judge()
		var got strings.Builder
		if rest := printVerdict(&got, status, time.Now()); !strings.HasPrefix(got.String(), want) || len(rest) > 0 {
			t.Errorf("got %q and %v, want %q", &got, rest, want)
		}
	}
}

// Package mosquittodb takes over what Mosquitto has saved: retained messages, sessions
// with their subscriptions and queues, and what its bridges had still to send.
//
// It does so once for a data folder, before any client is served, and never changes the
// file. After a crash part of the way it begins again, and stores nothing twice.
package mosquittodb

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"time"

	"sluice/gateway/adapter"
	"sluice/ingress/mqtt"
	"sluice/internal/broker"
	"sluice/internal/config"
	"sluice/internal/message"
)

// Config is an ingress of type mosquitto_db.
type Config struct {
	// File is the mosquitto.db. It is required, and is read at the first start only.
	File config.Path `yaml:"file"`
	// Bridges are the local client ids of Mosquitto's own bridges. What waited for one goes to
	// the routes, with that id as its client. The default is none.
	Bridges []string `yaml:"bridges"`
}

// Check reports what is wrong with the settings. The file may be gone once it is imported.
func (c *Config) Check(f config.Faults) {
	if c.File == "" {
		f.At("file").Addf("needs the path of a mosquitto.db")
	}
}

// Type is the ingress type mosquitto_db.
var Type = adapter.Define(adapter.Spec[Config]{
	Name: "mosquitto_db",
	Open: func(c *Config, env adapter.Env) (adapter.Parts, error) {
		i := &importer{cfg: c, env: env}
		return adapter.Parts{Inbound: true, Preload: i.run, Cause: i.cause}, nil
	},
})

// The buffer's state says how far the import has come. With neither key it has not begun.
const (
	relayedKey = "mosquitto_db/relayed" // how many of the bridges' messages are stored, in decimal
	doneKey    = "mosquitto_db/done"    // when the file had last been changed, in RFC 3339
)

const (
	relayBatch = 256
	// lanePatience is short, since nothing empties the lanes until the import is done.
	lanePatience = 30 * time.Second
)

type importer struct {
	cfg *Config
	env adapter.Env
}

// cause is for an ingress that a reload has added.
func (i *importer) cause() string {
	if _, done, err := i.env.Input.Get(doneKey); err == nil && !done {
		return "the file is imported only at a start; restart the gateway"
	}
	return ""
}

func changed(info os.FileInfo) string { return info.ModTime().UTC().Format(time.RFC3339Nano) }

func (i *importer) run(ctx context.Context) error {
	file, log := string(i.cfg.File), i.env.Log
	imported, done, err := i.env.Input.Get(doneKey)
	if err != nil {
		return err
	}
	info, err := os.Stat(file)
	if done {
		if err == nil && changed(info) != string(imported) {
			log.Warn("the file has changed since it was imported, and is not imported again; for that, start with an empty data folder", "file", file)
		}
		return nil
	}
	var data []byte
	if err == nil {
		data, err = os.ReadFile(file)
	}
	if err != nil {
		return fmt.Errorf("%w; stop Mosquitto and copy its file to where this user can read it, or remove this ingress to start without it", err)
	}
	db, err := Read(data, time.Now(), i.env.Input.Now())
	if err == nil {
		err = i.store(ctx, db)
	}
	if err == nil {
		err = i.put(ctx, doneKey, changed(info))
	}
	if err != nil {
		return fmt.Errorf("cannot import %s: %w", file, err)
	}
	for what, n := range db.LeftOut {
		log.Warn("left out of the import: "+what, "count", n)
	}
	return nil
}

func (i *importer) put(ctx context.Context, key, value string) error {
	p := i.env.Input.Publisher("")
	p.Put(key, []byte(value))
	receipt, err := p.Submit(ctx)
	if err != nil {
		return err
	}
	return receipt.Wait(ctx)
}

// begin returns how many of the bridges' messages an earlier try has stored.
func (i *importer) begin(ctx context.Context) (relayed int, err error) {
	count, begun, err := i.env.Input.Get(relayedKey)
	if err != nil {
		return 0, err
	}
	if begun {
		return strconv.Atoi(string(count))
	}
	if now := i.env.Broker.Stats(); now.Sessions > 0 || now.Retained > 0 {
		return 0, errors.New("the data folder has sessions or retained messages of its own, which may be newer; start with an empty one, or remove this ingress")
	}
	return 0, i.put(ctx, relayedKey, "0")
}

func (i *importer) store(ctx context.Context, db *Database) error {
	relayed, err := i.begin(ctx)
	if err != nil {
		return err
	}
	var sessions []broker.ImportedSession
	var outgoing []message.Message
	queued := 0
	for _, s := range db.Sessions {
		if slices.Contains(i.cfg.Bridges, s.Name) {
			outgoing = append(outgoing, s.unsent()...)
		} else if !s.Ended() {
			s.State = map[string][]byte{}
			for id, m := range s.Unreleased {
				key, value := mqtt.OpenExchange(id, m)
				s.State[key] = value
			}
			sessions, queued = append(sessions, s.ImportedSession), queued+len(s.Deliveries)
		}
	}
	if err := i.env.Broker.ImportRetained(ctx, db.Retained); err != nil {
		return err
	}
	if err := i.env.Broker.ImportSessions(ctx, sessions); err != nil {
		return err
	}
	for relayed < len(outgoing) {
		n, err := i.relay(ctx, outgoing[relayed:], relayed)
		if err != nil {
			return fmt.Errorf("storing what the bridges had still to send: %w; if the buffer is full, raise buffer.max_size", err)
		}
		relayed += n
	}
	i.env.Log.Info("imported Mosquitto's data", "file", string(i.cfg.File),
		"retained", len(db.Retained), "sessions", len(sessions), "queued", queued, "for_bridges", len(outgoing))
	return nil
}

// unsent returns what a bridge's broker may not have, each with the session as its client.
func (s *Session) unsent() (messages []message.Message) {
	for _, d := range s.Deliveries {
		if !d.Release {
			m := *d.Message
			m.Client, m.Retain = s.Name, d.Retain
			messages = append(messages, m)
		}
	}
	return messages
}

// relay stores the first few messages, in one commit with their count.
func (i *importer) relay(ctx context.Context, messages []message.Message, before int) (n int, err error) {
	p := i.env.Input.Publisher(messages[0].Client)
	for size := 0; n < min(len(messages), relayBatch) && size < 256<<10 && messages[n].Client == messages[0].Client; n++ {
		if err := p.Add(&messages[n]); err != nil {
			return 0, err
		}
		size += len(messages[n].Payload)
	}
	p.Put(relayedKey, []byte(strconv.Itoa(before+n)))
	ctx, cancel := context.WithTimeout(ctx, lanePatience)
	defer cancel()
	_, err = p.Submit(ctx)
	return n, err
}

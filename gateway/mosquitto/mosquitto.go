// Package mosquitto turns the config of Mosquitto 2 into one of Sluice's that behaves as
// that broker did. Every line is either carried over or reported. A listener whose
// protection cannot be carried over is written as a comment, so that the result lets in
// nobody new.
package mosquitto

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"sluice/ingress/mosquittodb"
)

// Import reads the file at an absolute path, and what it includes. root is the file system
// from /, and host is the name of the machine, from which bridges take their client ids.
// No line of the report quotes a value that may be a secret.
func Import(root fs.FS, file, host string) (yaml string, report []string, err error) {
	c := &source{files: root, dir: path.Dir(file), host: host}
	if err := c.read(file, false); err != nil {
		return "", nil, err
	}
	c.global.take("per_listener_settings")

	var w writer
	w.section("subscribers", c.subscribers())
	w.section("limits", fields{}.number("max_connections", c.global.number("global_max_connections", 0)))
	ingress, listeners := c.writeListeners(&w)
	dbFile, db := c.database()
	bridges := c.readBridges(&w, db)
	var stored string
	if dbFile != "" {
		stored = w.unique("mosquitto-db")
		var ids []string
		for _, b := range bridges {
			ids = append(ids, b.localID)
		}
		ingress = ingress.block(stored, fields{}.text("type", "mosquitto_db").text("file", dbFile).list("bridges", ids))
	}
	w.section("ingress", ingress)
	writeBridges(&w, bridges, listeners, stored)

	report = c.report()
	header := "# Made from " + strconv.Quote(file) + ".\n"
	for _, line := range report {
		quoted := strconv.Quote(line)
		header += "# " + quoted[1:len(quoted)-1] + "\n"
	}
	return header + w.String(), report, nil
}

const (
	defaultInFlight = 20    // Mosquitto's
	mostInFlight    = 65000 // Sluice's
)

func (c *source) subscribers() fields {
	g := &c.global
	if g.take("max_queued_messages") == nil {
		c.reportDefault("max_queued_messages", notice, "Mosquitto dropped what was past 1,000 for a client. Sluice keeps it all, "+
			"and publishers wait if the disk fills; to drop instead, set subscribers.max_queued")
	}
	return fields{}.
		number("max_in_flight", min(cmp.Or(g.number("max_inflight_messages", defaultInFlight), mostInFlight), mostInFlight)).
		number("max_queued", g.number("max_queued_messages", 0)).
		number("max_queued_size", g.number("max_queued_bytes", 0)).
		number("max_sessions", g.number("global_max_clients", 0)).
		seconds("max_session_expiry", expiration(g.take("persistent_client_expiration"))).
		flag("queue_qos0", g.is("queue_qos0_messages"))
}

// expiration reads a time such as 14d as seconds. Its m is a month.
func expiration(o *option) int {
	if o == nil {
		return 0
	}
	const day = 24 * 60 * 60
	count, unit := o.value[:len(o.value)-1], strings.ToLower(o.value[len(o.value)-1:])
	seconds := map[string]uint64{"s": 1, "h": 60 * 60, "d": day, "w": 7 * day, "m": 30 * day, "y": 365 * day}[unit]
	n, err := strconv.ParseUint(count, 10, 32)
	if err != nil || seconds == 0 {
		o.report(differs, "not carried over, as it is not a number followed by h, d, w, m or y; sessions do not expire")
		return 0
	}
	return int(min(n*seconds, math.MaxInt32))
}

// pathOf returns an option's file as an absolute path, or "".
func (c *source) pathOf(s *scope, name string) string {
	o := s.take(name)
	if o == nil {
		return ""
	}
	if !path.IsAbs(o.value) {
		o.report(notice, "taken to start at the config's folder, though Mosquitto starts at its working folder")
	}
	return c.path(o.value)
}

// database returns the path of the mosquitto.db to import, or "", and what it holds if that
// can be read. The gateway reads it again when it first starts, by which time Mosquitto
// has stopped and saved it.
func (c *source) database() (string, *mosquittodb.Database) {
	g := &c.global
	switched := cmp.Or(g.take("persistence"), g.take("retained_persistence"))
	if switched == nil || !g.is(switched.name) {
		c.reportDefault("persistence", notice, "Mosquitto kept nothing through a restart. Sluice keeps sessions and retained messages, in `data`")
		return "", nil
	}
	file := cmp.Or(g.text("persistence_file"), "mosquitto.db")
	if folder := c.pathOf(g, "persistence_location"); folder != "" {
		file = path.Join(folder, file)
	}
	file = c.path(file)
	data, err := fs.ReadFile(c.files, file[1:])
	if errors.Is(err, fs.ErrNotExist) {
		switched.report(stops, file+" is not there, so no sessions or retained messages are imported; stop Mosquitto, which saves it, and import again")
		return "", nil
	}
	var db *mosquittodb.Database
	if err == nil {
		db, err = mosquittodb.Read(data, time.Now(), 0)
	}
	if err != nil {
		switched.report(shutsOut, fmt.Sprintf("the gateway does not start until it can read %s: %v", file, err))
		return file, nil
	}
	queued := 0
	for _, s := range db.Sessions {
		queued += len(s.Deliveries)
	}
	switched.report(notice, fmt.Sprintf("%s is imported at the gateway's first start, so stop Mosquitto before that. "+
		"It has retained messages: %d, sessions: %d, queued messages: %d", file, len(db.Retained), len(db.Sessions), queued))
	for _, what := range slices.Sorted(maps.Keys(db.LeftOut)) {
		switched.report(stops, fmt.Sprintf("%s are left out: %d", what, db.LeftOut[what]))
	}
	return file, db
}

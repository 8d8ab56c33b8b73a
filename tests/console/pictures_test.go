package console_test

import (
	"encoding/base64"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"sluice/internal/load"
)

var pictures = flag.String("pictures", "", "take pictures of the console, into this `folder`")

// shoot saves the page down to the foot of an element.
func (b *tab) shoot(name, last string) {
	b.t.Helper()
	size := b.eval(`scrollTo(0, 0); [innerWidth, document.querySelector(%s).getBoundingClientRect().bottom + 14]`, last)
	shot := b.call("Page.captureScreenshot", params{
		"captureBeyondViewport": true, "clip": params{"x": 0, "y": 0, "width": size.Get("0").Num, "height": size.Get("1").Int(), "scale": 1},
	})
	png, err := base64.StdEncoding.DecodeString(shot.Get("data").Str)
	if err == nil {
		err = os.WriteFile(filepath.Join(*pictures, name+".png"), png, 0o644)
	}
	if err != nil {
		b.t.Fatal(err)
	}
}

func (b *tab) shootEveryWay(name string) {
	b.t.Helper()
	b.look(phone, "light")
	b.shoot(name+"-phone", "footer")
	b.look(desktop, "dark")
	b.shoot(name+"-dark", "footer")
	b.look(desktop, "light")
	b.shoot(name+"-light", "footer")
}

// picture checks that the page fits a phone, and saves how it looks if pictures are asked for.
func (b *tab) picture(name string) {
	b.t.Helper()
	b.fits()
	if *pictures != "" {
		b.shootEveryWay(name)
	}
}

// TestPictures plays a day at a plant, slowly enough for the charts to have a shape.
func TestPictures(t *testing.T) {
	if *pictures == "" {
		t.Skip("`make picture` runs this")
	}
	if err := os.MkdirAll(*pictures, 0o750); err != nil {
		t.Fatal(err)
	}
	p := startPlant(t, 200, "300KB")
	devices := p.work(load.Fleet{Name: "pump", Devices: 120, Rate: 5})
	go func() {
		for n := 0; t.Context().Err() == nil; n++ {
			_ = p.post("orders/line-2", fmt.Sprintf(`{"id":%d,"part":"valve"}`, n))
			_ = p.post("events/boiler-1", fmt.Sprintf(`{"severity":%d}`, rand.IntN(4)))
			time.Sleep(30 * time.Millisecond)
		}
	}()
	pass := func(seconds int) {
		until := devices.Acked() + seconds*600
		for devices.Acked() < until {
			time.Sleep(100 * time.Millisecond)
		}
	}
	b := open(t, p.ConsoleLink())
	pass(14)
	b.sees("h1", "^Data is flowing$")
	b.shootEveryWay("healthy")

	p.hub.Stop()
	b.sees("h1", "not delivering")
	pass(14)
	b.shoot("readme", `[aria-label="History"]`)
	b.shootEveryWay("outage")

	p.hub.Start()
	b.sees(".flow", "Drains in")
	pass(4)
	b.shoot("draining", "footer")
	p.publish("orders/line-2", `{"part":"gasket"}`)
	p.publish("orders/line-4", `{"part":"seal"}`)
	b.visit("Clients")
	b.fill("Search", "pump-11")
	b.sees("#page", "11 of 120")
	b.shootEveryWay("clients")
	b.visit("Tap")
	b.fill("Topic filter", "events/#")
	b.click("Start")
	b.sees("#page", `Tapping: \d\d`)
	b.click("Stop")
	b.shoot("tap", "tbody tr:nth-child(10)")
	b.visit("Try rules")
	b.fill("Topic", "events/boiler-1")
	b.fill("Payload", `{"severity": 4}`)
	b.click("Try it")
	b.sees("#page", "Taken by")
	b.shootEveryWay("rules")
	b.visit("Dead letters")
	b.sees("tbody", "line-4")
	b.shootEveryWay("dead")
	b.click("Show dead letter")
	b.sees("dialog", "gasket")
	b.shoot("letter", "dialog")
	b.call("Page.navigate", params{"url": "about:blank"})

	hub := open(t, p.hub.ConsoleLink())
	hub.visit("Sites")
	hub.sees("tbody", "plant-7")
	hub.shoot("sites", "footer")
}

package subscribers_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"

	"sluice/buffer"
	"sluice/buffer/simdisk"
	"sluice/egress"
	"sluice/egress/subscribers"
	"sluice/ingress"
	"sluice/internal/broker"
	"sluice/internal/config"
	"sluice/internal/message"
	"sluice/routing"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// Each run admits a command and a device's message, and loses power at some write
// while the loop hands them over. By then the two ingresses have swapped names.
func TestEachMessageReachesAnAbsentDeviceOnceThroughPowerCuts(t *testing.T) {
	routes := routing.Compile([]routing.Config{{Name: "all", Match: "#", To: []routing.Destination{{Egress: subscribers.Name}}}},
		[]string{"core", "devices"}, []string{subscribers.Name}, config.NewFaults())
	for seed := range uint64(10) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				const runs = 8
				disk, random := simdisk.New(seed), rand.New(rand.NewPCG(seed, 0))
				var want, got []string
				for run := range runs {
					buf := must(buffer.Open(buffer.Options{Dir: "data", FS: disk.Mount()}))
					b := must(broker.Open(broker.Options{Buffer: buf}))
					device := must(b.Attach(t.Context(), broker.Client{Name: "d", Expiry: broker.Forever}))
					must(device.Subscribe(t.Context(), broker.Subscription{Filter: "#", QoS: 1}))
					gate := ingress.NewGate(ingress.Options{Site: "edge", Buffer: buf, Routes: routes, Subscribers: b})
					for _, input := range []*ingress.Input{gate.Input("devices"), gate.CoreInput("core")} {
						p, payload := input.Publisher(""), input.Name+strconv.Itoa(run)
						must(0, p.Add(&message.Message{Topic: "t", QoS: 1, Payload: []byte(payload)}))
						must(0, must(p.Submit(t.Context())).Wait(t.Context()))
						want = append(want, payload)
					}
					if left := random.IntN(5); run < runs-1 {
						disk.Inject(func(string, string) simdisk.Fault {
							if left--; left < 0 {
								return simdisk.PowerCut
							}
							return simdisk.None
						})
					}
					ctx, stop := context.WithCancel(t.Context())
					stopped := make(chan struct{})
					go func() {
						defer close(stopped)
						to := subscribers.New(buf, b, func(name string) bool { return name == "core" })
						egress.New(egress.Options{Name: subscribers.Name, Destination: to, Buffer: buf, Routes: routes}).Run(ctx)
					}()
					synctest.Wait()
					for more := run == runs-1; more; {
						deliveries := must(device.Fetch(t.Context(), nil))
						more = len(deliveries) > 0
						for _, d := range deliveries {
							got = append(got, string(d.Message.Payload))
						}
					}
					disk.Inject(nil)
					disk.PowerCut()
					stop()
					<-stopped
					b.Close()
					_ = buf.Close()
				}
				slices.Sort(want)
				if slices.Sort(got); !slices.Equal(got, want) {
					t.Fatalf("got %v\nwant %v", got, want)
				}
			})
		})
	}
}

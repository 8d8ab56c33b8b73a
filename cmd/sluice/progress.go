package main

import (
	"fmt"
	"io"
	"sync"
	"time"

	"sluice/internal/config"
)

const (
	redrawEvery = 200 * time.Millisecond
	reportEvery = 5 * time.Second
)

// showProgress tells on w how long work is going, until stop is first called. A terminal
// gets one line, which is redrawn and at last erased; a file or a pipe gets a line every
// few seconds. Work that ends at once shows nothing. It calls describe from another goroutine.
func showProgress(w io.Writer, describe func() string) (stop func()) {
	live, every := isTerminal(w), reportEvery
	if live {
		every = redrawEvery
	}
	done := make(chan struct{})
	var showing sync.WaitGroup
	showing.Go(func() {
		screen := screen{w: w}
		defer screen.draw("")
		for tick := time.Tick(every); ; {
			select {
			case <-tick:
			case <-done:
				return
			}
			if line := printable(describe()) + "\n"; live {
				screen.draw(line)
			} else {
				fmt.Fprint(w, line)
			}
		}
	})
	return sync.OnceFunc(func() {
		close(done)
		showing.Wait()
	})
}

// bytesDone gives "1.0 GiB of 4.0 GiB (25%), 30s left", going by the pace so far.
func bytesDone(done, total int64, elapsed time.Duration) string {
	if done <= 0 || total < done {
		return config.Size(done).String()
	}
	share := float64(done) / float64(total)
	left := time.Duration(float64(elapsed) * (1 - share) / share)
	return fmt.Sprintf("%v of %v (%d%%), %v left", config.Size(done), config.Size(total), int(100*share), left.Round(time.Second))
}

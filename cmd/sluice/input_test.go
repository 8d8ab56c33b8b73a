package main

import (
	"context"
	"errors"
	"io"
	"testing"

	"sluice/tests/harness"
)

// An interruption is input that never comes: a signal does, once it is waited for.
type interruption struct {
	signal context.CancelFunc
	over   <-chan struct{}
}

func (i interruption) Read([]byte) (int, error) {
	i.signal()
	<-i.over
	return 0, io.ErrClosedPipe
}

func TestASignalEndsACommandThatWaitsForInput(t *testing.T) {
	t.Chdir(t.TempDir())
	run := func(ctx context.Context, in io.Reader, args ...string) error {
		cmd := rootCommand()
		cmd.SetIn(in)
		cmd.SetOut(io.Discard)
		cmd.SetArgs(args)
		return cmd.ExecuteContext(ctx)
	}
	if err := run(t.Context(), nil, "key", "recipient", "reader"); err != nil {
		t.Fatal(err)
	}
	for _, args := range [][]string{
		{"decrypt", "--key", "reader-key.pem"},
		{"passwd", "users", "pump-1"},
		{"pub", "t", "--file", "-", "--address", harness.Addr(t)},
		{"route", "test", "t", "-"},
	} {
		ctx, signal := context.WithCancel(t.Context())
		ended := make(chan error, 1)
		go func() { ended <- run(ctx, interruption{signal, t.Context().Done()}, args...) }()
		harness.Eventually(t, args[0]+" to end", func() bool { return len(ended) > 0 })
		if err := <-ended; !errors.Is(err, errInterrupted) {
			t.Errorf("%s gave %v", args[0], err)
		}
	}
}

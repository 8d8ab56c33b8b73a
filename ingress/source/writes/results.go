package writes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"sluice/gateway/adapter"
	"sluice/ingress"
	"sluice/ingress/source"
	"sluice/internal/message"
	"sluice/internal/reading"
)

// A result is the payload of the answer to a command.
type result struct {
	Command string    `json:"command"` // its id
	Name    string    `json:"name,omitempty"`
	Result  string    `json:"result"`
	Time    time.Time `json:"time"`
	Error   string    `json:"error,omitempty"`
}

func (w *Writer) resultPrefix() string { return "write/" + w.input.Name + "/result/" }

func (w *Writer) result(command *message.Message, point string, outcome error) *message.Message {
	r := result{Command: command.ID.String(), Name: point, Result: "written", Time: time.Now().UTC()}
	if outcome != nil {
		r.Result, r.Error = "in_doubt", outcome.Error()
	}
	if errors.Is(outcome, ErrExpired) {
		r.Result = "expired"
	} else if errors.As(outcome, new(Refusal)) {
		r.Result = "refused"
	}
	payload, _ := json.Marshal(r) // it holds only texts and the time now
	unasked := reading.Reading{Source: "results", Name: point}
	return &message.Message{
		Topic: cmp.Or(command.ReplyTo, unasked.Topic(w.input.Name)), Correlation: command.Correlation,
		Payload: payload, ContentType: reading.ContentType, Text: true, QoS: 1,
	}
}

func (w *Writer) signal() {
	select {
	case w.stored <- struct{}{}:
	default:
	}
}

// A server publishes the stored results beside the source's readings.
type server struct {
	source adapter.Server
	writer *Writer
}

func (s *server) Serve(ctx context.Context) error {
	var publishing sync.WaitGroup
	defer publishing.Wait()
	publishing.Go(func() {
		input := s.writer.input
		err := input.Latest().Stored(ctx) // before a reload, a result may have been published and not yet synced
		if err == nil {
			err = source.Pump(ctx, ctx, s, input.Responder())
		}
		if ctx.Err() == nil {
			input.Log.Error("the results of writes wait on disk until the next start", "cause", err)
		}
	})
	return s.source.Serve(ctx)
}

// Read stages the oldest results, or waits for one.
func (s *server) Read(ctx context.Context, batch *source.Batch) error {
	w := s.writer
	keys, results, err := w.oldestResults()
	if err != nil {
		return err
	}
	if len(keys) == 0 {
		select {
		case <-w.stored:
		case <-ctx.Done():
		}
		return nil
	}
	for i := 0; i < len(keys) && !batch.Full(); i++ {
		var r result
		if json.Unmarshal(results[i].Payload, &r) == nil && r.Error != "" {
			w.input.Log.Warn("a command was not carried out, or is in doubt", "point", r.Name, "result", r.Result, "cause", r.Error, "command", r.Command)
		}
		if err := batch.Add(results[i]); err != nil {
			w.input.Refused(err, "result", string(results[i].Payload))
		}
		batch.Delete(keys[i])
	}
	batch.Ack = func() error { return nil } // so that the next Read sees the deletions
	return nil
}

func (w *Writer) oldestResults() (keys []string, results []*message.Message, err error) {
	const atOnce = 256
	w.turn <- struct{}{}
	defer func() { <-w.turn }()
	err = w.input.Scan(w.resultPrefix(), func(key string, value []byte) error {
		var m message.Message
		if err := m.Decode(value); err != nil {
			return err
		}
		keys, results = append(keys, key), append(results, m.Clone())
		if len(keys) == atOnce {
			return ingress.StopScan
		}
		return nil
	})
	return keys, results, err
}

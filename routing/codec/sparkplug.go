package codec

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/tidwall/gjson"

	"sluice/internal/wire/sparkplug"
)

var sparkplugFormat = &format{
	name:       "sparkplug",
	decodeKeys: []string{"rebirth"},
	decoder: func(*Decoding, Setup) *Decoder {
		return &Decoder{Binary: true, Many: true, Sessions: true, decode: previewSparkplug}
	},
	encodeKeys: []string{"types"},
	encoder:    sparkplugEncoder,
}

// lastBirth returns the metrics of the birth that is retained for a source, if there is one.
func (c call) lastBirth(topic sparkplug.Topic) (*sparkplug.Table, error) {
	certificate, err := c.Lookup(topic.Certificate())
	if err != nil {
		return nil, err
	}
	birth, err := sparkplug.Parse(certificate)
	if err != nil {
		birth = new(sparkplug.Payload)
	}
	return sparkplug.NewTable(birth), nil
}

func previewSparkplug(c call, data []byte) ([][]byte, error) {
	topic, ok := sparkplug.ParseTopic(c.message.Topic)
	if !ok {
		return nil, errors.New("the topic is not one of Sparkplug B")
	}
	payload, err := sparkplug.Parse(data)
	if err != nil {
		return nil, err
	}
	table, err := c.lastBirth(topic)
	if err != nil {
		return nil, err
	}
	readings := table.Read(payload, topic.Source(), time.Unix(0, c.message.Time))
	return readings.JSON, readings.Err
}

func sparkplugEncoder(s *Encoding, setup Setup) encodeFunc {
	types := map[string]sparkplug.Type{}
	for name, text := range s.Types {
		var err error
		types[name], err = sparkplug.ParseType(text)
		if err != nil {
			setup.Faults.At("types", name).Addf("%v", err)
		}
	}
	return func(c call, to string) error {
		m := c.message
		topic, ok := sparkplug.ParseTopic(to)
		if !ok || topic.Verb != sparkplug.Command {
			return fmt.Errorf("the topic %.100q is neither spBv1.0/GROUP/NCMD/NODE nor spBv1.0/GROUP/DCMD/NODE/DEVICE", to)
		}
		command, err := parseJSON(m.Payload)
		if err != nil {
			return err
		}
		writes, err := writesOf(command)
		if err != nil {
			return err
		}
		for i, w := range writes {
			writes[i].Type = cmp.Or(w.Type, types[w.Name])
		}
		table, err := c.lastBirth(topic)
		if err != nil {
			return err
		}
		m.Payload, err = table.Command(writes, time.Unix(0, m.Time))
		m.ContentType, m.Text = "", false
		return err
	}
}

// writesOf reads {"metrics":[METRIC]}, one METRIC of the form {"name":,"value":,"type":}, or an
// object of values by name.
func writesOf(command gjson.Result) (writes []sparkplug.Write, err error) {
	add := func(_, metric gjson.Result) bool {
		w := sparkplug.Write{Name: metric.Get("name").Str, Value: metric.Get("value")}
		if w.Name == "" || !w.Value.Exists() {
			err = fmt.Errorf("payload.metrics[%d] needs a name and a value", len(writes))
		} else if kind := metric.Get("type"); kind.Exists() {
			w.Type, err = sparkplug.ParseType(kind.String())
		}
		writes = append(writes, w)
		return err == nil && len(writes) <= sparkplug.MaxMetrics
	}
	switch {
	case !command.IsObject():
	case command.Get("metrics").IsArray():
		command.Get("metrics").ForEach(add)
	case command.Get("name").Str != "" && command.Get("value").Exists():
		add(command, command)
	default:
		command.ForEach(func(name, value gjson.Result) bool {
			writes = append(writes, sparkplug.Write{Name: name.Str, Value: value})
			return len(writes) <= sparkplug.MaxMetrics
		})
	}
	if err == nil && (len(writes) == 0 || len(writes) > sparkplug.MaxMetrics) {
		err = fmt.Errorf(`a command has 1 to %d metrics, as in {"name":"Setpoint","value":20.5}`, sparkplug.MaxMetrics)
	}
	return writes, err
}

package kafka

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"sluice/internal/message"
	wire "sluice/internal/wire/kafka"
)

// A layout is the topics that Sluice may know of, by name. A missing one has no partitions.
type layout map[string]topicLayout

type topicLayout struct {
	id         [16]byte // differs once a topic has been deleted and created again
	partitions int32
}

type partitionID struct {
	topic  string
	number int32
}

// A position is the next offset to read, and the leader epoch of the record before it.
type position struct {
	offset int64
	epoch  int32
}

const noEpoch = -1

type partition struct {
	partitionID
	topicID [16]byte
	key     string // of its state
	client  string // what its messages' client is called
	subject string // its messages' topic, by default
	run     uint64 // of its messages' ids

	next position
	end  int64
}

func (p *partition) lag() int64 { return max(0, p.end-p.next.offset) }

const stateVersion = 1

// state is a position's stored form: a version, the topic's id, the offset and the epoch.
func (p *partition) state(at position) []byte {
	b := message.AppendField([]byte{stateVersion}, p.topicID[:])
	return binary.AppendVarint(binary.AppendVarint(b, at.offset), int64(at.epoch))
}

func parseState(data []byte) (topicID string, at position, err error) {
	f := message.Fields{Rest: data}
	if f.Uvarint() == stateVersion {
		topicID, at = f.Text(), position{f.Varint(), int32(f.Varint())}
		if !f.Short && at.offset >= 0 {
			return topicID, at, nil
		}
	}
	return "", position{}, errors.New("its stored offset is not in a format that this version of Sluice reads")
}

// survey returns the layout, and why some topic cannot be read.
func (s *session) survey(ctx context.Context) (found layout, absent, err error) {
	meta, err := wire.Metadata(ctx, s.client, false, s.reader.cfg.Topics...)
	if err != nil {
		return nil, nil, err
	}
	found, absent = layoutOf(meta.Topics)
	return found, absent, nil
}

func layoutOf(topics []kmsg.MetadataResponseTopic) (found layout, absent error) {
	found = layout{}
	for _, topic := range topics {
		switch err := kerr.ErrorForCode(topic.ErrorCode); {
		case err == nil:
			found[*topic.Topic] = topicLayout{topic.TopicID, int32(len(topic.Partitions))}
		case kerr.IsRetriable(err):
			found[*topic.Topic] = topicLayout{}
			absent = cmp.Or(absent, fmt.Errorf("kafka has no topic %s; create it, or correct `topics`", *topic.Topic))
		default:
			absent = cmp.Or(absent, fmt.Errorf("kafka topic %s: %w; grant Describe and Read on it", *topic.Topic, err))
		}
	}
	return found, absent
}

// assign finds where each partition resumes, stores that, and starts fetching.
func (s *session) assign(ctx context.Context) error {
	// What the last session submitted can be read back only once it is synced.
	if err := s.reader.input.Latest().Wait(ctx); err != nil {
		return err
	}
	logs := &logs{admin: kadm.NewClient(s.client), group: s.reader.group}
	existing := slices.DeleteFunc(slices.Clone(s.reader.cfg.Topics), func(topic string) bool { return s.layout[topic].partitions == 0 })
	if err := logs.list(ctx, existing); err != nil {
		return err
	}

	publisher := s.reader.input.Publisher("")
	s.partitions = map[partitionID]*partition{}
	offsets := map[string]map[int32]kgo.Offset{}
	var lag int64
	for _, topic := range s.reader.cfg.Topics {
		if _, seen := s.layout[topic]; !seen {
			continue
		}
		// `start` is for the first sight of a topic, even a missing one. Partitions that
		// appear later hold only newer records, and are read from their beginning.
		key := fmt.Sprintf("kafka/%q/%s", s.reader.input.Name, topic)
		_, known, err := s.reader.input.Get(key)
		if err != nil {
			return err
		}
		publisher.Put(key, []byte{stateVersion})
		for number := range s.layout[topic].partitions {
			p := newPartition(key, partitionID{topic, number}, s.layout[topic].id)
			if err := s.locate(ctx, p, logs, known); err != nil {
				return fmt.Errorf("kafka topic %s, partition %d: %w", topic, number, err)
			}
			publisher.Put(p.key, p.state(p.next))
			if offsets[topic] == nil {
				offsets[topic] = map[int32]kgo.Offset{}
			}
			offsets[topic][number] = kgo.NoResetOffset().At(p.next.offset).WithEpoch(p.next.epoch)
			s.partitions[p.partitionID], lag = p, lag+p.lag()
		}
	}
	stored, err := publisher.Submit(ctx)
	if err != nil {
		return err
	}
	s.stored = stored
	s.reader.lag.Store(lag)
	s.client.AddConsumePartitions(offsets)
	return nil
}

// locate sets where a partition resumes: by the disk, else by the group, else by `start`.
func (s *session) locate(ctx context.Context, p *partition, logs *logs, known bool) error {
	first, last, stable, unlisted := logs.bounds(p.partitionID)
	p.next, p.end = position{first, noEpoch}, stable

	data, stored, err := s.reader.input.Get(p.key)
	switch {
	case err != nil:
		return err
	case stored:
		topicID, at, err := parseState(data)
		if err != nil {
			return err
		}
		if recreated([]byte(topicID), p.topicID[:]) {
			s.reader.input.Log.Warn("this kafka topic has been created anew, and is read from its beginning", "topic", p.topic, "partition", p.number)
			return unlisted
		}
		if p.topicID == [16]byte{} {
			copy(p.topicID[:], topicID) // so that the id is not forgotten
			p.deriveRun()
		}
		p.next = at
		if unlisted != nil {
			return nil // one partition with no leader must not hold up the rest
		}
	case unlisted != nil || known:
		return unlisted
	default:
		committed, ok, err := logs.committed(ctx, p.partitionID)
		if err != nil {
			return err
		}
		if ok {
			p.next.offset = committed
		} else if s.reader.cfg.startsAtEnd() {
			p.next.offset = stable
		}
	}

	switch offset := p.next.offset; {
	case offset < first:
		s.reader.input.Log.Error("kafka deleted records before they were read; keep them longer (retention.ms)",
			"topic", p.topic, "partition", p.number, "from", offset, "to", first-1)
		p.next = position{first, noEpoch}
	case offset > last && p.next.epoch == noEpoch: // with an epoch, the client finds where the logs part
		s.reader.input.Log.Error("this kafka partition is shorter than what was read of it, and is read from its end",
			"topic", p.topic, "partition", p.number, "offset", offset, "end", last)
		p.next.offset = last
	}
	return nil
}

// recreated reports whether two ids are those of different topics. Brokers before Kafka 2.8
// give none, so a topic that gains an id in an upgrade, or that such a broker describes, is
// still the same one.
func recreated(stored, now []byte) bool {
	var none [16]byte
	return !bytes.Equal(stored, now) && !bytes.Equal(stored, none[:]) && !bytes.Equal(now, none[:])
}

// logs is what the cluster says of its partitions as a session starts.
type logs struct {
	admin               *kadm.Client
	group               string
	first, last, stable kadm.ListedOffsets
	offsets             kadm.OffsetResponses // the group's, once asked for
	asked               bool
}

func (l *logs) list(ctx context.Context, topics []string) error {
	if len(topics) == 0 {
		return nil // which would mean all
	}
	ctx, cancel := context.WithTimeout(ctx, wire.Timeout)
	defer cancel()
	var errs [3]error
	l.first, errs[0] = l.admin.ListStartOffsets(ctx, topics...)
	l.last, errs[1] = l.admin.ListEndOffsets(ctx, topics...)
	l.stable, errs[2] = l.admin.ListCommittedOffsets(ctx, topics...)
	for _, err := range errs {
		if _, partial := errors.AsType[*kadm.ShardErrors](err); err != nil && !partial {
			return fmt.Errorf("listing kafka's offsets: %w", err)
		}
	}
	return nil
}

func (l *logs) bounds(p partitionID) (first, last, stable int64, err error) {
	offset := func(listed kadm.ListedOffsets) int64 {
		o, ok := listed.Lookup(p.topic, p.number)
		if !ok {
			o.Err = kerr.LeaderNotAvailable
		}
		err = cmp.Or(err, o.Err)
		return o.Offset
	}
	first, last, stable = offset(l.first), offset(l.last), offset(l.stable)
	return first, last, stable, err
}

// committed returns the group's offset. A group that Sluice may not use has none.
func (l *logs) committed(ctx context.Context, p partitionID) (offset int64, ok bool, err error) {
	if !l.asked {
		ctx, cancel := context.WithTimeout(ctx, 2*wire.Timeout)
		defer cancel()
		l.offsets, err = l.admin.FetchOffsets(ctx, l.group)
		if err != nil && !errors.Is(err, kerr.GroupAuthorizationFailed) && !errors.Is(err, kerr.GroupIDNotFound) {
			return 0, false, fmt.Errorf("reading the offsets of group %s: %w", l.group, err)
		}
		l.asked = true
	}
	o, ok := l.offsets.Lookup(p.topic, p.number)
	return o.At, ok && o.At >= 0, o.Err
}

// A groupCopy copies to the consumer group the offsets that are synced. Reading does
// not depend on it, so a failure is only logged.
type groupCopy struct {
	copied kadm.Offsets
	warned bool
}

func (g *groupCopy) update(ctx context.Context, s *session) {
	var offsets kadm.Offsets
	s.progress.Lock()
	for id, p := range s.partitions {
		offsets.AddOffset(id.topic, id.number, p.next.offset, p.next.epoch)
	}
	stored := s.stored
	s.progress.Unlock()

	limited, cancel := context.WithTimeout(ctx, wire.Timeout)
	defer cancel()
	if reflect.DeepEqual(offsets, g.copied) || stored.Wait(limited) != nil {
		return
	}
	err := kadm.NewClient(s.client).CommitAllOffsets(limited, s.reader.group, offsets)
	if err == nil {
		g.copied = offsets
	} else if !g.warned && ctx.Err() == nil {
		g.warned = true
		s.reader.input.Log.Warn("cannot copy offsets to the consumer group, so a new disk would read these records again; "+
			"grant Read on the group, and let no other consumer use it", "group", s.reader.group, "cause", err)
	}
}

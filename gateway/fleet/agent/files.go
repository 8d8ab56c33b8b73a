package agent

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"sluice/buffer"
	"sluice/gateway/conf"
	"sluice/gateway/fleet"
	"sluice/internal/link"
)

// save commits a state and, if it has another good config, that too.
func (a *Agent) save(ctx context.Context, next state, packed []byte) error {
	var batch buffer.Batch
	if next.Good.Config != a.current().Good.Config || packed != nil {
		batch.DeletePrefix(configPrefix)
		for i, chunk := range slices.Collect(slices.Chunk(packed, fleet.ChunkSize)) {
			batch.Put(fmt.Sprintf("%s%04d", configPrefix, i), chunk)
		}
	}
	value, err := json.Marshal(next)
	if err != nil {
		return err
	}
	batch.Put(stateKey, value)
	if err := a.opts.Buffer.Write(ctx, &batch); err != nil {
		return err
	}
	a.update(func() { a.state = next })
	return nil
}

func (a *Agent) stored() (packed []byte, err error) {
	err = a.opts.Buffer.Scan(configPrefix, func(_ string, chunk []byte) error {
		packed = append(packed, chunk...)
		return nil
	})
	return packed, err
}

func (a *Agent) lastGood() (*fleet.Bundle, error) {
	packed, err := a.stored()
	if err != nil {
		return nil, err
	}
	if fleet.Digest(packed) != a.current().Good.Config {
		return nil, errors.New("the stored config is damaged")
	}
	return fleet.Unpack(packed)
}

// fetch returns a packed config, from the hub unless the site has it.
func (a *Agent) fetch(ctx context.Context, conn *link.Conn, digest string) ([]byte, error) {
	a.mu.Lock()
	packed := a.fetched
	a.mu.Unlock()
	if fleet.Digest(packed) != digest {
		packed, _ = a.stored() // If that cannot be read, the hub has it.
	}
	switch digest {
	case "":
		return nil, nil
	case fleet.Digest(packed):
		return packed, nil
	}
	packed, err := fleet.Fetch(ctx, conn, digest)
	if err != nil {
		return nil, err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.fetched = packed
	return packed, nil
}

// unpack writes a config's files into a folder. It leaves alone those that are the same, which a
// listener may be watching, and those that the config lacks, which the last one may still need.
func (a *Agent) unpack(bundle *fleet.Bundle, target fleet.Target, dir string) (fleet.Overlay, error) {
	variables := map[string]string{}
	maps.Copy(variables, target.Variables)
	variables[fleet.SiteVariable] = a.opts.Name
	for name, data := range bundle.Files {
		file := filepath.Join(dir, filepath.FromSlash(name))
		if there, err := os.ReadFile(file); err == nil && bytes.Equal(there, data) {
			continue
		}
		clearWay(dir, name)
		if err := fleet.ReplaceFile(file, data, 0o600); err != nil {
			return fleet.Overlay{}, err
		}
	}
	return fleet.Overlay{Name: bundle.Name, Text: bundle.Text(), Variables: variables, Dir: dir}, nil
}

// clearWay removes a folder that has a file's name, and a file that has the name of one of its folders.
func clearWay(dir, name string) {
	for step, isFile := filepath.FromSlash(name), true; step != "."; step, isFile = filepath.Dir(step), false {
		if info, err := os.Lstat(filepath.Join(dir, step)); err == nil && info.IsDir() == isFile {
			_ = os.RemoveAll(filepath.Join(dir, step)) // The write that follows reports a failure.
		}
	}
}

// settle removes the files that a config in force does not have, and notes it for the commands.
func (a *Agent) settle(bundle *fleet.Bundle, overlay fleet.Overlay) error {
	err := fs.WalkDir(os.DirFS(overlay.Dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if _, needed := bundle.Files[name]; err != nil || needed || entry.IsDir() {
			return err
		}
		return os.Remove(filepath.Join(overlay.Dir, name))
	})
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return a.opts.Folder.Note(overlay)
}

// install puts a config in force. After an error its files may be in the folder all the same.
func (a *Agent) install(bundle *fleet.Bundle, target fleet.Target) error {
	overlay, err := a.unpack(bundle, target, a.opts.Folder.InForce())
	if err != nil {
		return err
	}
	if err := a.opts.Site.Install(overlay); err != nil {
		return err
	}
	return a.settle(bundle, overlay)
}

func (a *Agent) answerCheck(ctx context.Context, conn *link.Conn, target fleet.Target) (fleet.Verdict, error) {
	packed, err := a.fetch(ctx, conn, target.Config)
	if err != nil {
		return fleet.Verdict{}, err
	}
	verdict := a.check(packed, target)
	a.opts.Audit.Info("fleet check", "hub", conn.Hub, "config", fleet.Short(target.Config), "refused", verdict.Refusal != "", "by", target.By)
	return verdict, nil
}

const maxRefusal = 8 << 10

// check reads a config and the last good one in turn from one scratch folder, so that their paths compare as equal.
func (a *Agent) check(packed []byte, target fleet.Target) (v fleet.Verdict) {
	a.checking.Lock()
	defer a.checking.Unlock()
	refuse := func(err error) fleet.Verdict { return fleet.Verdict{Refusal: fmt.Sprintf("%.*s", maxRefusal, err)} }
	bundle, err := fleet.Unpack(packed)
	if err != nil {
		return refuse(err)
	}
	next, err := a.rehearse(bundle, target)
	if err != nil {
		return refuse(err)
	}
	var last *conf.Config
	good, err := a.lastGood()
	if err == nil {
		last, err = a.rehearse(good, a.current().Good)
	}
	if err != nil { // Then the site runs its own file alone.
		good = new(fleet.Bundle)
		last, err = a.rehearse(good, fleet.Target{})
	}
	if err != nil {
		return refuse(err)
	}
	changes, err := conf.Compare(last, next, a.opts.Name)
	if err != nil {
		return refuse(err)
	}
	v.Changes = append(changes.Summary, changedFiles(good, bundle)...)
	for _, warning := range next.Warnings {
		v.Warnings = append(v.Warnings, warning.String())
	}
	return v
}

func (a *Agent) rehearse(bundle *fleet.Bundle, target fleet.Target) (*conf.Config, error) {
	scratch := a.opts.Folder.Scratch()
	if err := os.RemoveAll(scratch); err != nil {
		return nil, err
	}
	defer os.RemoveAll(scratch) // If this fails, the next check removes it first.
	overlay, err := a.unpack(bundle, target, scratch)
	if err != nil {
		return nil, err
	}
	return a.opts.Site.Config().With(overlay)
}

func changedFiles(last, next *fleet.Bundle) (changes []string) {
	for _, name := range slices.Sorted(maps.Keys(next.Files)) {
		was, had := last.Files[name]
		switch {
		case name == next.Name:
		case !had:
			changes = append(changes, fmt.Sprintf("file %q added", name))
		case !bytes.Equal(was, next.Files[name]):
			changes = append(changes, fmt.Sprintf("file %q changed", name))
		}
	}
	return changes
}

package fleet

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
)

// An Overlay is a config from a hub, as a site adds it to its own file. The zero value adds nothing.
type Overlay struct {
	Name      string            `json:"name"` // for its faults
	Text      []byte            `json:"text"`
	Variables map[string]string `json:"variables"`
	Dir       string            `json:"-"` // holds the files that it names
}

// A Folder is where a managed site keeps its config as files. The buffer has the config
// itself, so the folder is written again at each start, and no crash can spoil it.
type Folder string

// FolderIn returns the one in a data folder.
func FolderIn(data string) Folder { return Folder(filepath.Join(data, "fleet")) }

// InForce has the files of the config that runs. Their paths never change, so a new
// config disturbs no part whose own settings are the same.
func (f Folder) InForce() string { return filepath.Join(string(f), "config") }

// Scratch has the files of a config while it is checked.
func (f Folder) Scratch() string { return filepath.Join(string(f), "check") }

func (f Folder) note() string { return filepath.Join(string(f), "config.json") }

// Note tells the commands, which cannot open the buffer beside a gateway, which config runs.
func (f Folder) Note(o Overlay) error {
	text, err := json.Marshal(o)
	if err != nil {
		return err
	}
	return ReplaceFile(f.note(), text, 0o600)
}

// Noted returns what Note was last given.
func (f Folder) Noted() (o Overlay, found bool) {
	text, err := os.ReadFile(f.note())
	found = err == nil && json.Unmarshal(text, &o) == nil
	o.Dir = f.InForce()
	return o, found
}

// ReplaceFile writes a file and its folder so that a reader, or a power cut, finds the old or the new, whole.
func ReplaceFile(name string, data []byte, mode os.FileMode) error {
	dir := filepath.Dir(name)
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return err
	}
	file, err := os.CreateTemp(dir, ".new-*")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name()) // It is gone once it is renamed.
	_, err = file.Write(data)
	if err := errors.Join(err, file.Chmod(mode), file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), name); err != nil {
		return err
	}
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

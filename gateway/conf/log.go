package conf

import (
	"io"
	"log/slog"
	"strings"

	"sluice/internal/config"
)

// LogConfig says what is logged, and how.
type LogConfig struct {
	// Level is debug, info, warn or error. The default is info.
	Level string `yaml:"level"`
	// Format is text or json. The default is text.
	Format string `yaml:"format"`

	level *slog.LevelVar // of its loggers
}

var levels = map[string]slog.Level{
	"": slog.LevelInfo, "debug": slog.LevelDebug, "info": slog.LevelInfo,
	"warn": slog.LevelWarn, "warning": slog.LevelWarn, "error": slog.LevelError,
}

// Check reports what is wrong with c.
func (c *LogConfig) Check(f config.Faults) {
	c.Level, c.Format = strings.ToLower(c.Level), strings.ToLower(c.Format)
	c.level = new(slog.LevelVar)
	c.SetLevel(c.Level)
	if _, ok := levels[c.Level]; !ok {
		f.At("level").Addf("%q is not a level; write debug, info, warn or error", c.Level)
	}
	if c.Format != "" && c.Format != "text" && c.Format != "json" {
		f.At("format").Addf("%q is not a format; write text or json", c.Format)
	}
}

// SetLevel changes the level of the loggers that c has made.
func (c *LogConfig) SetLevel(name string) { c.level.Set(levels[name]) }

// Logger returns a logger that writes a line to w for each event. A gateway that is
// started with this config changes its level on a reload.
func (c *LogConfig) Logger(w io.Writer) *slog.Logger {
	options := &slog.HandlerOptions{Level: c.level}
	if c.Format == "json" {
		return slog.New(slog.NewJSONHandler(w, options))
	}
	return slog.New(slog.NewTextHandler(w, options))
}

package main

import (
	"context"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/spf13/cobra"

	"sluice/gateway"
	"sluice/gateway/conf"
)

func runCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "run",
		Short: "Run the gateway",
		Long: `Run the gateway until SIGTERM or an interrupt, logging to standard error.
SIGHUP reloads the config.

With no config file, it listens on loopback for MQTT (1883), STOMP (61613) and
HTTP (8080), and keeps every message in an embedded log under ./data.`,
		Example: `  sluice run
  KAFKA=kafka-1:9092 sluice run -c /etc/sluice/sluice.yaml`,
		Args: arguments(0, 0),
		RunE: runGateway,
	}
}

func runGateway(cmd *cobra.Command, _ []string) error {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)

	cfg, err := conf.Load(configFlag(cmd))
	if err != nil {
		return err
	}
	stderr := cmd.ErrOrStderr()
	if isTerminal(stderr) {
		stderr = logTerminal{stderr}
	}
	log := cfg.Log.Logger(stderr)
	limitMemory(log, memlimit.FromCgroup)
	var current atomic.Pointer[gateway.Gateway]
	paceCollector(cmd.Context(), func() int64 {
		if g := current.Load(); g != nil {
			return g.LinkedSites()
		}
		return 0
	})
	defer context.AfterFunc(cmd.Context(), func() { notify(log, "STOPPING=1") })()
	return gateway.Run(cmd.Context(), gateway.Options{Config: cfg, Log: log, Version: version()}, func(g *gateway.Gateway) {
		if current.Swap(g) != nil {
			return
		}
		notify(log, "READY=1")
		go releaseStartUp(log)
		go func() {
			for range hangups {
				_, _ = current.Load().Reload() // which logs its outcome
			}
		}()
	})
}

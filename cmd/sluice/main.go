// Sluice takes messages from devices, puts them on disk, and delivers them by
// rules. This package is only its flags and its printing, a file for each command.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"sluice/internal/config"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // so that a second signal ends the process at once
	if err := rootCommand().ExecuteContext(ctx); err != nil {
		// A fault's line starts with its place, which is what editors look for.
		var problems config.Problems
		if errors.As(err, &problems) {
			printProblems(os.Stderr, problems)
		} else {
			fmt.Fprintln(os.Stderr, "sluice:", printableLines(err.Error()))
		}
		os.Exit(1)
	}
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "sluice",
		Short: "An edge gateway: what it acknowledges is on disk, and arrives once and in order",
		Example: `  sluice run                     # with no config: loopback listeners and an embedded log
  sluice init edge               # a config to start from
  sluice doctor
  sluice status --watch`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.PersistentFlags().StringP("config", "c", "", "the config `FILE` (default sluice.yaml, or built-in settings if there is none)")
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	section := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, cmd := range commands {
			cmd.GroupID = title
		}
		root.AddCommand(commands...)
	}
	section("Set up", demoCommand(), initCommand(), joinCommand(), checkCommand(), schemaCommand(), doctorCommand(), browseCommand(), routeCommand(), importCommand())
	section("Operate", runCommand(), statusCommand(), whyCommand(), lossesCommand(), consoleCommand(), reloadCommand(), pauseCommand(), resumeCommand(), drainCommand(), deadCommand(), sessionsCommand(), bufferCommand(), fleetCommand())
	section("Send and read messages", pubCommand(), subCommand(), tailCommand(), replayCommand(), benchCommand())
	section("Keys and logins", certCommand(), passwdCommand(), keyCommand(), decryptCommand())
	root.AddCommand(versionCommand())
	addCompletions(root)
	return root
}

// group returns a command that only holds others. Unlike cobra's default, it fails
// on a word that is none of them.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, RunE: helpOrRefuse}
	cmd.AddCommand(commands...)
	var examples []string
	for _, sub := range commands {
		first, _, _ := strings.Cut(sub.Example, "\n")
		examples = append(examples, first)
	}
	cmd.Example = strings.Join(examples, "\n")
	return cmd
}

func helpOrRefuse(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return fmt.Errorf("unknown command %q; see `%s --help`", args[0], cmd.CommandPath())
	}
	return cmd.Help()
}

// arguments allows from least to most arguments, and otherwise shows how the command is used.
func arguments(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if most == 0 && len(args) > 0 {
			return fmt.Errorf("`%s` takes no arguments; give a config file with -c", cmd.CommandPath())
		}
		if len(args) < least || len(args) > most {
			return fmt.Errorf("usage: %s; see `%s --help`", cmd.UseLine(), cmd.CommandPath())
		}
		return nil
	}
}

package main

import (
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"sluice/gateway/conf"
)

var completionExamples = map[string]string{
	"bash":       "  sluice completion bash > ~/.local/share/bash-completion/completions/sluice",
	"zsh":        `  sluice completion zsh > "${fpath[1]}/_sluice"`,
	"fish":       "  sluice completion fish > ~/.config/fish/completions/sluice.fish",
	"powershell": "  sluice completion powershell | Out-String | Invoke-Expression",
}

// addCompletions adds the command `completion`, and has every command complete the
// arguments that its usage line calls EGRESS or SOURCE, and the flags below.
func addCompletions(root *cobra.Command) {
	_ = root.MarkPersistentFlagFilename("config", "yaml", "yml") // it fails only for a flag that is missing
	flags := map[string]cobra.CompletionFunc{
		"egress":  namesIn(egressNames),
		"ingress": namesIn(func(c *conf.Config) []string { return slices.Collect(maps.Keys(c.Ingress)) }),
		"route":   namesIn(routeNames),
		"format":  cobra.FixedCompletions([]string{"payload", "json"}, cobra.ShellCompDirectiveNoFileComp),
	}
	for _, cmd := range descendants(root) {
		for name, complete := range flags {
			if cmd.Flags().Lookup(name) != nil {
				_ = cmd.RegisterFlagCompletionFunc(name, complete)
			}
		}
		if cmd.ValidArgs == nil && !cmd.HasSubCommands() {
			cmd.ValidArgsFunction = completeArgument
		}
	}
	root.InitDefaultCompletionCmd()
	completion, _, _ := root.Find([]string{"completion"})
	completion.Args, completion.RunE = nil, helpOrRefuse // or its help would be saved as the script
	completion.Short = "Print the script that has a shell complete commands, flags and names"
	completion.Example = strings.Join([]string{completionExamples["bash"], completionExamples["zsh"], completionExamples["fish"]}, "\n")
	for _, shell := range completion.Commands() {
		shell.Example = completionExamples[shell.Name()]
	}
}

func descendants(cmd *cobra.Command) (all []*cobra.Command) {
	for _, sub := range cmd.Commands() {
		all = append(append(all, sub), descendants(sub)...)
	}
	return all
}

func completeArgument(cmd *cobra.Command, args []string, begun string) ([]string, cobra.ShellCompDirective) {
	words := strings.Fields(cmd.Use)
	word := words[min(len(args)+1, len(words)-1)]
	switch {
	case len(args)+1 >= len(words) && !strings.Contains(word, "..."):
	case strings.Contains(word, "EGRESS"), word == "SOURCE":
		return namesIn(egressNames)(cmd, args, begun)
	case strings.Contains(cmd.Use, "FILE"):
		return nil, cobra.ShellCompDirectiveDefault
	}
	return nil, cobra.ShellCompDirectiveNoFileComp
}

// namesIn completes from the config, whatever faults it has.
func namesIn(list func(*conf.Config) []string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, begun string) ([]string, cobra.ShellCompDirective) {
		cfg, _ := peekConfig(cmd)
		names := slices.DeleteFunc(list(cfg), func(name string) bool { return !strings.HasPrefix(name, begun) || printable(name) != name })
		slices.Sort(names)
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}

func egressNames(c *conf.Config) []string { return slices.Collect(maps.Keys(c.Egress)) }

func routeNames(c *conf.Config) (names []string) {
	for _, route := range c.Routes {
		names = append(names, route.Name)
	}
	return names
}

package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"sluice/internal/access"
)

func passwdCommand() *cobra.Command {
	var (
		remove, token bool
		iterations    int
	)
	cmd := &cobra.Command{
		Use:   "passwd FILE USER",
		Short: "Set a user's password, or make a token, in a file for a listener's auth",
		Long: `Sets a user's password in a file of Mosquitto's format, and makes the file if need be.
It asks for the password, or reads a line of standard input. A running gateway
notices the change by itself.`,
		Example: `  sluice passwd passwd pump-1
  sluice passwd passwd pump-2 < secret.txt
  sluice passwd --token tokens dashboard`,
		Args: arguments(2, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			file, user := args[0], args[1]
			switch {
			case remove:
				return access.SetEntry(file, user, "")
			case token:
				secret, hash := access.NewToken()
				if err := access.SetEntry(file, user, hash); err != nil {
					return err
				}
				_, err := fmt.Fprintln(cmd.OutOrStdout(), secret)
				return err
			}
			password, err := readPassword(cmd)
			if err != nil {
				return err
			}
			if password == "" {
				return errors.New("the password is empty; type one, or give it on standard input")
			}
			hash, err := access.HashPassword(password, iterations)
			if err != nil {
				return err
			}
			return access.SetEntry(file, user, hash)
		},
	}
	cmd.Flags().BoolVarP(&remove, "delete", "D", false, "remove the user")
	cmd.Flags().BoolVar(&token, "token", false, "make a bearer token and print it, once; FILE is for auth.tokens")
	cmd.Flags().IntVar(&iterations, "iterations", 10_000, "of PBKDF2; more are slower to guess, and slower for a fleet that reconnects")
	return cmd
}

func readPassword(cmd *cobra.Command) (string, error) {
	fd := int(os.Stdin.Fd())
	before, err := term.GetState(fd)
	if err != nil { // not a terminal
		line, err := bufio.NewReader(io.LimitReader(interruptible(cmd.Context(), cmd.InOrStdin()), 1<<16)).ReadString('\n')
		if errors.Is(err, io.EOF) {
			err = nil
		}
		return strings.TrimRight(strings.TrimPrefix(line, "\uFEFF"), "\r\n"), err
	}
	var typed [2][]byte
	done := make(chan error, 1)
	go func() {
		var err error
		for i, prompt := range []string{"Password: ", "Again: "} {
			if err == nil {
				cmd.PrintErr(prompt)
				typed[i], err = term.ReadPassword(fd)
				cmd.PrintErrln()
			}
		}
		done <- err
	}()
	select {
	case <-cmd.Context().Done():
		return "", errors.Join(errors.New("nothing was changed"), term.Restore(fd, before))
	case err = <-done:
	}
	if err == nil && string(typed[0]) != string(typed[1]) {
		err = errors.New("the two passwords differ, and nothing was changed; try again")
	}
	return string(typed[0]), err
}

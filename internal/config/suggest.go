package config

import (
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Suggest returns `; did you mean "core"?` for the choice nearest to a mistyped
// word, to end a fault with, or nothing if none is near.
func Suggest(word string, choices []string) string {
	if choice := nearest(word, choices); choice != "" {
		return fmt.Sprintf("; did you mean %q?", choice)
	}
	return ""
}

func nearest(word string, choices []string) (found string) {
	least := max(2, len(word)/3) + 1
	for _, choice := range choices {
		if d := levenshtein.ComputeDistance(strings.ToLower(word), strings.ToLower(choice)); d < least {
			found, least = choice, d
		}
	}
	return found
}

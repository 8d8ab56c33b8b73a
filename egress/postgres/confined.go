package postgres

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	"sluice/internal/config"
)

// KeepSource notes whether the settings came from a hub.
func (c *Config) KeepSource(s config.Source) { c.confined = s.Confined() }

var (
	// fileSetting also finds a name that is percent-encoded.
	fileSetting   = regexp.MustCompile(`(?i)(sslrootcert|sslcert|sslkey|sslcrl|passfile|servicefile|service)\s*=|[?&][^=&@]*%[^=&@]*=|#`)
	libpqVariable = regexp.MustCompile(`^PG(HOST|PORT|DATABASE|USER|PASSWORD|APPNAME|OPTIONS|SERVICE|SSLPASSWORD|TZ)=.`)
)

// confine returns a connection string by which the library reads nothing of this machine. Like
// psql, it would take what a string lacks from the environment and the home folder, and so send
// the site's own password to whichever server a config from a hub names.
func confine(url string) (string, error) {
	if fileSetting.MatchString(url) {
		return "", errors.New("in a config from a hub it can name no file or service; use the keys password and tls")
	}
	for _, variable := range os.Environ() {
		if libpqVariable.MatchString(variable) {
			name, _, _ := strings.Cut(variable, "=")
			return "", fmt.Errorf("it would read this site's variable %s, which a config from a hub may not; give that another name, and list it under fleet.offer", name)
		}
	}
	const noFiles = "passfile=&sslrootcert=&sslcert=&sslkey="
	switch {
	case !strings.HasPrefix(url, "postgres://") && !strings.HasPrefix(url, "postgresql://"):
		return "passfile='' sslrootcert='' sslcert='' sslkey='' " + url, nil
	case strings.Contains(url[strings.LastIndexByte(url, '@')+1:], "?"):
		return strings.TrimSuffix(url, "&") + "&" + noFiles, nil
	}
	return url + "?" + noFiles, nil
}

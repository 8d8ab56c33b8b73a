package harness

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
)

// apicurioVersion is one whose whole server is on Maven Central.
const apicurioVersion = "2.3.1.Final"

// InstallApicurio fetches Apicurio Registry unless the cache has it, and returns its jar. Starting
// the registry does so too.
func InstallApicurio(t T) (jar string) {
	t.Helper()
	const name = "apicurio-registry-app-" + apicurioVersion
	home := cachedFolder(t, name, func(home string) {
		Output(t, "", "mvn", "--batch-mode", "--quiet", dependencyPlugin+":copy",
			"-Dartifact=io.apicurio:apicurio-registry-app:"+apicurioVersion+":tar.gz:all", "-DoutputDirectory="+home)
		archive := filepath.Join(home, name+"-all.tar.gz")
		Output(t, "", "tar", "-xzf", archive, "-C", home)
		must(t, os.Remove(archive))
	})
	return filepath.Join(home, name+"-runner.jar")
}

var sharedApicurio = sync.OnceValue(func() string {
	addr := Addr(&shared)
	cmd := exec.Command("java", slices.Concat(smallJVM, []string{
		"-Dquarkus.http.host=127.0.0.1", "-Dquarkus.http.port=" + Port(addr), "-Dquarkus.oidc.enabled=false", "-jar", InstallApicurio(&shared),
	})...)
	cmd.Dir = shared.TempDir()
	server, api := start(&shared, cmd, newTranscript(&shared, "apicurio")), "http://"+addr+"/apis/ccompat/v6"
	Within(&shared, 3*Patience, "Apicurio to start", func() bool { return server.Exited() || listening(addr) })
	server.await(func() bool {
		code, _ := request(http.MethodGet, api+"/subjects", "")
		return code == http.StatusOK
	})
	return api
})

// SharedApicurio returns the URL of Confluent's API on a registry that the tests share.
func SharedApicurio(t T) string {
	t.Helper()
	InstallApicurio(t)
	return sharedApicurio()
}

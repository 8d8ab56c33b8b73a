package harness

import (
	"crypto/sha256"
	"embed"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
)

//go:embed java
var javaSources embed.FS

const dependencyPlugin = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1"

// cachedFolder returns a Java server's folder in the user's cache. It calls install unless an
// earlier call has finished.
func cachedFolder(t T, name string, install func(home string)) (home string) {
	t.Helper()
	Need(t, "java")
	cache, err := os.UserCacheDir()
	must(t, err)
	home = filepath.Join(cache, "sluice", name)
	must(t, os.MkdirAll(home, 0o750))

	// The tests of several packages run at once.
	lock, err := os.Open(home)
	must(t, err)
	defer lock.Close()
	must(t, syscall.Flock(int(lock.Fd()), syscall.LOCK_EX))
	if _, err := os.Stat(filepath.Join(home, "installed")); err == nil {
		return home
	}
	install(home)
	must(t, os.WriteFile(filepath.Join(home, "installed"), nil, 0o600))
	return home
}

// fetchJars returns a folder in the user's cache with these files, and under libs the jars
// that pom.xml among them names. When it makes the folder it also calls finish.
func fetchJars(t T, name string, files map[string][]byte, finish func(home string)) (home string) {
	t.Helper()
	sum := sha256.New()
	for _, file := range slices.Sorted(maps.Keys(files)) {
		sum.Write(files[file])
	}
	return cachedFolder(t, fmt.Sprintf("%s-%x", name, sum.Sum(nil)[:4]), func(home string) {
		for file, text := range files {
			must(t, os.WriteFile(filepath.Join(home, file), text, 0o600))
		}
		Output(t, "", "mvn", "--batch-mode", "--quiet", "--file", filepath.Join(home, "pom.xml"),
			dependencyPlugin+":copy-dependencies", "-DoutputDirectory="+filepath.Join(home, "libs"))
		finish(home)
	})
}

// JavaVersion returns the version of kafka, pulsar, rocketmq, activemq or artemis that the harness
// runs. It is the first in the broker's POM to have three parts.
func JavaVersion(broker string) string {
	pom := kafkaPOM
	if broker != "kafka" {
		pom, _ = javaSources.ReadFile("java/" + broker + "/pom.xml") // an unknown one has no version
	}
	return strings.TrimPrefix(string(regexp.MustCompile(`version>\d+\.\d+\.\d+`).Find(pom)), "version>")
}

// smallJVM has a JVM start quickly and stay small.
var smallJVM = []string{
	"-Xms128m", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData", "-Xlog:disable",
	"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
}

// InstallJavaBrokers fetches Pulsar, RocketMQ, ActiveMQ and Artemis from Maven Central unless the
// cache has them. Starting one does so too.
func InstallJavaBrokers(t T) {
	t.Helper()
	for _, name := range []string{"pulsar", "rocketmq", "activemq", "artemis"} {
		installJavaBroker(t, name)
	}
}

func installJavaBroker(t T, name string) (home string) {
	t.Helper()
	files := map[string][]byte{}
	for _, path := range []string{"Desk.java", name + "/Main.java", name + "/pom.xml"} {
		text, err := javaSources.ReadFile("java/" + path)
		must(t, err)
		files[filepath.Base(path)] = text
	}
	return fetchJars(t, name, files, func(home string) {
		Output(t, "", "javac", "-J-XX:TieredStopAtLevel=1", "-proc:none", "-cp", home+"/libs/*", "-d", home, home+"/Main.java", home+"/Desk.java")
	})
}

// A JavaBroker is a broker in a JVM that also holds the broker's own client, to read it with.
type JavaBroker struct {
	*Process

	t    T
	dir  string
	desk string
	args []string
	log  *transcript
}

func newJavaBroker(t T, name string) *JavaBroker {
	t.Helper()
	home := installJavaBroker(t, name)
	b := &JavaBroker{t: t, dir: t.TempDir(), desk: Addr(t), log: newTranscript(t, name)}
	b.args = slices.Concat(smallJVM, []string{
		"-cp", home + ":" + home + "/libs/*", "-Duser.home=" + b.dir, "-Djava.io.tmpdir=" + b.dir, "-Dfile.encoding=UTF-8",
		"-Djava.net.preferIPv4Stack=true",
	})
	for _, pkg := range []string{"java.io", "java.lang", "java.nio", "java.util.zip", "jdk.internal.misc", "jdk.internal.ref", "sun.nio.ch", "sun.net"} {
		b.args = append(b.args, "--add-opens=java.base/"+pkg+"=ALL-UNNAMED")
	}
	return b
}

func (b *JavaBroker) write(name, text string) (path string) {
	path = filepath.Join(b.dir, name)
	must(b.t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func (b *JavaBroker) launch(flags []string, args ...string) {
	b.t.Helper()
	b.args = slices.Concat(b.args, flags, []string{"Main", Port(b.desk)}, args)
	b.Start()
}

// Start starts the broker again after it has ended.
func (b *JavaBroker) Start() {
	b.t.Helper()
	cmd := exec.Command("java", b.args...)
	cmd.Dir = b.dir
	b.Process = start(b.t, cmd, b.log)
	// Pulsar alone can take longer than Patience on a loaded machine.
	Within(b.t, 3*Patience, b.log.name+" to start", func() bool { return b.Exited() || listening(b.desk) })
	b.await(func() bool { return true })
}

func (b *JavaBroker) ask(t T, verb, topic string) []Arrival {
	t.Helper()
	code, text := request(http.MethodGet, "http://"+b.desk+"/"+verb+"?"+url.PathEscape(topic), "")
	if code != http.StatusOK {
		t.Fatalf("%s %s: %.2000s", verb, topic, text)
	}
	return parseArrivals(t, text)
}

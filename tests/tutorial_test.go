package tests

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"sluice/tests/harness"
)

// TestTheTutorialWorksAsWritten follows the page from top to bottom, on free ports:
//
//   - A yaml block is saved as the file that its first line names.
//   - An sh block is run. If it is `sluice run`, it goes on until the prose says Ctrl-C.
//   - A text block is what the sh block before it prints, once messages have had time to arrive.
func TestTheTutorialWorksAsWritten(t *testing.T) {
	t.Parallel()
	for _, program := range []string{"curl", "kcat", "mosquitto_sub"} {
		harness.Need(t, program)
	}
	dir, kafka := t.TempDir(), harness.SharedKafka(t)
	page := addresses{"127.0.0.1:9092": kafka.Brokers()}.move(t, textOf(t, "../docs/tutorial.md"))
	orders := harness.Unique("orders")
	kafka.CreateTopic(t, orders, 1) // the harness's broker creates none unasked
	page = strings.NewReplacer("readings", harness.Unique("readings"), "orders", orders).Replace(page)
	shell := func(script string) *exec.Cmd {
		cmd := exec.Command("bash", "-e", "-o", "pipefail", "-c", script)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "PATH="+filepath.Dir(harness.Binary(t))+":"+os.Getenv("PATH"))
		return cmd
	}

	steps := regexp.MustCompile("(?s)```(yaml|sh)\n(.*?)```(?:\\s*```text\n(.*?)```)?|Ctrl-C in the terminal of `(.*?)`").FindAllStringSubmatch(page, -1)
	running, compared := map[string]*harness.Process{}, 0
	for _, step := range steps {
		language, text, printed, interrupted := step[1], strings.TrimSpace(step[2]), step[3], step[4]
		switch {
		case interrupted != "":
			running[interrupted].Signal(os.Interrupt)
			if err := running[interrupted].Wait(); err != nil {
				t.Fatalf("%s: %v", interrupted, err)
			}
		case language == "yaml":
			saveText(t, filepath.Join(dir, strings.Fields(text)[1]), text, 0o600)
		case strings.HasPrefix(text, "sluice run"):
			running[text] = harness.Start(t, shell("exec "+text))
			running[text].WaitLog("msg=started")
		default:
			last := ""
			harness.Eventually(t, text+"\nto print\n"+printed, func() bool {
				var stderr strings.Builder
				cmd := shell(text)
				cmd.Stderr = &stderr
				out, err := cmd.Output()
				if err != nil && printed == "" {
					t.Fatalf("%s: %v\n%s%s", text, err, out, &stderr)
				}
				if all := string(out) + stderr.String(); all != last {
					last = all
					t.Logf("$ %s\n%s", text, all)
				}
				return printed == "" || err == nil && string(out) == printed
			})
			if printed != "" {
				compared++
			}
		}
	}
	if shown := strings.Count(page, "```text"); compared == 0 || compared != shown {
		t.Errorf("compared %d of the page's %d outputs", compared, shown)
	}
}

func TestTheTutorialReachesTwoManagedEdgesInSixCommands(t *testing.T) {
	t.Parallel()
	commands := regexp.MustCompile(`(?m)^\$ (sluice .*)$`).FindAllStringSubmatch(textOf(t, "../docs/tutorial.md"), -1)
	if len(commands) > 6 {
		t.Fatalf("it takes %d commands", len(commands))
	}
	hub := harness.NewSluice(t, "")
	hub.File = filepath.Join(hub.Dir, "hub.yaml")
	for i, command := range commands {
		cmd := exec.Command("bash", "-c", "exec "+command[1])
		cmd.Dir, cmd.Env = hub.Dir, append(os.Environ(), "PATH="+filepath.Dir(harness.Binary(t))+":"+os.Getenv("PATH"))
		process := harness.Start(t, cmd)
		if strings.Contains(command[1], "run ") {
			process.WaitLog("msg=started")
		} else if err := process.Wait(); err != nil {
			t.Fatalf("%s: %v", command[1], err)
		}
		if i == 0 {
			link := harness.Addr(t)
			free := strings.NewReplacer("127.0.0.1:9601", hub.Admin, "127.0.0.1:8081", harness.Addr(t), "localhost:7447", link, `":7447"`, `"`+link+`"`)
			saveText(t, hub.File, free.Replace(textOf(t, hub.File)), 0o600)
		}
	}
	hub.WaitStatus("fleet.sites.[plant-1.state,plant-2.state]", `["online","online"]`)

	t.Log("and the manual's config goes to both")
	config := regexp.MustCompile("(?s)# site.yaml\n(.*?)```").FindStringSubmatch(textOf(t, "../docs/fleet.md"))[1]
	saveText(t, string(hub.Path("site.yaml")), config, 0o600)
	saveText(t, string(hub.Path("reading.schema.json")), "{}", 0o600)
	for _, site := range []string{"plant-1", "plant-2"} {
		hub.Run("fleet", "set", site, "--var", "LISTEN="+harness.Addr(t))
	}
	t.Log(hub.Run("fleet", "apply", string(hub.Path("site.yaml")), "--sites", "plant-*", "--soak", "100ms"))
	harness.Output(t, "", harness.Binary(t), "pub", "-c", string(hub.Path("plant-2.yaml")), "telemetry/pump", "4.1")
	harness.Eventually(t, "the message", func() bool { return strings.Contains(hub.Run("tail", "--format", "json"), `"plant-2/telemetry/pump"`) })
}

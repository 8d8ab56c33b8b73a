package tests

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"sluice/tests/harness"
)

// TestTheTutorialWorksAsWritten follows the page from top to bottom, on free ports:
//
//   - A yaml block is saved as the file that its first line names.
//   - An sh block is run. If it is `sluice run`, it goes on until the prose says Ctrl-C.
//   - A text block is what the sh block before it prints, once messages have had time to arrive.
//     No command may fail meanwhile, as one does that reads a topic before it exists.
func TestTheTutorialWorksAsWritten(t *testing.T) {
	t.Parallel()
	for _, program := range []string{"curl", "kcat", "mosquitto_sub"} {
		harness.Need(t, program)
	}
	dir, kafka := t.TempDir(), harness.SharedKafka(t)
	page := addresses{"127.0.0.1:9092": kafka.Brokers()}.move(t, textOf(t, "../docs/tutorial.md"))
	orders := harness.Unique("orders")
	page = strings.NewReplacer("readings", harness.Unique("readings"), "orders", orders).Replace(page)
	shell := func(script string, under ...string) *exec.Cmd {
		args := slices.Concat(under, []string{"bash", "-e", "-o", "pipefail", "-c", script})
		cmd := exec.Command(args[0], args[1:]...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "PATH="+filepath.Dir(harness.Binary(t))+":"+os.Getenv("PATH"))
		return cmd
	}

	steps := regexp.MustCompile("(?s)```(yaml|sh)\n(.*?)```(?:\\s*```text\n(.*?)```)?|Ctrl-C in the terminal of `(.*?)`").FindAllStringSubmatch(page, -1)
	running, compared, ordered := map[string]*harness.Process{}, 0, false
	for _, step := range steps {
		language, text, printed, interrupted := step[1], strings.TrimSpace(step[2]), step[3], step[4]
		if strings.Contains(text, "kcat -P") {
			kafka.CreateTopic(t, orders, 1) // the harness's broker creates none unasked
			ordered = true
		}
		if strings.Contains(text, orders) && !ordered {
			t.Fatalf("this step reads %s before it exists:\n%s", orders, text)
		}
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
				cmd := shell(text, "timeout", fmt.Sprint(harness.Patience.Seconds()))
				cmd.Stderr = &stderr
				out, err := cmd.Output()
				if err != nil && !strings.Contains(text, "| cmp") { // cmp fails until all has arrived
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

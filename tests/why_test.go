package tests

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/coder/websocket"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	"sluice/internal/access"
	wire "sluice/internal/wire/grpc"
	"sluice/tests/harness"
)

// awaitStory waits until `sluice why` has this text.
func awaitStory(t *testing.T, s *harness.Sluice, client, want string) (story string) {
	t.Helper()
	defer func() {
		if t.Failed() {
			t.Log(story)
		}
	}()
	harness.Eventually(t, fmt.Sprintf("the story of %s to say %q", client, want), func() bool {
		story = s.Run("why", client)
		return strings.Contains(story, want)
	})
	return story
}

func TestAUserWithNoClientIDHasAStoryOfItsOwn(t *testing.T) {
	t.Parallel()
	web := harness.Addr(t)
	s := harness.NewSluice(t, fmt.Sprintf(`
ingress: {web: {type: http, listen: %q, auth: {passwords: passwd, acl: acl}}}
egress: {archive: {type: log}}
routes: [{name: orders, match: "orders/#", to: [{egress: archive, key: "{payload.id}"}]}]`, web))
	hash, err := access.HashPassword("right", 101)
	for _, user := range []string{"alice", "bob"} {
		if err == nil {
			err = access.SetEntry(filepath.Join(s.Dir, "passwd"), user, hash)
		}
	}
	if err == nil {
		err = os.WriteFile(filepath.Join(s.Dir, "acl"), []byte("pattern readwrite orders/%u\n"), 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	s.Start()
	post := func(login, topic, payload string) {
		t.Helper()
		resp, err := http.Post("http://"+login+"@"+web+"/v1/publish/"+topic, "application/json", strings.NewReader(payload))
		if err != nil {
			t.Fatal(err)
		}
		resp.Body.Close()
	}

	post("alice:wrong", "orders/alice", "{}")
	awaitStory(t, s, "alice", "its login was refused")
	post("alice:right", "orders/alice", "{}")
	post("bob:right", "orders/bob", `{"id": 1}`)
	awaitStory(t, s, "alice", `its last message on "orders/alice": made a dead letter`)
	if story := awaitStory(t, s, "bob", `its last message on "orders/bob": delivered`); strings.Contains(story, "alice") {
		t.Errorf("bob's story is:\n%s", story)
	}

	post("bob:right", "orders/alice", `{"id": 1}`)
	for range 8 {
		post("bob:right", "orders/bob", `{"id": 1}`)
	}
	awaitStory(t, s, "bob", "some of what it sends is refused")
	awaitStory(t, s, "alice", "displaced them from the story of web")
}

func TestAStorySaysWhyAStreamHasEnded(t *testing.T) {
	t.Parallel()
	web, apps := harness.Addr(t), harness.Addr(t)
	s := harness.StartSluice(t, fmt.Sprintf("ingress: {web: {type: http, listen: %q}, apps: {type: grpc, listen: %q}}", web, apps))

	socket, _, err := websocket.Dial(t.Context(), "ws://"+web+"/v1/ws?client=socket", nil) //nolint:bodyclose // the library owns it
	if err != nil {
		t.Fatal(err)
	}
	_ = socket.Close(websocket.StatusGoingAway, "")
	awaitStory(t, s, "socket", "the client closed its WebSocket, with the code 1001")

	events, err := http.Get("http://" + web + "/v1/subscribe/a?client=events")
	if err != nil {
		t.Fatal(err)
	}
	events.Body.Close()
	awaitStory(t, s, "events", "the client hung up")

	conn, err := grpc.NewClient(apps, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	ctx, hangUp := context.WithCancel(metadata.AppendToOutgoingContext(t.Context(), "client-id", "caller"))
	defer hangUp()
	for _, c := range [][2]string{{"a/#/b", "filter"}, {"a", "it is open"}} {
		if _, err := wire.NewGatewayClient(conn).Subscribe(ctx, &wire.SubscribeRequest{Filter: c[0]}); err != nil {
			t.Fatal(err)
		}
		awaitStory(t, s, "caller", c[1])
	}
	hangUp()
	awaitStory(t, s, "caller", "the client hung up")
}

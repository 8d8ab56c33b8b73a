package gnmi

import (
	"encoding/json"
	"fmt"
	"testing"

	pb "github.com/openconfig/gnmi/proto/gnmi"
	"google.golang.org/protobuf/proto"
)

func TestPathsBecomeNamesAndTags(t *testing.T) {
	for text, want := range map[string]string{
		"/a/b/":                   "a/b []",
		"oc:/m:a[z=1][k=x/y]/b":   "a[k=x/y][z=1]/b [{k x/y} {z 1}]",
		`a[name=x\]]/b[name=y=z]`: `a[name=x\]]/b[name=y=z] [{name x]} {b_name y=z}]`,
		"/":                       " []",
		"":                        "", "/a[k": "", "/a[k=v": "", "/a[k=v]b": "", "/a//b": "", "/a]": "",
	} {
		got := ""
		if path, err := parsePath(text); err == nil {
			name, tags := describe(formatName(path.Elem))
			got = fmt.Sprint(name, " ", tags)
		}
		if got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func TestADeleteCoversOnlyWhatIsUnderIt(t *testing.T) {
	for text, want := range map[string]bool{
		"/a": true, "/a/b": true, "/a/b[k=10]": true, "/a/b[k=*]/c": true, "/a/b[k=1]": false, "/a/bb": false, "/a/b/c/d": false,
	} {
		if path, _ := parsePath(text); covers(path.Elem, "a/b[k=10]/c") != want {
			t.Errorf("%s: want %v", text, want)
		}
	}
}

func FuzzNotifications(f *testing.F) {
	path, _ := parsePath("/a[k=v]/b")
	seed, _ := proto.Marshal(&pb.Notification{Update: []*pb.Update{{Path: path, Val: &pb.TypedValue{Value: &pb.TypedValue_JsonVal{JsonVal: []byte(`{"c":[1]}`)}}}}})
	f.Add(seed, `o:/a[k=\]]/b`)
	f.Fuzz(func(t *testing.T, data []byte, text string) {
		path, _ := parsePath(text)
		var n pb.Notification
		if proto.Unmarshal(data, &n) != nil {
			return
		}
		for r := range leaves(&n) {
			covers(path.GetElem(), r.Name)
			_, r.Tags = describe(r.Name)
			if payload := r.AppendJSON(nil); !json.Valid(payload) {
				t.Errorf("got %s", payload)
			}
		}
	})
}

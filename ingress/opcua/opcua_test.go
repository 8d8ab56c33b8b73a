package opcua

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/gopcua/opcua/ua"
)

func TestPatterns(t *testing.T) {
	for _, c := range []struct {
		pattern, path    string
		matches, leadsOn bool
	}{
		{"Line/*/Temp", "Line/Oven/Temp", true, false}, {"Line/*/Temp", "Line/Oven", false, true}, {"Line/*/Temp", "Yard", false, false},
		{"**/Temp", "Temp", true, true}, {"**/Temp", "a/b/Temp", true, true}, {"**/Temp", "a/Temp2", false, true},
		{"/Line/**", "Line/a/b", true, true}, {"Line/**", "Line", false, true}, {"DB[1].x*", "DB[1].xy", true, false}, {"a.c", "abc", false, false},
	} {
		if matches, leadsOn := parsePatterns([]string{c.pattern})[0].follow(c.path); matches != c.matches || leadsOn != c.leadsOn {
			t.Errorf("%+v: got %v and %v", c, matches, leadsOn)
		}
	}
}

func TestNodeIDs(t *testing.T) {
	for text, want := range map[string]string{
		"ns=2;s=a;b": "ns=2;s=a;b", "i=2258": "i=2258", "s=a;b": "s=a;b", "nsu=urn:x;i=7": "i=7",
		"Temp": "", "ns=2;Temp": "", "ns=2;i=x": "", "ns=70000;i=1": "", "ns=2;s=": "", "": "",
	} {
		if node, _, err := parseNodeID(text); (err != nil) != (want == "") || err == nil && node.String() != want {
			t.Errorf("%q: got %v, %v", text, node, err)
		}
	}
}

func TestAPasswordIsNeverSentInTheClearByDefault(t *testing.T) {
	exposing := &ua.EndpointDescription{
		SecurityPolicyURI:  ua.SecurityPolicyURIBasic256Sha256,
		UserIdentityTokens: []*ua.UserTokenPolicy{{TokenType: ua.UserTokenTypeUserName, SecurityPolicyURI: ua.SecurityPolicyURINone}},
	}
	for access, refused := range map[Access]bool{
		{Security: "sign"}: true, {Security: "none"}: true, {}: false, {Security: "sign", PlainPassword: true}: false,
	} {
		access.Username = "ann"
		if _, err := access.tokenPolicy(exposing); refused != (err != nil && strings.Contains(err.Error(), "in the clear")) {
			t.Errorf("%+v: got %v", access, err)
		}
	}
}

func FuzzValuesAndNames(f *testing.F) {
	for _, value := range []any{1.5, "a", []int16{1}, [][]float32{{1}, {2}}, []byte{1}, ua.NewLocalizedText("a"), ua.NewStringNodeID(1, "a")} {
		data, _ := (&ua.DataValue{EncodingMask: ua.DataValueValue, Value: ua.MustVariant(value)}).Encode()
		f.Add(data, "ns=2;s=**/a*")
	}
	f.Fuzz(func(t *testing.T, data []byte, text string) {
		_, _, _ = parseNodeID(text)
		parsePatterns([]string{text})[0].follow(string(data))
		var value ua.DataValue
		if _, err := value.Decode(data); err != nil {
			return
		}
		r := toReading(&value)
		if payload := r.AppendJSON(nil); !json.Valid(payload) {
			t.Errorf("got %s", payload)
		}
	})
}

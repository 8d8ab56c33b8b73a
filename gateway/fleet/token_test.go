package fleet

import (
	"reflect"
	"strings"
	"testing"
)

var someToken = Token{Site: "plant-7", Hubs: []string{"hub.example:7447"}, CA: []byte("pin"), Secret: []byte("secret")}

func TestATokenSurvivesBeingPasted(t *testing.T) {
	text := someToken.String()
	for _, pasted := range []string{text, text + "\r\n", "\ufeff" + text, `"` + text + `"`, "  " + text[:40] + "\n  " + text[40:]} {
		if got, err := ParseToken(pasted); err != nil || !reflect.DeepEqual(*got, someToken) {
			t.Errorf("%q gave %v, %v", pasted, got, err)
		}
	}
}

func TestEveryAlterationOfATokenIsNamed(t *testing.T) {
	text := someToken.String()
	for i := len(tokenPrefix); i < len(text); i++ {
		other := map[bool]string{true: "B", false: "A"}[text[i] == 'A']
		for _, altered := range []string{text[:i], text[:i] + other + text[i+1:]} {
			if _, err := ParseToken(altered); err == nil || !strings.Contains(err.Error(), "altered or cut short") {
				t.Errorf("%s gave %v", altered, err)
			}
		}
	}
}

func FuzzParseToken(f *testing.F) {
	f.Add(someToken.String())
	f.Fuzz(func(t *testing.T, text string) {
		if token, err := ParseToken(text); err == nil && CheckName(token.Site) != nil {
			t.Errorf("it names the site %q, which goes into a path", token.Site)
		}
	})
}

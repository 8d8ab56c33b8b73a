package status

import "testing"

type targets map[string]string // two, of which these have trouble

func (t targets) Polled() (int, map[string]string) { return 2, t }

func TestASourceIsUnreachableOnlyIfAllItsTargetsAre(t *testing.T) {
	for _, c := range []struct {
		in   Ingress
		want bool
	}{
		{Ingress{Details: targets{}}, false},
		{Ingress{Cause: "refused", Details: targets{"a": "refused"}}, false},
		{Ingress{Cause: "refused", Details: targets{"a": "refused", "b": "refused"}}, true},
		{Ingress{Cause: "a bridge's subscription is refused"}, false},
	} {
		if c.in.Unreachable() != c.want {
			t.Errorf("%+v is not %v", c.in, c.want)
		}
	}
}

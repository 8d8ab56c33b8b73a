package link

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"

	"sluice/buffer"
	"sluice/ingress/ingresstest"
	"sluice/internal/broker"
	"sluice/internal/message"
)

const normalPages = "link/devices/seen/normal/"

func siteWithPages(t *testing.T, pages map[string]string) *ingresstest.Site {
	t.Helper()
	site := ingresstest.New(t, buffer.Config{MaxSize: buffer.MinSize}, broker.Config{})
	p := site.Input.Publisher("")
	for name, value := range pages {
		p.Put(normalPages+name, []byte(value))
	}
	receipt, err := p.Submit(t.Context())
	if err == nil {
		err = receipt.Wait(t.Context())
	}
	if err != nil {
		t.Fatal(err)
	}
	return site
}

func pageName(page int) string { return fmt.Sprintf("%016x", page) }

func TestAShortOrOddPageIsRefused(t *testing.T) {
	for _, c := range []struct{ name, value string }{
		{pageName(0), ""},
		{pageName(0), "\x0212345678"},
		{pageName(0), "\x011234567"},
		{pageName(0), "\x01123456789"},
		{pageName(0), "\x01" + strings.Repeat("12345678", pageSize+1)},
		{"", "\x0112345678"},
		{"1", "\x0112345678"},
		{"ffffffffffffffff", "\x0112345678"},
	} {
		_, err := NewInbox(siteWithPages(t, map[string]string{c.name: c.value}).Input)
		if err == nil || !strings.Contains(err.Error(), normalPages+c.name) {
			t.Errorf("page %q of %d bytes: got %v", c.name, len(c.value), err)
		}
	}
}

func TestPagesThatDamageTakesOrBringsBackCostNoMore(t *testing.T) {
	page := func(seq int) string {
		return string(binary.LittleEndian.AppendUint64([]byte{pageVersion}, fingerprint(&batch("hub", seq).Items[0].Message)))
	}
	const last = 10 * pagesKept
	site := siteWithPages(t, map[string]string{pageName(0): page(1), pageName(last - pagesKept + 1): page(2), pageName(last): page(3)})
	in := openInbox(t, site)
	if held := len(in.lanes[message.Normal].order); held > pagesKept*pageSize {
		t.Fatalf("three pages take the memory of %d commands", held)
	}
	give(t, in, batch("hub", 2, 3, 4))
	if _, found, err := site.Input.Get(normalPages + pageName(0)); found || err != nil {
		t.Errorf("the old page is still on disk: %v", err)
	}
	give(t, openInbox(t, site), batch("hub", 2, 3, 4))
	wantStored(t, site, "4")
}

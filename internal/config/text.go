package config

import (
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode returns a file's bytes without their byte order mark, and as UTF-8 if that mark says
// UTF-16, which is how Notepad and PowerShell may save them. Other bytes are left as they are.
func Decode(data []byte) []byte {
	decoded, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data) // what is not UTF-16 becomes U+FFFD
	return decoded
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// Text is Decode for a file of lines, which then all end with LF.
func Text(data []byte) string { return lineEnds.Replace(string(Decode(data))) }

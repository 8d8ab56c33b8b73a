package message

import (
	"encoding/base64"
	"strings"
	"unicode"
	"unicode/utf8"
)

const binaryPrefix = "base64:"

// CorrelationText spells correlation data, which may be any bytes, for a protocol
// whose headers are text. A responder that copies the text answers with the same
// bytes. Data that a header can carry is left as it is.
func CorrelationText(data string) string {
	if fitsHeader(data) {
		return data
	}
	return binaryPrefix + base64.StdEncoding.EncodeToString([]byte(data))
}

// ParseCorrelation reads what CorrelationText wrote. Any other text is itself.
func ParseCorrelation(text string) string {
	if encoded, ok := strings.CutPrefix(text, binaryPrefix); ok {
		if data, err := base64.StdEncoding.DecodeString(encoded); err == nil && CorrelationText(string(data)) == text {
			return string(data)
		}
	}
	return text
}

func fitsHeader(s string) bool {
	return utf8.ValidString(s) && !strings.ContainsFunc(s, unicode.IsControl) && strings.TrimSpace(s) == s
}

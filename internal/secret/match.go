package secret

import (
	"encoding/hex"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf16"
)

// This file recognises a secret however it is escaped for JSON or a URL. Encoders differ in
// which characters they escape, and a message may quote JSON and itself be sent as JSON.
// So both the secret and the text are compared with their escapes undone.

// cutMark follows a quote that has been cut short, perhaps in the middle of a secret.
const cutMark = "..."

// maxBackslashes is how many stand for one backslash after four rounds of escaping.
const maxBackslashes = 16

// cutInEscape matches the cutMark, and any part of an escape before it.
var cutInEscape = regexp.MustCompile(`^(\\{1,16}u[[:xdigit:]]{0,4}|\\{1,16}|%[[:xdigit:]]?){0,2}\.\.\.`)

// lengthAtStart returns how many bytes at the start of text are s, or are s cut short.
func (s secret) lengthAtStart(text string) int {
	if strings.HasPrefix(text, s.value) {
		return len(s.value)
	}
	read, matched, untilCut := 0, 0, 0
	for matched < len(s.plain) {
		if matched >= Shortest && cutInEscape.MatchString(text[read:]) {
			untilCut = read
		}
		char, width := nextChar(text[read:])
		if width == 0 || !strings.HasPrefix(s.plain[matched:], char) || char == "" && read > maxBackslashes*(matched+1) {
			return untilCut
		}
		read, matched = read+width, matched+len(char)
	}
	if matched < Shortest {
		return 0
	}
	return read
}

// unescape returns text with its escapes undone, and without any backslash.
func unescape(text string) string {
	if !strings.ContainsAny(text, `\%+`) {
		return text
	}
	var plain strings.Builder
	for text != "" {
		char, width := nextChar(text)
		plain.WriteString(char)
		text = text[width:]
	}
	return plain.String()
}

// nextChar reads one byte or one escape from text, and returns what it stands for. Backslashes
// that start no escape stand for nothing. The width is zero only at the end of text.
func nextChar(text string) (char string, width int) {
	for width < min(len(text), maxBackslashes) && text[width] == '\\' {
		width++
	}
	switch rest := text[width:]; {
	case rest == "":
		return "", width
	case width > 0:
		char, n := afterBackslash(rest)
		return char, width + n
	case rest[0] == '%' && len(rest) >= 3:
		if b, err := hex.DecodeString(rest[1:3]); err == nil {
			return sameFor(string(b)), 3
		}
	}
	return sameFor(text[:1]), 1
}

// afterBackslash is nextChar for the text that follows a backslash.
func afterBackslash(text string) (char string, width int) {
	if i := strings.IndexByte("bfnrt", text[0]); i >= 0 {
		return "\b\f\n\r\t"[i : i+1], 1
	}
	r, ok := unicodeEscape(text)
	if !ok {
		return "", 0
	}
	width = len("u0000")
	after := text[width:min(len(text), 2*width+maxBackslashes)]
	second := strings.TrimLeft(after, `\`)
	if low, ok := unicodeEscape(second); ok && utf16.IsSurrogate(r) {
		r, width = utf16.DecodeRune(r, low), 2*width+len(after)-len(second)
	}
	return sameFor(string(r)), width
}

func unicodeEscape(text string) (r rune, ok bool) {
	if len(text) < len("u0000") || text[0] != 'u' {
		return 0, false
	}
	n, err := strconv.ParseUint(text[1:5], 16, 16)
	return rune(n), err == nil
}

// sameFor gives one spelling to the characters that escaping can turn into each other.
func sameFor(char string) string {
	switch char {
	case "+":
		return " "
	case `\`:
		return ""
	}
	return char
}

package bindgen

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"go/token"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

var initialisms = strings.Fields(`ACL API ASCII CPU CSS CSV DB DNS EOF GID GUID HTML HTTP HTTPS ID IP JSON JWT MCP MIME OS PDF PID QPS RAM
	RPC SHA SLA SMTP SQL SSH SSL TCP TLS TTL UDP UI UID URI URL UTC UTF8 UUID VM XML XSS YAML`)

// wordsOf splits a name at its punctuation and at the humps of camel case.
func wordsOf(name string) (words []string) {
	for _, part := range strings.FieldsFunc(name, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }) {
		runes, start := []rune(part), 0
		for i := 1; i < len(runes); i++ {
			startsWord := i+1 < len(runes) && unicode.IsLower(runes[i+1]) && string(runes[i+1:]) != "s" // as in HTTPServer, but not in URLs
			if unicode.IsUpper(runes[i]) && (!unicode.IsUpper(runes[i-1]) || startsWord) {
				words, start = append(words, string(runes[start:i])), i
			}
		}
		words = append(words, string(runes[start:]))
	}
	return words
}

// joinWords spells a name as Go does: page_url and pageUrl give PageURL.
func joinWords(name string) string {
	const longest = 100
	var joined strings.Builder
	for _, word := range wordsOf(fmt.Sprintf("%.*s", longest, name)) {
		upper := strings.ToUpper(word)
		singular, isPlural := strings.CutSuffix(upper, "S")
		switch first, size := utf8.DecodeRuneInString(word); {
		case slices.Contains(initialisms, upper):
			joined.WriteString(upper)
		case isPlural && slices.Contains(initialisms, singular):
			joined.WriteString(singular + "s")
		default:
			joined.WriteString(string(unicode.ToUpper(first)) + strings.ToLower(word[size:]))
		}
	}
	return joined.String()
}

func exportedName(name string) string {
	if name = joinWords(name); !token.IsExported(name) {
		return "X" + name
	}
	return name
}

var symbols = strings.NewReplacer(
	"=", " equal ", "<", " less ", ">", " greater ", "!", " not ", "+", " plus ", "*", " star ", "%", " percent ", "#", " sharp ")

// valueName returns the end of the name of an enum's constant.
func valueName(value string) string {
	if value == "" {
		return "Empty"
	}
	if rest, ok := strings.CutPrefix(value, "-"); ok {
		value = "minus " + rest
	}
	return cmp.Or(joinWords(symbols.Replace(value)), "Value")
}

var side = regexp.MustCompile(`(In|Out)([^a-z]|$)`)

// innerName returns a name for a type or a constant within the type top, which is a method's name
// and In or Out. No other tool can have the same: top ends at the first of those two words, or else
// at an underscore, and only an outermost type's name ends with one of them.
func innerName(method, top, rest string) string {
	if rest == "" || strings.HasSuffix(rest, "In") || strings.HasSuffix(rest, "Out") {
		rest += "Value"
	}
	if side.MatchString(method) {
		return top + "_" + strings.TrimPrefix(rest, "_")
	}
	return top + rest
}

// A nameSet holds the names in one scope, and how often each has been asked for.
type nameSet map[string]int

// claim returns name, with a number if it is taken.
func (s nameSet) claim(name string) string {
	free := name
	for s[free] > 0 {
		s[name]++
		free = name + strconv.Itoa(s[name])
	}
	s[free] = 1
	return free
}

// standardMethods are those whose signatures go vet checks.
var standardMethods = strings.Fields(`GobDecode GobEncode MarshalJSON MarshalXML ReadByte ReadRune UnmarshalJSON UnmarshalXML
	UnreadByte UnreadRune WriteByte`)

// methodNames returns the method for each tool. Of tools whose names differ only in style, the
// one with the plainest gets the usual method, and the others a suffix that their own names decide.
func methodNames(tools []Tool) (byTool map[string]string, warnings []string) {
	names := make([]string, len(tools))
	for i, tool := range tools {
		names[i] = tool.Name
	}
	slices.SortStableFunc(names, func(a, b string) int { return oddness(a) - oddness(b) })
	byTool = map[string]string{}
	owners := map[string]string{}
	for _, name := range names {
		method := exportedName(name)
		if slices.Contains(standardMethods, method) {
			method += "Tool"
		}
		if owner, isTaken := owners[method]; isTaken {
			digest := sha256.Sum256([]byte(name))
			method = fmt.Sprintf("%s_%x", method, digest[:4])
			warnings = append(warnings, fmt.Sprintf("tool %q: its method is %s, because %q has the usual name", name, method, owner))
		}
		owners[method], byTool[name] = name, method
	}
	return byTool, warnings
}

var styles = []*regexp.Regexp{
	regexp.MustCompile(`^[a-z0-9]+(_[a-z0-9]+)*$`), regexp.MustCompile(`^[a-z0-9]+(-[a-z0-9]+)*$`), regexp.MustCompile(`^[a-z][a-zA-Z0-9]*$`),
}

// oddness ranks the style of a tool's name by how rare it is.
func oddness(name string) int {
	if i := slices.IndexFunc(styles, func(style *regexp.Regexp) bool { return style.MatchString(name) }); i >= 0 {
		return i
	}
	return len(styles)
}

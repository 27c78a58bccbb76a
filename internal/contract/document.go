package contract

import (
	"encoding/json"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A document reads the rules out of one of a tool's two schemas.
//
// It works on plain decoded JSON, and not on a jsonschema.Schema, because that
// type refuses a whole document for one malformed keyword. Here such a keyword
// only leaves its own place unchecked.
type document struct {
	root        *schema
	references  map[string]*schema // by JSON pointer
	refHidesAll bool               // before 2019-09, the keywords beside a "$ref" do not count
	depth       int
	work        int
}

// The limits on checking one schema. What lies beyond them is accepted unread.
const (
	maxDepth = 200 // of schemas that are combined or refer to each other, and of fields in fields
	maxWork  = 250_000
)

var knownDialect = regexp.MustCompile(`^https?://json-schema\.org/(draft-0[467]/|draft/2019-09/|draft/2020-12/)?schema#?$`)

// newDocument takes a schema in any form that marshals to JSON. If it is absent
// or unreadable, the document allows anything.
func newDocument(source any) *document {
	var decoded any
	if data, err := json.Marshal(source); err != nil || json.Unmarshal(data, &decoded) != nil {
		return &document{}
	}
	keywords, _ := decoded.(map[string]any)
	dialect, _ := keywords["$schema"].(string)
	if _, named := keywords["$schema"]; named && !knownDialect.MatchString(dialect) {
		return &document{}
	}
	root := &schema{source: decoded}
	return &document{root: root, references: map[string]*schema{"": root}, refHidesAll: strings.Contains(dialect, "draft-0")}
}

// spend counts n steps of work, and reports whether they are within the limits.
func (d *document) spend(n int) bool {
	d.work += n
	return d.work <= maxWork && d.depth < maxDepth
}

// rulesOf returns the rules of s, and reads them at most once.
func (d *document) rulesOf(s *schema) rules {
	switch {
	case s == nil:
		return anything
	case s.rules != nil:
		return *s.rules
	case s.reading, !d.spend(1):
		return unknown
	}
	s.reading = true
	d.depth++
	r := d.read(s)
	d.depth--
	s.rules, s.reading = &r, false
	return r
}

func (d *document) read(s *schema) rules {
	if s.combine != nil {
		return d.merge(s.combine, d.rulesOf(s.left), d.rulesOf(s.right))
	}
	keywords, ok := s.source.(map[string]any)
	if !ok || s != d.root && startsDocument(keywords) || !d.spend(sizeOf(keywords)) {
		return unknown
	}
	ref, hasRef := keywords["$ref"]
	if hasRef && d.refHidesAll {
		return d.follow(ref)
	}
	r := rules{kinds: readKinds(keywords), noNull: refusesNull(keywords), object: readObject(keywords), items: readItems(keywords)}
	if hasRef {
		r = d.merge(both, r, d.follow(ref))
	}
	r = d.merge(both, r, d.readBranches(keywords["allOf"], both))
	r = d.merge(both, r, d.readBranches(keywords["anyOf"], either))
	return d.merge(both, r, d.readBranches(keywords["oneOf"], either))
}

// sizeOf estimates the work of reading a schema without its subschemas.
func sizeOf(keywords map[string]any) (size int) {
	for _, value := range keywords {
		list, _ := value.([]any)
		members, _ := value.(map[string]any)
		size += 1 + len(list) + len(members)
	}
	return size
}

func (d *document) merge(combine func(a, b rules) rules, a, b rules) rules {
	if a.object != noObjectRules && b.object != noObjectRules && !d.spend(a.object.size()+b.object.size()) {
		return unknown
	}
	return combine(a, b)
}

// readBranches combines the schemas that "allOf", "anyOf" or "oneOf" lists.
func (d *document) readBranches(list any, combine func(a, b rules) rules) rules {
	if list == nil {
		return anything
	}
	branches, _ := list.([]any)
	if len(branches) == 0 {
		return unknown
	}
	r := d.rulesOf(&schema{source: branches[0]})
	for _, branch := range branches[1:] {
		r = d.merge(combine, r, d.rulesOf(&schema{source: branch}))
	}
	return r
}

// follow reads the schema that a "$ref" points to, if it is in this document.
func (d *document) follow(ref any) rules {
	text, _ := ref.(string)
	fragment, local := strings.CutPrefix(text, "#")
	pointer, err := url.PathUnescape(fragment)
	if !local || err != nil {
		return unknown
	}
	if d.references[pointer] == nil {
		d.references[pointer] = &schema{source: d.lookUp(pointer)}
	}
	return d.rulesOf(d.references[pointer])
}

var pointerEscapes = strings.NewReplacer("~1", "/", "~0", "~")

// lookUp returns what a JSON pointer such as /$defs/Story points to, or nil.
func (d *document) lookUp(pointer string) any {
	steps, ok := strings.CutPrefix(pointer, "/")
	if !ok {
		return nil
	}
	value := d.root.source
	for step := range strings.SplitSeq(steps, "/") {
		switch parent := value.(type) {
		case map[string]any:
			value = parent[pointerEscapes.Replace(step)]
		case []any:
			i, err := strconv.Atoi(step)
			if err != nil || i < 0 || i >= len(parent) {
				return nil
			}
			value = parent[i]
		default:
			return nil
		}
		if keywords, _ := value.(map[string]any); startsDocument(keywords) {
			return nil
		}
	}
	return value
}

// startsDocument reports whether a nested schema is a document of its own, in
// which references and keywords may mean something else.
func startsDocument(keywords map[string]any) bool {
	return slices.ContainsFunc([]string{"$id", "id", "$schema"}, func(keyword string) bool {
		value, ok := keywords[keyword].(string)
		return ok && !strings.HasPrefix(value, "#")
	})
}

package form

import (
	"encoding/json"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A few references that refer to each other could ask for endless work, without these bounds.
const (
	maxInlined = 1 << 20 // the bytes that they add to a schema
	maxChain   = 16      // references within references
)

// An inliner copies a schema without its references. It leaves out what cannot be checked
// here, which the server that asks still checks.
type inliner struct {
	root      object
	following []string // the references that lead to the current part
	inlined   int
}

func (in *inliner) schema(source object) object {
	copied := object{}
	ref, isRef := source["$ref"].(string)
	if isRef && !slices.Contains(in.following, ref) && len(in.following) < maxChain && in.inlined <= maxInlined {
		target := in.target(ref)
		encoded, _ := json.Marshal(target) // it was decoded from JSON
		in.inlined += len(encoded)
		in.following = append(in.following, ref)
		copied = in.schema(target)
		in.following = in.following[:len(in.following)-1]
	}
	for keyword, value := range source {
		switch keyword {
		case "$ref", "$dynamicRef", "$defs", "definitions", "$id", "$anchor", "$dynamicAnchor", "$schema", "$vocabulary":
		case "default":
			if value != nil { // null would be sent for a field that was left empty
				copied[keyword] = value
			}
		case "const", "enum", "examples":
			copied[keyword] = value
		case "pattern":
			if text, _ := value.(string); compiles(text) { // Go has no lookahead, for one
				copied[keyword] = value
			}
		case "properties", "patternProperties", "dependentSchemas", "dependentRequired", "dependencies":
			named, _ := value.(object)
			inner := object{}
			for name, each := range named {
				inner[name] = in.value(each)
			}
			copied[keyword] = inner
		default:
			copied[keyword] = in.value(value)
		}
	}
	return copied
}

func compiles(pattern string) bool {
	_, err := regexp.Compile(pattern)
	return err == nil
}

// value copies what may be a schema, or a list of them.
func (in *inliner) value(source any) any {
	switch source := source.(type) {
	case object:
		return in.schema(source)
	case []any:
		list := make([]any, len(source))
		for i, each := range source {
			list[i] = in.value(each)
		}
		return list
	}
	return source
}

var fromPointer = strings.NewReplacer("~1", "/", "~0", "~")

// target returns the part of the schema that a reference points to, or nil.
func (in *inliner) target(ref string) object {
	pointer, _ := url.PathUnescape(ref)
	steps := strings.Split(pointer, "/")
	if steps[0] != "#" {
		return nil
	}
	var part any = in.root
	for _, step := range steps[1:] {
		members, _ := part.(object)
		list, _ := part.([]any)
		part = members[fromPointer.Replace(step)]
		if i, err := strconv.Atoi(step); err == nil && i >= 0 && i < len(list) {
			part = list[i]
		}
	}
	found, _ := part.(object)
	return found
}

package bindgen

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
)

// The limits on reading one schema. What lies past them gets a raw type.
const (
	maxNesting = 250 // of references, combinations and types
	maxWork    = 200_000
)

// A schema is a part of a document, or two others joined. It is read when a type is needed for
// it. The nil schema allows anything.
type schema struct {
	place  string // a JSON pointer
	source any

	parts [2]*schema
	join  func(a, b shape) shape

	shape     *shape // nil until it has been read
	isReading bool
}

// A document is one of a tool's two schemas.
type document struct {
	root    any
	warn    func(place, problem string)
	byPlace map[string]*schema
	nesting int
	work    int
}

// at returns the one schema for a place, so that references to it share a type.
func (d *document) at(place string, source any) *schema {
	if d.byPlace[place] == nil {
		d.byPlace[place] = &schema{place: place, source: source}
	}
	return d.byPlace[place]
}

func (d *document) giveUp(s *schema, format string, args ...any) shape {
	d.warn(s.place, fmt.Sprintf(format, args...))
	return unknown
}

func (d *document) shapeOf(s *schema) shape {
	switch {
	case s == nil:
		return anything
	case s.shape != nil:
		return *s.shape
	case s.isReading:
		return d.giveUp(s, "it is defined as itself")
	case d.nesting >= maxNesting || d.work > maxWork:
		return d.giveUp(s, "it is too intricate")
	}
	s.isReading = true
	d.nesting++
	var found shape
	if s.join != nil {
		found = d.joined(s.join, d.shapeOf(s.parts[0]), d.shapeOf(s.parts[1]))
	} else {
		found = d.read(s)
	}
	d.nesting--
	s.shape, s.isReading = &found, false
	return found
}

// joined counts the work of a join, which a small schema can ask for without end.
func (d *document) joined(join func(a, b shape) shape, a, b shape) shape {
	if a.members != nil && b.members != nil {
		d.work += len(a.members.properties) + len(b.members.properties)
	}
	if a.values != nil && b.values != nil {
		d.work += (len(a.values.values) + len(b.values.values)) / 64
	}
	if d.work++; d.work > maxWork {
		return unknown
	}
	return join(a, b)
}

func (d *document) read(s *schema) shape {
	source, isObject := s.source.(map[string]any)
	switch {
	case s.source == true:
		return anything
	case s.source == false:
		return shape{}
	case !isObject:
		return d.giveUp(s, "it is no schema")
	}
	keywords, err := plainKeywords(source)
	if err != nil {
		return d.giveUp(s, "%v", err)
	}
	found := anything
	found.description, _ = source["description"].(string)
	if fallback, ok := source["default"]; ok {
		found.fallback = &fallback
	}
	if keywords.Ref != "" {
		target := d.follow(keywords.Ref)
		if target == nil {
			return d.giveUp(s, "the reference %.100q leads to nothing in the schema", keywords.Ref)
		}
		if found = all(found, d.shapeOf(target)); d.isBeforeDraft2019() { // when other keywords did not count beside it
			return found
		}
	} else if source["$dynamicRef"] != nil || source["$recursiveRef"] != nil {
		return d.giveUp(s, "dynamic references are not followed")
	}
	found = d.joined(all, d.readOwn(s, keywords), found)
	found = d.joined(all, found, d.readList(s, "allOf", all))
	found = d.joined(all, found, d.readList(s, "anyOf", either))
	found = d.joined(all, found, d.readList(s, "oneOf", either))
	found = d.joined(all, found, d.readConditions(s))
	if source["nullable"] == true { // OpenAPI's
		found.kinds |= null
	}
	return found
}

func (d *document) isBeforeDraft2019() bool {
	root, _ := d.root.(map[string]any)
	dialect, _ := root["$schema"].(string)
	return strings.Contains(dialect, "draft-0")
}

// plainKeywords reads the keywords that hold no other schema. They are decoded one at a time,
// since jsonschema refuses a whole document for one that is malformed.
func plainKeywords(source map[string]any) (*jsonschema.Schema, error) {
	var keywords jsonschema.Schema
	keywords.Type, _ = source["type"].(string) // which spares most schemas any decoding
	for _, name := range [...]string{"$ref", "type", "enum", "const", "required"} {
		if value, ok := source[name]; ok && (name != "type" || keywords.Type == "") {
			data, err := json.Marshal(map[string]any{name: value})
			var one jsonschema.Schema
			if err != nil || json.Unmarshal(data, &one) != nil {
				return nil, fmt.Errorf("its %q is malformed", name)
			}
			keywords.Ref, keywords.Const = cmp.Or(keywords.Ref, one.Ref), cmp.Or(keywords.Const, one.Const)
			keywords.Types, keywords.Enum = append(keywords.Types, one.Types...), append(keywords.Enum, one.Enum...)
			keywords.Required = append(keywords.Required, one.Required...)
		}
	}
	return &keywords, nil
}

var kindsByName = map[string]kinds{
	"null": null, "boolean": boolean, "integer": integer, "number": number, "string": text, "array": array, "object": object,
}

// readOwn reads what a schema says by itself, without those that it is combined with.
func (d *document) readOwn(s *schema, keywords *jsonschema.Schema) shape {
	source, found := s.source.(map[string]any), anything
	if keywords.Type != "" {
		keywords.Types = []string{keywords.Type}
	}
	if len(keywords.Types) > 0 {
		found.kinds = 0
	}
	for _, name := range keywords.Types {
		if kindsByName[name] == 0 {
			return d.giveUp(s, "the type %.100q is unknown", name)
		}
		found.kinds |= kindsByName[name]
	}
	if negated, ok := source["not"].(map[string]any); ok && len(negated) == 0 {
		return shape{}
	}
	if keywords.Const != nil {
		keywords.Enum = []any{*keywords.Const}
	}
	if len(keywords.Enum) > 0 {
		var listed kinds
		for _, value := range keywords.Enum {
			listed |= kindOf(value)
		}
		if listed&found.kinds != 0 { // or else the schema contradicts itself
			found.kinds &= listed
			found.values = &enum{definedName(s), keywords.Enum}
		}
	}
	least, _ := source["minimum"].(float64)
	most, _ := source["maximum"].(float64)
	found.isHuge = max(-least, most) > math.MaxInt64
	found.items = d.readItems(s)
	var err error
	if found.members, err = d.readMembers(s, keywords.Required); err != nil {
		return d.giveUp(s, "%v", err)
	}
	return found
}

func kindOf(value any) kinds {
	switch value := value.(type) {
	case nil:
		return null
	case bool:
		return boolean
	case string:
		return text
	case float64:
		if value == math.Trunc(value) && math.Abs(value) < math.MaxInt64 {
			return integer
		}
		return number
	case []any:
		return array
	}
	return object
}

var definition = regexp.MustCompile(`^/(?:\$defs|definitions)/([^/]+)$`)

func definedName(s *schema) string {
	if match := definition.FindStringSubmatch(s.place); match != nil {
		return match[1]
	}
	return ""
}

var (
	toPointer   = strings.NewReplacer("~", "~0", "/", "~1")
	fromPointer = strings.NewReplacer("~1", "/", "~0", "~")
)

// inner returns the schema under a keyword, or nil.
func (d *document) inner(s *schema, keyword string) *schema {
	if source := s.source.(map[string]any)[keyword]; source != nil {
		return d.at(s.place+"/"+keyword, source)
	}
	return nil
}

// innerList returns the schemas that a keyword lists, or that are the values of its object.
func (d *document) innerList(s *schema, keyword string) (list []*schema) {
	switch source := s.source.(map[string]any)[keyword].(type) {
	case []any:
		for i, each := range source {
			list = append(list, d.at(fmt.Sprint(s.place, "/", keyword, "/", i), each))
		}
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(source)) {
			list = append(list, d.at(s.place+"/"+keyword+"/"+toPointer.Replace(key), source[key]))
		}
	}
	return list
}

func (d *document) readList(s *schema, keyword string, join func(a, b shape) shape) shape {
	list := d.innerList(s, keyword)
	if len(list) == 0 {
		return anything
	}
	found := d.shapeOf(list[0])
	for _, each := range list[1:] {
		found = d.joined(join, found, d.shapeOf(each))
	}
	return found
}

// readConditions finds the properties that an object has only under some condition.
func (d *document) readConditions(s *schema) shape {
	found := anything
	for _, branch := range append(d.innerList(s, "dependentSchemas"), d.inner(s, "then"), d.inner(s, "else")) {
		if branch != nil {
			found = d.joined(either, found, shape{kinds: anyKind, members: d.shapeOf(branch).members})
		}
	}
	return found
}

// readItems returns one schema for all the elements of an array, even of a tuple.
func (d *document) readItems(s *schema) *schema {
	source := s.source.(map[string]any)
	tuple, rest := d.innerList(s, "prefixItems"), d.inner(s, "items")
	if _, isOlderTuple := source["items"].([]any); isOlderTuple {
		tuple, rest = d.innerList(s, "items"), d.inner(s, "additionalItems")
	}
	if most, ok := source["maxItems"].(float64); ok && len(tuple) > 0 && most <= float64(len(tuple)) {
		rest = tuple[0]
	}
	for _, each := range tuple {
		rest = oneOf(each, rest)
	}
	return rest
}

func (d *document) readMembers(s *schema, required []string) (*members, error) {
	source := s.source.(map[string]any)
	m := &members{name: definedName(s), properties: map[string]property{}, required: map[string]bool{}}
	properties, isObject := source["properties"].(map[string]any)
	if list, isList := source["properties"].([]any); !isObject && source["properties"] != nil && (!isList || len(list) > 0) { // PHP writes {} as []
		return nil, errors.New(`its "properties" is malformed`)
	}
	for key, inner := range properties {
		m.properties[key] = property{schema: d.at(s.place+"/properties/"+toPointer.Replace(key), inner)}
	}
	for _, key := range required {
		m.required[key] = true
	}
	others := cmp.Or(d.inner(s, "additionalProperties"), d.inner(s, "unevaluatedProperties"))
	invited := d.innerList(s, "patternProperties")
	switch {
	case others != nil && others.source == false:
		m.forbids = len(invited) == 0
	case others != nil:
		invited = append(invited, others)
	}
	if m.invites = len(invited) > 0; m.invites {
		m.others = invited[0]
		for _, each := range invited[1:] {
			m.others = oneOf(m.others, each)
		}
	}
	if source["properties"] == nil && len(required) == 0 && !m.invites && !m.forbids {
		return nil, nil
	}
	return m, nil
}

// follow returns the schema that a reference points to, if that is in the document.
func (d *document) follow(ref string) *schema {
	fragment, isLocal := strings.CutPrefix(ref, "#")
	place, err := url.PathUnescape(fragment)
	steps := strings.Split(place, "/")
	if !isLocal || err != nil || steps[0] != "" {
		return nil
	}
	source := d.root
	for _, step := range steps[1:] {
		object, _ := source.(map[string]any)
		list, _ := source.([]any)
		source = object[fromPointer.Replace(step)]
		if i, err := strconv.Atoi(step); err == nil && i >= 0 && i < len(list) {
			source = list[i]
		}
	}
	if source == nil {
		return nil
	}
	return d.at(place, source)
}

package typed

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// ErrMismatch means that a tool and the Go types used to call it disagree.
var ErrMismatch = errors.New("the tool and the Go types do not match")

// DecodeStrict is Decode, but it also fails if a field is absent or null, unless
// the field is [Field.Optional]. Null is accepted for a slice, a map or an
// interface. All its errors match ErrMismatch.
func DecodeStrict[Out any](res *mcp.CallToolResult) (Out, error) {
	d := decodeResult[Out](res)
	if d.err != nil {
		d.err = locate(d.err, d.data, reflect.TypeFor[Out]())
	} else if d.data != nil {
		d.err = checkComplete(d.data, reflect.TypeFor[Out]())
	}
	if d.err != nil {
		var zero Out
		return zero, fmt.Errorf("%w: the answer cannot be decoded into %v: %w; the answer was %s",
			ErrMismatch, reflect.TypeFor[Out](), d.err, describeAnswer(res))
	}
	return d.value, nil
}

// checkComplete names the places in a t for which data has no value. The data
// must be known to decode into a t.
func checkComplete(data []byte, t reflect.Type) error {
	if takesAnyJSON(t) {
		return nil
	}
	var value any
	if err := Unmarshal(data, &value); err != nil {
		return err
	}
	var found gaps
	found.search(value, t, nil)
	if len(found) == 0 {
		return nil
	}
	if len(found) > maxGaps {
		found[maxGaps] = "and more"
	}
	return errors.New(strings.Join(found, ", "))
}

// gaps are descriptions of missing values, such as "stories[].size is absent".
type gaps []string

// maxGaps bounds the length of an error. Only a recursive or a very large Go
// type can reach it, because the elements of a list share one path.
const maxGaps = 100

func (g *gaps) add(path *Path, problem string) {
	if len(*g) > maxGaps {
		return
	}
	place := "the value"
	if path != nil {
		place = path.String()
	}
	if gap := place + " is " + problem; !slices.Contains(*g, gap) {
		*g = append(*g, gap)
	}
}

func (g *gaps) search(value any, t reflect.Type, path *Path) {
	if value == nil && !CanBeNil(t) {
		g.add(path, "null")
	}
	t = Indirect(t)
	if t.Kind() == reflect.Interface || decodesItself(t) {
		return
	}
	switch value := value.(type) {
	case []any:
		if t.Kind() == reflect.Array {
			if len(value) < t.Len() {
				g.add(path, fmt.Sprintf("shorter than %d elements", t.Len()))
			}
			value = value[:min(len(value), t.Len())] // encoding/json drops the rest
		}
		if t.Kind() == reflect.Array || t.Kind() == reflect.Slice {
			path = path.Elements()
			for _, element := range value {
				g.search(element, t.Elem(), path)
			}
		}
	case map[string]any:
		switch t.Kind() {
		case reflect.Struct:
			g.searchStruct(value, FieldsOf(t), path)
		case reflect.Map:
			path = path.Values()
			for _, key := range slices.Sorted(maps.Keys(value)) {
				g.search(value[key], t.Elem(), path)
			}
		}
	}
}

func (g *gaps) searchStruct(object map[string]any, fields Fields, path *Path) {
	for i, field := range fields {
		value, present := memberFor(object, fields, i)
		switch {
		case value == nil && field.Optional:
		case !present:
			g.add(path.Field(field.Name), "absent")
		default:
			g.search(value, field.Type, path.Field(field.Name))
		}
	}
}

// memberFor returns the member of object that is decoded into fields[i].
func memberFor(object map[string]any, fields Fields, i int) (value any, present bool) {
	value, present = object[fields[i].Name]
	if present {
		return value, true
	}
	for key, member := range object {
		if value == nil && strings.EqualFold(key, fields[i].Name) && fields.Index(key) == i {
			value, present = member, true
		}
	}
	return value, present
}

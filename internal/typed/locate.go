package typed

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"
)

// maxLocatedDepth bounds the work of locate, which decodes its input once for each level.
const maxLocatedDepth = 16

// locate adds the path of the field at fault to an error from decoding data into a t.
// Package json names a field for some errors only, and never for those of a type's own method.
func locate(err error, data []byte, t reflect.Type) error {
	var path *Path
	for range maxLocatedDepth {
		part, ok := faultyPart(data, Indirect(t), path)
		if !ok {
			break
		}
		data, t, path = part.data, part.goType, part.path
	}
	if bad := new(time.ParseError); errors.As(err, &bad) && bad.LayoutElem == "Z07:00" && bad.ValueElem == "" {
		err = fmt.Errorf("the time has no zone, so decode it as a string: %w", err)
	}
	if path == nil {
		return err
	}
	return fmt.Errorf("field %v: %w", path, err)
}

// A part is a member or an element of a JSON value.
type part struct {
	data   []byte
	goType reflect.Type
	path   *Path
}

// faultyPart returns the part of data that, decoded alone, fails as the whole does.
func faultyPart(data []byte, t reflect.Type, path *Path) (part, bool) {
	failure := func(data []byte) string { return fmt.Sprint(unmarshal(data, reflect.New(t).Interface())) }
	whole := failure(data)
	if decodesItself(t) || whole == fmt.Sprint(nil) {
		return part{}, false
	}
	var elements []json.RawMessage
	if isList(t) && json.Unmarshal(data, &elements) == nil {
		for _, element := range elements {
			if failure(fmt.Appendf(nil, "[%s]", element)) == whole {
				return part{element, t.Elem(), path.Elements()}, true
			}
		}
	}
	var members map[string]json.RawMessage
	_ = json.Unmarshal(data, &members) // anything but an object has none
	for _, key := range slices.Sorted(maps.Keys(members)) {
		member := members[key]
		if failure(fmt.Appendf(nil, "{%s:%s}", quote(key), member)) != whole {
			continue
		}
		if t.Kind() == reflect.Map {
			return part{member, t.Elem(), path.Values()}, true
		}
		if t.Kind() != reflect.Struct {
			break
		}
		if i := FieldsOf(t).Index(key); i >= 0 {
			return part{member, FieldsOf(t)[i].Type, path.Field(key)}, true
		}
	}
	return part{}, false
}

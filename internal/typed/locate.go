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

// locate turns an error from decoding data into a t into one that has the path of a field at fault.
// Package json names a field for some errors only, and never for those of a type's own method.
func locate(err error, data []byte, t reflect.Type) error {
	var path *Path
	for range maxLocatedDepth {
		part, ok := faultyPart(data, Indirect(t), path)
		if !ok {
			break
		}
		data, t, path, err = part.data, part.goType, part.path, part.err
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
	err    error // from decoding it
}

// faultyPart returns the first part of data that does not decode even without the others.
func faultyPart(data []byte, t reflect.Type, path *Path) (part, bool) {
	if decodesItself(t) {
		return part{}, false
	}
	decode := func(format string, args ...any) error {
		return Unmarshal(fmt.Appendf(nil, format, args...), reflect.New(t).Interface())
	}
	var elements []json.RawMessage
	if isList(t) && json.Unmarshal(data, &elements) == nil {
		for _, element := range elements {
			if err := decode("[%s]", element); err != nil {
				return part{element, t.Elem(), path.Elements(), err}, true
			}
		}
	}
	var members map[string]json.RawMessage
	if t.Kind() != reflect.Map && t.Kind() != reflect.Struct || json.Unmarshal(data, &members) != nil {
		return part{}, false
	}
	for _, key := range slices.Sorted(maps.Keys(members)) {
		err := decode("{%s:%s}", quote(key), members[key])
		if err == nil {
			continue
		}
		if t.Kind() == reflect.Map {
			return part{members[key], t.Elem(), path.Values(), err}, true
		}
		if i := FieldsOf(t).Index(key); i >= 0 {
			return part{members[key], FieldsOf(t)[i].Type, path.Field(key), err}, true
		}
	}
	return part{}, false
}

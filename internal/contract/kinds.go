package contract

import (
	"encoding"
	"encoding/json"
	"reflect"
	"strings"
	"time"
)

// kinds is a set of the kinds of JSON value. Integers count as numbers, because
// schemas often say "number" for values that are always whole. Null is left out:
// every Go type decodes it, and a type only says that it may be sent.
type kinds uint8

const (
	kindObject kinds = 1 << iota
	kindArray
	kindString
	kindNumber
	kindBoolean

	anyKind = kindObject | kindArray | kindString | kindNumber | kindBoolean
)

func (k kinds) String() string {
	var names []string
	for i, name := range []string{"an object", "an array", "a string", "a number", "a boolean"} {
		if k&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return strings.Join(names, " or ")
}

// kindsNamed returns the kinds that the value of a "type" keyword allows.
func kindsNamed(name any) kinds {
	switch name {
	case "object":
		return kindObject
	case "array":
		return kindArray
	case "string":
		return kindString
	case "number", "integer":
		return kindNumber
	case "boolean":
		return kindBoolean
	case "null":
		return 0
	}
	return anyKind
}

// kindOfValue returns the kind of a decoded JSON value.
func kindOfValue(value any) kinds {
	if value == nil {
		return 0
	}
	return kindOfPlainType(reflect.TypeOf(value))
}

// kindsOfType returns the kinds that encoding/json makes of a t for an input, or
// takes into a t for an output. It returns custom if a method of t does the work,
// so that the fields or elements of t say nothing about its JSON.
func kindsOfType(t reflect.Type, s side) (k kinds, custom bool) {
	jsonMethod, textMethod := reflect.TypeFor[json.Marshaler](), reflect.TypeFor[encoding.TextMarshaler]()
	if s == output {
		jsonMethod, textMethod = reflect.TypeFor[json.Unmarshaler](), reflect.TypeFor[encoding.TextUnmarshaler]()
	}
	switch p := reflect.PointerTo(t); {
	case t == reflect.TypeFor[time.Time]():
		return kindString, true
	case p.Implements(jsonMethod):
		return anyKind, true
	case p.Implements(textMethod) && (s == output || t.Implements(textMethod)):
		return kindString, true
	case p.Implements(textMethod):
		// The encoder calls a method on a pointer only if it can address the value.
		return kindString | kindOfPlainType(t), true
	case t == reflect.TypeFor[json.Number]() && s == output:
		return kindNumber | kindString, false
	case t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		// Bytes are sent as base64, unless they are of a type with its own method.
		if _, custom := kindsOfType(t.Elem(), s); s == input && !custom {
			return kindString, false
		}
		return kindString | kindArray, false
	}
	return kindOfPlainType(t), false
}

// kindOfPlainType returns the kind of a type that has no JSON methods.
func kindOfPlainType(t reflect.Type) kinds {
	switch k := t.Kind(); {
	case k == reflect.Struct, k == reflect.Map:
		return kindObject
	case k == reflect.Slice, k == reflect.Array:
		return kindArray
	case reflect.Int <= k && k <= reflect.Float64, t == reflect.TypeFor[json.Number]():
		return kindNumber
	case k == reflect.String:
		return kindString
	case k == reflect.Bool:
		return kindBoolean
	}
	return anyKind
}

package mcpjson

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"
)

// Fields reads the values of one server's object, and collects what is wrong
// with them. A key that is missing or null gives the zero value.
type Fields struct {
	values   map[string]json.RawMessage
	expander Expander
	Problems []error
}

// NewFields returns the fields of object, which is valid JSON.
func NewFields(object json.RawMessage, expander Expander) *Fields {
	f := &Fields{values: map[string]json.RawMessage{}, expander: expander}
	members, ok := Members(object)
	if !ok {
		f.Problems = append(f.Problems, errors.New("the server must be an object"))
	}
	for _, member := range members {
		if string(member.Value) != "null" {
			f.values[member.Name] = member.Value
		}
	}
	return f
}

// Fail records a problem with key.
func (f *Fields) Fail(key, problem string) {
	f.Problems = append(f.Problems, fmt.Errorf("field %s: %s", key, problem))
}

// Has reports whether key has a value.
func (f *Fields) Has(key string) bool { return f.values[key] != nil }

func decode[T any](f *Fields, key, want string) (value T, ok bool) {
	if f.Has(key) {
		if ok = json.Unmarshal(f.values[key], &value) == nil; !ok {
			f.Fail(key, "must be "+want)
		}
	}
	return value, ok
}

// Bool returns the value of key, or fallback.
func (f *Fields) Bool(key string, fallback bool) bool {
	if value, ok := decode[bool](f, key, "true or false"); ok {
		return value
	}
	return fallback
}

// Int returns the value of key.
func (f *Fields) Int(key string) int {
	value, _ := decode[int](f, key, "a whole number")
	return value
}

// String returns the expanded value of key.
func (f *Fields) String(key string) string {
	value, _ := decode[string](f, key, "a string")
	return f.expand(key, value)
}

// Duration returns the value of key.
func (f *Fields) Duration(key string) time.Duration {
	const want = `a duration in a string, such as "5s"`
	problems := len(f.Problems)
	text, ok := decode[string](f, key, want)
	value, err := time.ParseDuration(f.expand(key, text))
	if ok && err != nil && len(f.Problems) == problems {
		f.Fail(key, "must be "+want)
	}
	return value
}

// List returns the texts in the array at key.
func (f *Fields) List(key string) (texts []string) {
	items, _ := decode[[]json.RawMessage](f, key, "an array")
	for i, item := range items {
		texts = append(texts, f.text(fmt.Sprintf("%s[%d]", key, i), item))
	}
	return texts
}

// Map returns the texts in the object at key, leaving out the null ones.
func (f *Fields) Map(key string) (texts map[string]string) {
	members, ok := Members(f.values[key])
	if !ok && f.Has(key) {
		f.Fail(key, "must be an object")
	}
	for _, member := range members {
		if string(member.Value) == "null" {
			continue
		}
		if texts == nil {
			texts = map[string]string{}
		}
		texts[member.Name] = f.text(key+"."+member.Name, member.Value)
	}
	return texts
}

// text returns an expanded string, or a number or boolean as it was written.
func (f *Fields) text(key string, value json.RawMessage) (text string) {
	switch value[0] {
	case '"':
		_ = json.Unmarshal(value, &text) // the file's syntax has been checked
		return f.expand(key, text)
	case '{', '[', 'n':
		f.Fail(key, "must be a string, a number or a boolean")
		return ""
	}
	return string(value)
}

func (f *Fields) expand(key, text string) string {
	text, err := f.expander.Expand(text)
	if err != nil {
		f.Fail(key, err.Error())
	}
	return text
}

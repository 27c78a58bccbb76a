package form

import (
	"maps"
	"reflect"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// A Plain form is one that has been rewritten, as far as it can be, in the few keywords that
// every client can show. An answer that fits it fits the original, after [Plain.Restore].
type Plain struct {
	Schema any
	// Intricate names the fields that could not be rewritten, such as an object.
	Intricate []string

	nullable []string // the fields that are required in the original, which takes null for them
}

// Plain returns the form as every client can show it.
func (f *Form) Plain() Plain {
	schema, fields := maps.Clone(f.schema), object{}
	plain := Plain{Schema: schema}
	original, _ := schema["properties"].(object)
	required, _ := schema["required"].([]any)
	for _, name := range slices.Sorted(maps.Keys(original)) {
		source, _ := original[name].(object)
		field, takesNull := plainField(source)
		fields[name] = field
		if i := slices.Index(required, any(name)); takesNull && i >= 0 {
			required = slices.Concat(required[:i], required[i+1:])
			schema["required"], plain.nullable = append([]any{}, required...), append(plain.nullable, name)
		}
		items, _ := field["items"].(object)
		isChoices := items["enum"] != nil && items["type"] == "string" || items["anyOf"] != nil
		if field["type"] == "object" || field["type"] == "array" && !isChoices {
			plain.Intricate = append(plain.Intricate, name)
		}
	}
	if original != nil {
		schema["properties"] = fields
	}
	if f.decoded == nil || reflect.DeepEqual(schema, f.decoded) {
		plain.Schema = f.given // which may keep its fields in order
	}
	return plain
}

// Restore returns the answer to the original form, given one to the plain form.
func (p Plain) Restore(answer *mcp.ElicitResult) *mcp.ElicitResult {
	if answer.Action != "accept" || len(p.nullable) == 0 {
		return answer
	}
	restored := *answer
	restored.Content = object{}
	for _, name := range p.nullable {
		restored.Content[name] = nil
	}
	maps.Copy(restored.Content, answer.Content)
	return &restored
}

// plainField returns a field with one type. Of a union it keeps the first branch that is not null.
func plainField(source object) (field object, takesNull bool) {
	field = object{}
	maps.Copy(field, source)
	if _, hasType := field["type"].(string); !hasType {
		takesNull = chooseType(field)
	}
	if format := field["format"]; !slices.Contains([]any{nil, "email", "uri", "date", "date-time"}, format) && field["type"] == "string" {
		delete(field, "format")
	}
	return field, takesNull
}

func chooseType(field object) (takesNull bool) {
	var branches, constants []any
	for _, keyword := range []string{"type", "anyOf", "oneOf", "allOf"} {
		list, _ := field[keyword].([]any)
		delete(field, keyword)
		for _, each := range list {
			branch, isSchema := each.(object)
			if !isSchema {
				branch = object{"type": each}
			}
			if branch["type"] == "null" {
				takesNull = true
			} else if branches = append(branches, branch); branch["const"] != nil {
				constants = append(constants, branch["const"])
			}
		}
	}
	if len(constants) > 0 && len(constants) == len(branches) {
		field["enum"] = constants
	} else if len(branches) > 0 {
		first, alsoNull := plainField(branches[0].(object))
		maps.Copy(first, field) // the field's own title and default win
		maps.Copy(field, first)
		takesNull = takesNull || alsoNull
	}
	if values, ok := field["enum"].([]any); ok && slices.Contains(values, nil) {
		field["enum"], takesNull = slices.DeleteFunc(slices.Clone(values), func(value any) bool { return value == nil }), true
	}
	if field["type"] == nil {
		values, _ := field["enum"].([]any)
		switch append(slices.Clone(values), field["const"])[0].(type) {
		case float64:
			field["type"] = "number"
		case bool:
			field["type"] = "boolean"
		default:
			field["type"] = "string"
		}
	}
	return takesNull
}

// Package typed converts between Go values and a tool's arguments and results.
// It also describes Go types as encoding/json sees them.
package typed

import (
	"encoding/json"
	"fmt"
	"reflect"
)

// Arguments returns args as a JSON object. Whatever is encoded as null, such as
// nil, a nil map or a nil pointer, is the empty one. A list is a mistake even if it is nil.
func Arguments(args any) (json.RawMessage, error) {
	data, err := json.Marshal(args)
	if err != nil {
		return nil, fmt.Errorf("the arguments cannot be encoded: %w", err)
	}
	if string(data) == "null" && (args == nil || !isList(reflect.TypeOf(args))) {
		return json.RawMessage("{}"), nil
	}
	if data[0] != '{' {
		return nil, fmt.Errorf("the arguments must be a JSON object, and this %T is not", args)
	}
	return data, nil
}

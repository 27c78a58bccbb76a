package typed

import (
	"bytes"
	"encoding/json"
	"errors"
	"math/big"
	"reflect"
	"regexp"
)

// Unmarshal is json.Unmarshal, with two differences. Numbers stay exact where the target is an
// interface, and a whole number is an integer however it is written, as it is to JSON Schema.
func Unmarshal(data []byte, out any) error {
	err := unmarshalExactly(data, out)
	if mismatch := new(json.UnmarshalTypeError); errors.As(err, &mismatch) && isInteger(mismatch.Type) {
		reflect.ValueOf(out).Elem().SetZero()
		return unmarshalExactly(stringOrNumber.ReplaceAllFunc(data, asInteger), out)
	}
	return err
}

func unmarshalExactly(data []byte, out any) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if err := decoder.Decode(out); err != nil {
		return err
	}
	if len(bytes.TrimSpace(data[decoder.InputOffset():])) > 0 {
		return errors.New("there is text after the JSON value")
	}
	return nil
}

func isInteger(t reflect.Type) bool {
	return t != nil && reflect.Int <= t.Kind() && t.Kind() <= reflect.Uintptr
}

var (
	stringOrNumber = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|-?\d[\d.eE+-]*`)
	shortNumber    = regexp.MustCompile(`^-?[\d.]{1,60}([eE][+-]?\d{1,2})?$`) // so that it is cheap to compute
)

// asInteger returns 42 for a token such as 42.0 or 4.2e1, and any other token as it is.
func asInteger(token []byte) []byte {
	if shortNumber.Match(token) && json.Valid(token) {
		if number, ok := new(big.Rat).SetString(string(token)); ok && number.IsInt() && number.Num().BitLen() <= 64 {
			return number.Num().Append(nil, 10)
		}
	}
	return token
}

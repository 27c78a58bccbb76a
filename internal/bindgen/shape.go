package bindgen

import (
	"cmp"
	"maps"
	"slices"
)

// kinds is a set of the kinds of JSON value.
type kinds uint8

const (
	null kinds = 1 << iota
	boolean
	integer
	fraction
	text
	array
	object

	number  = integer | fraction
	anyKind = null | boolean | number | text | array | object
)

// A shape is what a schema says about a value, as far as a Go type can follow. It may allow
// more than the schema does, and never less.
type shape struct {
	kinds   kinds
	values  *enum    // nil unless they are listed
	members *members // if it is an object; nil if nothing is said of them
	items   *schema  // if it is an array; nil for anything

	isHuge      bool // an integer may not fit an int64
	isUnknown   bool // some of the schema was not understood
	description string
	fallback    *any // the default
}

var (
	anything = shape{kinds: anyKind}
	unknown  = shape{kinds: anyKind, isUnknown: true}
)

// An enum is the values that a schema lists, but for null.
type enum struct {
	name   string // under $defs, if it stands there
	values []any
}

// members describes those of an object. It is never changed, and stands for one Go type.
type members struct {
	name       string // under $defs, if it stands there
	properties map[string]property
	required   map[string]bool // false for a key that only some branches of a union require
	invites    bool            // other keys than the properties are asked for
	forbids    bool            // or ruled out
	others     *schema         // their values; nil for anything
	isUnion    bool            // it is one of several kinds of object, and has the properties of all
}

type property struct {
	schema    *schema
	isPartial bool // only some branches of a union list the property
}

// all returns the shape of the values that a and b both allow.
func all(a, b shape) shape {
	return shape{
		kinds: a.kinds & b.kinds, values: cmp.Or(a.values, b.values), members: allMembers(a.members, b.members), items: allOf(a.items, b.items),
		isHuge: a.isHuge || b.isHuge, isUnknown: a.isUnknown || b.isUnknown,
		description: cmp.Or(a.description, b.description), fallback: cmp.Or(a.fallback, b.fallback),
	}
}

func allOf(a, b *schema) *schema {
	if a == nil || b == nil || a == b {
		return cmp.Or(a, b)
	}
	return &schema{place: a.place, parts: [2]*schema{a, b}, join: all}
}

func allMembers(a, b *members) *members {
	if a == nil || b == nil || a == b {
		return cmp.Or(a, b)
	}
	m := &members{
		properties: maps.Clone(a.properties), required: maps.Clone(a.required),
		invites: a.invites || b.invites, forbids: a.forbids || b.forbids, others: allOf(a.others, b.others),
		isUnion: a.isUnion && len(b.properties) == 0 || b.isUnion && len(a.properties) == 0,
	}
	for key, always := range b.required {
		m.required[key] = m.required[key] || always
	}
	for key, ours := range b.properties {
		switch theirs, isShared := a.properties[key]; {
		case !isShared:
			m.properties[key] = ours
		case theirs.isPartial && ours.isPartial:
			m.properties[key] = property{oneOf(theirs.schema, ours.schema), true}
		default:
			m.properties[key] = property{schema: allOf(theirs.certain(), ours.certain())}
		}
	}
	return m
}

// certain returns what holds of the property in every branch. A partial description rules
// nothing out, but the keys that it lists must still have a place.
func (p property) certain() *schema {
	if !p.isPartial || p.schema == nil {
		return p.schema
	}
	return &schema{place: p.schema.place, parts: [2]*schema{nil, p.schema}, join: either}
}

// either returns the shape of the values that a or b allows.
func either(a, b shape) shape {
	if a.kinds&^null == 0 {
		a, b = b, a
	}
	s := a
	s.kinds, s.isHuge, s.isUnknown = a.kinds|b.kinds, a.isHuge || b.isHuge, a.isUnknown || b.isUnknown
	if b.kinds&^null == 0 {
		return s
	}
	s.values, s.description, s.fallback = nil, "", nil
	if a.values != nil && b.values != nil {
		s.values = &enum{values: slices.Concat(a.values.values, b.values.values)}
	}
	switch {
	case a.kinds&array == 0:
		s.items = b.items
	case b.kinds&array != 0:
		s.items = oneOf(a.items, b.items)
	}
	switch {
	case a.kinds&object == 0:
		s.members = b.members
	case b.kinds&object != 0 && a.members != b.members:
		s.members = eitherMembers(a.asBranch(), b.asBranch())
	}
	return s
}

func oneOf(a, b *schema) *schema {
	switch {
	case a == nil, b == nil:
		return nil
	case a == b:
		return a
	}
	return &schema{place: a.place, parts: [2]*schema{a, b}, join: either}
}

// asBranch returns the members of one branch of a union. A branch that asks for an object and
// lists no properties invites any.
func (s shape) asBranch() members {
	m := *cmp.Or(s.members, new(members))
	m.invites = m.invites || s.kinds != anyKind && len(m.properties) == 0 && !m.forbids
	return m
}

func eitherMembers(a, b members) *members {
	m := &members{
		properties: map[string]property{}, required: map[string]bool{},
		invites: a.invites || b.invites, forbids: a.forbids && b.forbids, others: oneOf(a.others, b.others),
		isUnion: len(a.properties)+len(b.properties) > 0,
	}
	if a.forbids || b.forbids {
		m.others = cmp.Or(a.others, b.others)
	}
	for _, pair := range [][2]members{{a, b}, {b, a}} {
		one, other := pair[0], pair[1]
		for key, p := range one.properties {
			switch also, isShared := other.properties[key]; {
			case isShared:
				p = property{oneOf(a.properties[key].schema, b.properties[key].schema), p.isPartial || also.isPartial}
			case other.invites:
				p = property{oneOf(p.schema, other.others), true}
			case other.required[key]: // with any value
				p = property{nil, true}
			default:
				p.isPartial = true
			}
			m.properties[key] = p
		}
		for key, always := range one.required {
			m.required[key] = always && other.required[key]
		}
	}
	return m
}

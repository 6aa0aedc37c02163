package marshal

import (
	"errors"

	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/jobcar/jobcar/codec"
)

var errTruncated = errors.New("it is truncated")

func tooDeep(limit int) error {
	return codec.InvalidArgument.Errorf("it nests deeper than the limit of %d levels (max_depth)", limit)
}

// checkPacked checks that body is exactly one MessagePack value, of at most maxDepth
// levels. The decoder recurses without limit and allocates whatever length is declared,
// so it must only be given a body that has passed this check.
func checkPacked(body []byte, maxDepth int) error {
	var stack [16]uint64
	open := append(stack[:0], 1) // how many values remain at each level of nesting
	for len(open) > 0 {
		if last := len(open) - 1; open[last] == 0 {
			open = open[:last]
			continue
		}
		open[len(open)-1]--
		if len(body) == 0 {
			return errTruncated
		}
		shape, ok := shapeOf(body[0])
		if !ok {
			return errors.New("it holds a MessagePack extension or an unknown type")
		}
		body = body[1:]
		if len(body) < shape.lengthBytes {
			return errTruncated
		}
		length := shape.length
		for _, b := range body[:shape.lengthBytes] {
			length = length<<8 | uint64(b)
		}
		body = body[shape.lengthBytes:]
		if length > uint64(len(body)) {
			return errTruncated
		}
		if shape.valuesEach == 0 {
			body = body[length:]
			continue
		}
		open = append(open, length*shape.valuesEach)
		if len(open)-1 > maxDepth {
			return tooDeep(maxDepth)
		}
	}
	if len(body) > 0 {
		return errors.New("it goes on after its end")
	}
	return nil
}

// shape is what the first byte of a value says about the rest of it.
type shape struct {
	length      uint64 // bytes or entries, where the first byte holds it
	lengthBytes int    // otherwise, the size of the length that follows
	valuesEach  uint64 // 1 for an array, 2 for a map, 0 for a scalar
}

func shapeOf(c byte) (shape, bool) {
	switch {
	case msgpcode.IsFixedNum(c), c == msgpcode.Nil, c == msgpcode.False, c == msgpcode.True:
		return shape{}, true
	case msgpcode.IsFixedString(c):
		return shape{length: uint64(c & msgpcode.FixedStrMask)}, true
	case msgpcode.IsFixedMap(c):
		return shape{length: uint64(c & msgpcode.FixedMapMask), valuesEach: 2}, true
	case msgpcode.IsFixedArray(c):
		return shape{length: uint64(c & msgpcode.FixedArrayMask), valuesEach: 1}, true
	case msgpcode.Uint8 <= c && c <= msgpcode.Int64:
		return shape{length: 1 << ((c - msgpcode.Uint8) % 4)}, true
	case c == msgpcode.Float, c == msgpcode.Double:
		return shape{length: 4 << (c - msgpcode.Float)}, true
	case msgpcode.Str8 <= c && c <= msgpcode.Str32:
		return shape{lengthBytes: 1 << (c - msgpcode.Str8)}, true
	case msgpcode.IsBin(c):
		return shape{lengthBytes: 1 << (c - msgpcode.Bin8)}, true
	case c == msgpcode.Array16, c == msgpcode.Array32:
		return shape{lengthBytes: 2 << (c - msgpcode.Array16), valuesEach: 1}, true
	case c == msgpcode.Map16, c == msgpcode.Map32:
		return shape{lengthBytes: 2 << (c - msgpcode.Map16), valuesEach: 2}, true
	}
	return shape{}, false
}

// CheckJSONDepth refuses JSON that nests deeper than maxDepth. It leaves syntax
// to the decoder.
func CheckJSONDepth(body []byte, maxDepth int) error {
	depth := 0
	inString := false
	for i := 0; i < len(body); i++ {
		switch c := body[i]; {
		case c == '\\' && inString:
			i++
		case c == '"':
			inString = !inString
		case inString:
		case c == '[' || c == '{':
			depth++
			if depth > maxDepth {
				return tooDeep(maxDepth)
			}
		case c == ']' || c == '}':
			depth--
		}
	}
	return nil
}

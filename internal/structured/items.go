package structured

import (
	"bytes"
	"encoding/json"
	"iter"
)

// Items yields the items of a JSON list, one at a time: decoding a list of small
// items at once takes many times its size. Anything but a list has no items.
func Items(list []byte) iter.Seq[json.RawMessage] {
	return func(yield func(json.RawMessage) bool) {
		decoder := json.NewDecoder(bytes.NewReader(list))
		if opening, _ := decoder.Token(); opening != json.Delim('[') {
			return
		}
		for decoder.More() {
			var item json.RawMessage
			if decoder.Decode(&item) != nil || !yield(item) {
				return
			}
		}
	}
}

// item returns the item of a list at an index, which counts from the end if negative.
func item(list []byte, index int) json.RawMessage {
	if index < 0 {
		for range Items(list) {
			index++
		}
	}
	for each := range Items(list) {
		if index == 0 {
			return each
		}
		index--
	}
	return nil
}

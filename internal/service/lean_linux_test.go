package service

import (
	"reflect"
	"slices"
	"testing"
	"unsafe"
)

var written = [4]byte{1}

func TestOnlyCodeAndConstantsAreUnmapped(t *testing.T) {
	unmapped := func(at uintptr) bool {
		return slices.ContainsFunc(unwrittenMappings(), func(m mapping) bool { return m.from <= at && at < m.to })
	}
	if !unmapped(reflect.ValueOf(keepLean).Pointer()) {
		t.Error("code stays mapped")
	}
	written[0]++
	if unmapped(uintptr(unsafe.Pointer(&written))) {
		t.Error("a variable would lose its value")
	}
}

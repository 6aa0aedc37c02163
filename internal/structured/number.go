package structured

import (
	"encoding/json"
	"math/big"
	"slices"
	"strconv"
	"strings"
)

// maxDigits bounds exact arithmetic: written out, 1e999999999 takes 400 MB.
const maxDigits = 5000

// findHugeNumber returns the path of a number that is too large to compute with.
func findHugeNumber(value any) (path []string, found bool) {
	switch value := value.(type) {
	case json.Number:
		return nil, isHuge(string(value))
	case []any:
		for i, item := range value {
			if path, found := findHugeNumber(item); found {
				return slices.Insert(path, 0, strconv.Itoa(i)), true
			}
		}
	case map[string]any:
		for name, child := range value {
			if path, found := findHugeNumber(child); found {
				return slices.Insert(path, 0, name), true
			}
		}
	}
	return nil, false
}

func isHuge(number string) bool {
	mark := strings.IndexAny(number, "eE")
	if mark < 0 {
		return len(number) > maxDigits
	}
	exponent, err := strconv.Atoi(number[mark+1:])
	return mark > maxDigits || err != nil || exponent > maxDigits || exponent < -maxDigits
}

// decimal writes a number from JSON with all of its digits.
func decimal(number *big.Rat) string {
	digits, _ := number.FloatPrec() // it is exact for any number that was written in decimal
	return number.FloatString(digits)
}

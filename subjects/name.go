package subjects

import "fmt"

// MaxNameLen is the length of the longest session name.
const MaxNameLen = 128

// Operator stands in the caller's place of a request that no session owns.
const Operator = "_"

// CheckName reports why name cannot be a session's name. A name that passes is
// one literal token in a subject and harmless in a path.
func CheckName(name string) error {
	if name == "" || len(name) > MaxNameLen {
		return fmt.Errorf("a name has 1 to %d characters, not %d", MaxNameLen, len(name))
	}
	for i, r := range name {
		switch {
		case 'a' <= r && r <= 'z', 'A' <= r && r <= 'Z', '0' <= r && r <= '9':
		case r != '_' && r != '-':
			return fmt.Errorf("the name %q holds %q; use A-Z, a-z, 0-9, _ and -", name, r)
		case i == 0:
			return fmt.Errorf("the name %q must start with a letter or digit", name)
		}
	}
	return nil
}

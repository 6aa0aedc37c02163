package subjects

import "fmt"

// maxNameLen is the length of the longest session name.
const maxNameLen = 128

// Operator is the caller in the subject of a request that comes from no session.
const Operator = "_"

// CheckName returns why name cannot be a session's name, or nil. A valid name is one
// literal token in a subject, and is safe in a file path.
func CheckName(name string) error {
	if name == "" || len(name) > maxNameLen {
		return fmt.Errorf("a name has 1 to %d characters, not %d", maxNameLen, len(name))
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

package protocol

import "github.com/jobcar/jobcar/codec"

// Rank returns a priority's place in a queue, the first being 0.
func Rank(priority string) int {
	switch priority {
	case codec.PriorityHigh:
		return 0
	case codec.PriorityLow:
		return 2
	}
	return 1
}

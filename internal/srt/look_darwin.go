package srt

import "errors"

// Look fails: a process cannot list the rules that it runs under.
func Look() (View, error) {
	return View{}, errors.New("macOS does not show a program the rules of its sandbox")
}

func mountedAnywhere() map[string]bool { return nil }

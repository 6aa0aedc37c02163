package top

import (
	"bytes"
	"context"
	"io"
)

// key is a character, or one of the names below.
type key string

const (
	keyUp, keyDown, keyLeft, keyRight key = "up", "down", "left", "right"
	keyPageUp, keyPageDown            key = "page up", "page down"
	keyHome, keyEnd                   key = "home", "end"
	keyEnter, keyEscape, keyTab       key = "\r", "\x1b", "\t"
	keyInterrupt                      key = "\x03"
)

// named returns the key that an escape sequence stands for, given what follows "ESC [" or "ESC O".
func named(sequence string) key {
	switch sequence {
	case "A":
		return keyUp
	case "B":
		return keyDown
	case "C":
		return keyRight
	case "D":
		return keyLeft
	case "5~":
		return keyPageUp
	case "6~":
		return keyPageDown
	case "H", "1~", "7~":
		return keyHome
	case "F", "4~", "8~":
		return keyEnd
	}
	return ""
}

// keyboard turns a terminal's input into keys. Pasted text gives none: it could
// hold both a command and its confirmation.
type keyboard struct {
	partial []byte // a sequence that the last read cut off
	pasting bool
}

func (k *keyboard) keys(input []byte) (keys []key) {
	const longestSequence = 32
	input, k.partial = append(k.partial, input...), nil
	for len(input) > 0 {
		pressed, size := key(input[:1]), 1
		switch {
		case pressed != keyEscape:
		case len(input) == 1 && k.pasting:
			k.partial = []byte(keyEscape)
			return keys
		case len(input) > 1 && (input[1] == '[' || input[1] == 'O'):
			final := bytes.IndexFunc(input[2:], func(r rune) bool { return r < ' ' || r > '?' })
			if final < 0 {
				k.partial = bytes.Clone(input[:min(len(input), longestSequence)])
				return keys
			}
			size = 2 + final + 1
			sequence := string(input[2:size])
			pressed, k.pasting = named(sequence), sequence == "200~" || k.pasting && sequence != "201~"
		}
		if input = input[size:]; pressed != "" && !k.pasting {
			keys = append(keys, pressed)
		}
	}
	return keys
}

// readKeys closes its channel when the terminal hangs up. A terminal's read cannot
// be cancelled, so the last one is left to end with the process.
func readKeys(ctx context.Context, from io.Reader) <-chan []key {
	pressed := make(chan []key)
	go func() {
		defer close(pressed)
		var k keyboard
		for buffer := make([]byte, 1024); ; {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			select {
			case pressed <- k.keys(buffer[:n]):
			case <-ctx.Done():
				return
			}
		}
	}()
	return pressed
}

package epoch

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"slices"

	"github.com/jobcar/jobcar/codec"
)

// First is the epoch of a new session.
const First = 1

// maxKeyed bounds the size of a Generation, which is stored with each checkpoint. The
// results of an older conversation no longer follow it, but can still be adopted.
const maxKeyed = 4096

// Generation is a session's current epoch, and the conversations of its earlier ones.
type Generation struct {
	Number uint64       `json:"number"`
	Closed bool         `json:"closed,omitempty"`
	Keyed  []keyedEpoch `json:"keyed,omitempty"` // oldest first
}

// keyedEpoch is an epoch whose conversation has a name.
type keyedEpoch struct {
	Epoch uint64 `json:"e"`
	Key   Key    `json:"k"`
}

// Key is the digest of a caller's name for a conversation; "" means unnamed.
type Key string

// KeyOf returns the key of the conversation with the given name.
func KeyOf(conversation string) Key {
	if conversation == "" {
		return ""
	}
	sum := sha256.Sum256([]byte(conversation))
	return Key(base64.RawURLEncoding.EncodeToString(sum[:15]))
}

// Advance begins the next epoch, and opens a session that was closed.
func (g *Generation) Advance(key Key) {
	g.Number++
	g.Closed = false
	if key != "" {
		g.Keyed = append(g.Keyed, keyedEpoch{Epoch: g.Number, Key: key})
		g.Keyed = g.Keyed[max(0, len(g.Keyed)-maxKeyed):]
	}
}

// In reports whether the session is in the named conversation now.
func (g *Generation) In(key Key) bool { return key != "" && !g.Closed && g.keyAt(g.Number) == key }

// Admits is the fence: it reports whether a result tagged with epoch belongs to
// the current conversation.
func (g *Generation) Admits(epoch uint64) bool {
	return !g.Closed && (epoch == g.Number || g.In(g.keyAt(epoch)))
}

// Admitted returns the epochs of the current conversation, the latest first.
func (g *Generation) Admitted() []uint64 {
	epochs := []uint64{g.Number}
	current := g.keyAt(g.Number)
	for _, k := range slices.Backward(g.Keyed) {
		if k.Key == current && k.Epoch != g.Number {
			epochs = append(epochs, k.Epoch)
		}
	}
	return epochs
}

// Refusal returns the dead letter reason for a result that Admits refuses.
func (g *Generation) Refusal() codec.Reason {
	if g.Closed {
		return codec.OwnerClosed
	}
	return codec.StaleEpoch
}

func (g *Generation) keyAt(epoch uint64) Key {
	i, found := slices.BinarySearchFunc(g.Keyed, epoch, func(k keyedEpoch, e uint64) int { return cmp.Compare(k.Epoch, e) })
	if !found {
		return ""
	}
	return g.Keyed[i].Key
}

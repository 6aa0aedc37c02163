package structured

import (
	"errors"
	"fmt"
	"runtime/metrics"
	"strconv"
	"time"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// What compiling or validating may take. A small schema can ask for exponential
// work, as can a pattern.
var (
	baseTime   = 5 * time.Second
	baseMemory = int64(256 << 20)
)

const (
	timePerByte   = 2 * time.Microsecond
	memoryPerByte = 80 // above what decoding takes: an object of 5 bytes becomes a map of over 300
	// maxSearchedItems bounds the keywords for which the validator keeps an error for each item.
	maxSearchedItems = 1_000_000
)

// budget stops a validator that runs away. The validator cannot be cancelled, so
// the budget is checked from inside it, and panics with a value of type stopped.
type budget struct {
	allowed   time.Duration
	deadline  time.Time
	maxMemory int64
	checks    int
}

// stopped is the reason why the validator was stopped.
type stopped string

// recoverAsError turns a stop, or a fault in the validator, into an error.
func recoverAsError(err *error) {
	switch cause := recover().(type) {
	case nil:
	case stopped:
		*err = errors.New("it could not be checked: " + string(cause))
	default:
		*err = fmt.Errorf("it could not be checked: the validator failed (%v)", cause)
	}
}

// start renews the budget, for JSON of the given size.
func (b *budget) start(size int) {
	b.allowed = baseTime + time.Duration(size)*timePerByte
	b.deadline = time.Now().Add(b.allowed)
	b.maxMemory = memoryInUse() + baseMemory + memoryPerByte*int64(size)
}

func (b *budget) check() {
	const checksPerSample = 1024
	if time.Now().After(b.deadline) {
		panic(stopped(fmt.Sprintf("the schema takes over %v", b.allowed.Round(time.Second))))
	}
	b.checks++
	if b.checks%checksPerSample == 0 && memoryInUse() > b.maxMemory {
		panic(stopped("the schema takes too much memory"))
	}
}

// memoryInUse measures the whole process, since Go has no finer measure.
func memoryInUse() int64 {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	metrics.Read(samples)
	return int64(samples[0].Value.Uint64() + samples[1].Value.Uint64())
}

// guard makes each part of a schema check the budget when it is applied. The
// check takes the place of "format", which is only an annotation here.
func (b *budget) guard(parts []*jsonschema.Schema) {
	guarded := map[*jsonschema.Schema]bool{}
	for _, part := range parts {
		// Before 2019-09, a part that has a $ref is not in the list.
		for ; part != nil && !guarded[part]; part = part.Ref {
			guarded[part] = true
			b.guardPart(part)
		}
	}
}

func (b *budget) guardPart(part *jsonschema.Schema) {
	_, hasAdditionalItems := part.AdditionalItems.(*jsonschema.Schema)
	searches := part.Contains != nil || part.UnevaluatedItems != nil || hasAdditionalItems
	part.Format = &jsonschema.Format{Validate: func(value any) error {
		if list, _ := value.([]any); searches && len(list) > maxSearchedItems {
			panic(stopped(fmt.Sprintf("contains, additionalItems and unevaluatedItems take lists of up to %d items", maxSearchedItems)))
		}
		b.check()
		return nil
	}}
	if each, ok := part.Items.(*jsonschema.Schema); ok {
		part.Items = nil
		part.Extensions = append(part.Extensions, &items{budget: b, schema: each})
	}
	if each := part.Items2020; each != nil {
		part.Items2020 = nil
		part.Extensions = append(part.Extensions, &items{budget: b, schema: each, from: len(part.PrefixItems)})
	}
}

// items is the keyword "items", but it stops at the first item that fails. The
// validator's own keeps an error for each, at a hundred times the size of the list.
type items struct {
	budget *budget
	schema *jsonschema.Schema
	from   int
}

func (k *items) Validate(ctx *jsonschema.ValidatorContext, value any) {
	list, _ := value.([]any)
	for i := k.from; i < len(list); i++ {
		k.budget.check()
		if err := ctx.Validate(k.schema, list[i], []string{strconv.Itoa(i)}); err != nil {
			ctx.AddErr(err)
			return
		}
	}
}

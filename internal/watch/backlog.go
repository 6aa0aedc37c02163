package watch

import (
	"bytes"
)

const (
	// maxBacklog is how much output may wait to be searched.
	maxBacklog = 16 << 20
	// floodBacklog is the same once that has overflowed, until the search catches up. A long
	// queue then gains little, and costs the job time in copying and at its end.
	floodBacklog = 1 << 20
	// blockOverhead is about what a block takes beyond its data.
	blockOverhead = 128
	// maxLineBytes is the length above which a line is searched in pieces. Each piece
	// repeats the last lineOverlap bytes of the one before.
	maxLineBytes = 64 << 10
	lineOverlap  = 256
)

// block is lines that wait to be searched.
type block struct {
	search *search
	data   []byte
	end    int64 // the offset of its end in the output
	// unfinished says that it is the start of a line, which a later block has again.
	unfinished bool
}

// backlog is a queue of blocks. When it is full, the oldest are dropped.
type backlog struct {
	blocks  []block
	bytes   int
	dropped int64
	flooded bool // see floodBacklog
	// spare is the memory of a dropped block. Using it again spares a flood the garbage collector.
	spare []byte
}

func (b *backlog) empty() bool { return len(b.blocks) == 0 && b.dropped == 0 }

// push queues a copy of a block.
func (b *backlog) push(next block) {
	var buffer []byte
	if size := len(next.data); size <= cap(b.spare) && cap(b.spare) <= 2*size {
		buffer = b.spare[:0]
		b.spare = nil
	}
	next.data = append(buffer, next.data...)
	b.blocks = append(b.blocks, next)
	b.bytes += len(next.data) + blockOverhead
	if b.bytes > maxBacklog {
		b.flooded = true
	}
	if b.flooded {
		b.shrinkTo(floodBacklog)
	}
}

func (b *backlog) pop() (oldest block, found bool) {
	if len(b.blocks) == 0 {
		b.flooded = false
		return block{}, false
	}
	oldest = b.blocks[0]
	b.blocks[0] = block{} // so that its data can be collected
	b.blocks = b.blocks[1:]
	b.bytes -= len(oldest.data) + blockOverhead
	return oldest, true
}

func (b *backlog) shrinkTo(limit int) {
	for b.bytes > limit {
		oldest, _ := b.pop()
		b.dropped += int64(len(oldest.data))
		if len(oldest.data) > blockOverhead {
			b.spare = oldest.data
		}
	}
}

// takeDropped returns how many bytes have been dropped since it was last called.
func (b *backlog) takeDropped() int64 {
	dropped := b.dropped
	b.dropped = 0
	return dropped
}

// splitter cuts output into blocks of whole lines, and queues those that may match.
type splitter struct {
	search *search
	line   []byte // the unfinished last line
	// startQueued says that the start of that line has been queued.
	startQueued bool
}

// write takes a piece of output, which ends at the given offset.
func (s *splitter) write(p []byte, end int64, to *backlog) {
	if i := bytes.IndexByte(p, '\n'); i >= 0 {
		if len(s.line) > 0 {
			s.line = append(s.line, p[:i+1]...)
			p = p[i+1:]
			s.endLine(end-int64(len(p)), to)
		}
		whole := bytes.LastIndexByte(p, '\n') + 1
		s.queue(block{data: p[:whole], end: end - int64(len(p)-whole)}, to)
		p = p[whole:]
	}
	s.line = append(s.line, p...)
	if len(s.line) > maxLineBytes {
		s.queue(block{data: s.line, end: end, unfinished: true}, to)
		s.line = append(s.line[:0], s.line[len(s.line)-lineOverlap:]...)
	}
}

// queueUnfinished has the last line searched as it is so far.
func (s *splitter) queueUnfinished(end int64, to *backlog) {
	s.queue(block{data: s.line, end: end, unfinished: true}, to)
}

// endLine has the last line searched, and begins another.
func (s *splitter) endLine(end int64, to *backlog) {
	s.queue(block{data: s.line, end: end}, to)
	s.line = s.line[:0]
}

// queue queues a copy of a block, unless it cannot match.
func (s *splitter) queue(b block, to *backlog) {
	// The end of a line whose start was queued must follow it, so that the search knows
	// when that line is over.
	mustFollow := s.startQueued && !b.unfinished
	if len(b.data) == 0 || !mustFollow && !needsRendering(b.data) && !s.search.filter.mayMatch(b.data) {
		return
	}
	s.startQueued = b.unfinished
	b.search = s.search
	to.push(b)
}

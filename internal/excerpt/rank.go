package excerpt

import (
	"cmp"
	"math"
	"slices"
)

const (
	// maxKinds bounds how many kinds of lines are counted.
	maxKinds = 1 << 16
	// maxSuspects is more lines than an excerpt has room for.
	maxSuspects = 128
	// routineCount is how often a kind of line can occur and still be news.
	routineCount = 8
	// floodCount is how often it must occur for one example to be enough.
	floodCount = 32
)

// tally counts kinds of lines, in bounded memory.
type tally map[uint64]int

// add returns the new count.
func (t tally) add(kind uint64, n int) int {
	if len(t) >= maxKinds { // a log of unique lines: forget the rare ones
		for other, count := range t {
			if count <= routineCount {
				delete(t, other)
			}
		}
		if len(t) >= maxKinds/2 {
			clear(t)
		}
	}
	t[kind] += n
	return t[kind]
}

// suspect is a line that may say what failed.
type suspect struct {
	line
	rating
	isRepeat bool // an earlier suspect has its opening
}

// survey knows which kinds of lines are routine in a log.
type survey struct {
	log                      *log
	rater                    rater
	shapes, topics, openings tally
	routine, lines           int // how many lines are routine, and how many there are
}

func newSurvey(log *log) *survey {
	s := &survey{log: log, shapes: tally{}, topics: tally{}, openings: tally{}}
	for l := range linesOf(log.text) {
		r := s.rater.rate(l.text)
		n := 1 + log.repeats[l.number]
		s.shapes.add(r.shape, n)
		s.topics.add(r.topic, n)
		s.openings.add(r.opening, n)
		s.lines++
		if s.isRoutine(r) {
			s.routine++
		}
	}
	return s
}

func (s *survey) isRoutine(r rating) bool {
	alike := s.topics[r.topic]
	if r.score == 0 {
		alike = s.openings[r.opening]
	}
	return r.passes || r.blank || s.shapes[r.shape] > routineCount || alike > 2*floodCount
}

// alike returns how many lines share a line's opening or topic, whichever is more.
func (s *survey) alike(r rating) int { return max(s.openings[r.opening], s.topics[r.topic]) }

// weigh returns a line's score in the light of the whole log. What a run says over and
// over is seldom why it failed, and what it says once in a monotonous log may be.
func (s *survey) weigh(r rating) float64 {
	score := r.score * min(rarity(s.topics[r.topic]), math.Sqrt(rarity(s.openings[r.opening])))
	if isMonotonous := s.routine > s.lines*9/10; isMonotonous && !s.isRoutine(r) {
		score++
	}
	return score
}

// rarity is 1 for what is not routine, and falls slowly from there.
func rarity(count int) float64 {
	return 1 / (1 + math.Log2(max(1, float64(count)/routineCount)))
}

// suspects returns the lines that are worth showing, best first.
func (s *survey) suspects() []suspect {
	var found []suspect
	keepBest := func() {
		slices.SortStableFunc(found, func(a, b suspect) int { return cmp.Compare(b.score, a.score) })
		found = found[:min(len(found), maxSuspects)]
	}
	topicsSeen := tally{}
	topicsOfOpening := tally{}
	for l := range linesOf(s.log.text) {
		r := s.rater.rate(l.text)
		if r.score = s.weigh(r); r.score == 0 {
			continue
		}
		nth := topicsSeen.add(r.topic, 1)
		if nth == 1 {
			topicsOfOpening.add(r.opening, 1)
		} else if s.shapes[r.shape] > floodCount {
			continue
		}
		// The first of a kind is often the cause of the others, and they must leave room for other kinds.
		earlier := max(0, topicsOfOpening[r.opening]-1) + nth - 1
		decay := 0.95
		if s.alike(r) > floodCount && !r.fails {
			decay = 0.8
		}
		r.score *= math.Pow(decay, float64(min(earlier, floodCount/2)))
		if !r.fails && s.passFollows(l) {
			r.score /= 2
		}
		found = append(found, suspect{line: l, rating: r, isRepeat: earlier > 0})
		if len(found) == 2*maxSuspects {
			keepBest()
		}
	}
	keepBest()
	return s.dropWeak(found)
}

// passFollows reports whether the next verdict is near, and a good one. The line is then
// likely to be from a test that provokes an error.
func (s *survey) passFollows(l line) bool {
	const nearby = 3
	for range nearby {
		var ok bool
		if l, ok = s.log.after(l); !ok {
			return false
		}
		if r := s.rater.rate(l.text); r.passes || r.fails {
			return r.passes
		}
	}
	return false
}

// dropWeak removes the suspects that are far weaker than the best. The best may be only a
// summary or a harmless error, so it spares the first few, and more that are unlike any other.
func (s *survey) dropWeak(found []suspect) []suspect {
	const (
		weak, faint          = 0.35, 0.2 // of the best score
		spared, sparedUnique = 3, 12
	)
	var kept []suspect
	for _, next := range found {
		share := next.score / found[0].score
		isUnique := s.shapes[next.shape] == 1 && s.alike(next.rating) <= routineCount
		if share >= weak || len(kept) < spared && !next.isRepeat || len(kept) < sparedUnique && isUnique && share >= faint {
			kept = append(kept, next)
		}
	}
	return kept
}

// Package documents reads and draws the lengths of documents, and packs them into the sequences of a step.
package documents

import (
	"iter"
	"math"
	"math/bits"
	"math/rand/v2"
)

// Longest is the most tokens that a document may have.
const Longest = 1 << 30

// Cycle yields lengths in order, and starts again when they run out.
func Cycle(lengths []int) iter.Seq[int] {
	return func(yield func(int) bool) {
		for i := 0; yield(lengths[i]); {
			i = (i + 1) % len(lengths)
		}
	}
}

// Draw yields lengths from a log-normal distribution, whose logarithm has the standard deviation sigma.
func Draw(median int, sigma float64, seed int64) iter.Seq[int] {
	return func(yield func(int) bool) {
		random := rand.New(rand.NewPCG(uint64(seed), 0))
		for {
			length := float64(median) * math.Exp(sigma*random.NormFloat64())
			if !yield(int(min(max(math.Round(length), 1), Longest))) {
				return
			}
		}
	}
}

// Step is the documents of one step.
type Step struct {
	Sequences [][]int // the lengths in each
	Tokens    int64
	Taken     int // documents, of which one that was cut counts once
	Cut       int // of those, the ones longer than a sequence
}

// FirstFit puts each document in the first sequence that has room for it, and ends the step at the
// first one that fits nowhere. A document longer than seq is cut into pieces of seq and a rest.
func FirstFit(lengths iter.Seq[int], seq, sequences int) *Step {
	step, room := &Step{}, newRoom(sequences, seq)
	type piece struct{ sequence, length int32 }
	var pieces []piece
	counts := make([]int, sequences)
	for length := range lengths {
		left := length
		for left > 0 {
			n := min(left, seq)
			at := room.take(n)
			if at < 0 {
				break
			}
			pieces, left = append(pieces, piece{int32(at), int32(n)}), left-n
			counts[at]++
		}
		step.Tokens += int64(length - left)
		if left < length {
			step.Taken++
			step.Cut += min((length-1)/seq, 1)
		}
		if left > 0 {
			break
		}
	}
	all := make([]int, len(pieces)) // one array holds every sequence
	step.Sequences = make([][]int, sequences)
	for i, n := range counts {
		step.Sequences[i], all = all[:0:n], all[n:]
	}
	for _, p := range pieces {
		step.Sequences[p.sequence] = append(step.Sequences[p.sequence], int(p.length))
	}
	return step
}

// room is a binary tree in an array. Its leaves are the free tokens of each sequence, and each other node the most of its two children.
type room []int32

func newRoom(sequences, seq int) room {
	leaves := 1 << bits.Len(uint(sequences-1))
	r := make(room, 2*leaves)
	for i := range sequences {
		r[leaves+i] = int32(seq)
	}
	for i := leaves - 1; i > 0; i-- {
		r[i] = max(r[2*i], r[2*i+1])
	}
	return r
}

// take finds the first sequence with n tokens free, and fills them. It returns -1 if there is none.
func (r room) take(n int) int {
	if int(r[1]) < n {
		return -1
	}
	leaves, at := len(r)/2, 1
	for at < leaves {
		at *= 2
		if int(r[at]) < n {
			at++
		}
	}
	r[at] -= int32(n)
	for i := at / 2; i > 0; i /= 2 {
		r[i] = max(r[2*i], r[2*i+1])
	}
	return at - leaves
}

package record

import "iter"

// List is a sequence that grows without copying, so that millions of
// events never need twice their memory, as a slice's would.
type List[T any] struct {
	chunks [][]T
	n      int
}

const maxChunk = 1 << 14

// Append adds v at the end.
func (l *List[T]) Append(v T) {
	last := len(l.chunks) - 1
	if last < 0 || len(l.chunks[last]) == cap(l.chunks[last]) {
		l.chunks = append(l.chunks, make([]T, 0, min(max(l.n, 16), maxChunk)))
		last++
	}
	l.chunks[last] = append(l.chunks[last], v)
	l.n++
}

// Len returns the number of elements.
func (l *List[T]) Len() int { return l.n }

// All yields each element in turn, to read or to change.
func (l *List[T]) All() iter.Seq[*T] {
	return func(yield func(*T) bool) {
		for _, chunk := range l.chunks {
			for i := range chunk {
				if !yield(&chunk[i]) {
					return
				}
			}
		}
	}
}

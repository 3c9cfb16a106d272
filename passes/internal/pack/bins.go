package pack

// bins finds the lightest bin that has room, for lengths that never grow. A bin that
// was too full for one length waits apart until the lengths have fallen to its room.
type bins struct {
	open, full heap // by weight, and by room with the most first
}

type bin struct {
	key, weight float64
	index, room int32
}

func newBins(count, room int) *bins {
	b := &bins{open: make(heap, count)}
	for i := range b.open {
		b.open[i] = bin{index: int32(i), room: int32(room)}
	}
	return b
}

// room returns length if some bin can take that, and otherwise the most room that any has.
func (b *bins) room(length int) int {
	for len(b.full) > 0 && int(b.full[0].room) >= length {
		x := b.full.pop()
		x.key = x.weight
		b.open.push(x)
	}
	for len(b.open) > 0 && int(b.open[0].room) < length {
		x := b.open.pop()
		x.key = -float64(x.room)
		b.full.push(x)
	}
	switch {
	case len(b.open) > 0:
		return length
	case len(b.full) > 0:
		return int(b.full[0].room)
	}
	return 0
}

// take removes the lightest bin with room for length and returns its index, or -1 if there is none.
func (b *bins) take(length int) int {
	if b.room(length) < length {
		return -1
	}
	return int(b.open.pop().index)
}

// put returns a bin that was taken.
func (b *bins) put(index int, weight float64, room int) {
	b.open.push(bin{weight, weight, int32(index), int32(room)})
}

// heap has the bin with the least key first. container/heap would allocate for every document.
type heap []bin

func (h *heap) push(x bin) {
	*h = append(*h, x)
	s, i := *h, len(*h)-1
	for ; i > 0 && s[(i-1)/2].key > x.key; i = (i - 1) / 2 {
		s[i] = s[(i-1)/2]
	}
	s[i] = x
}

func (h *heap) pop() bin {
	s, last := *h, len(*h)-1
	top, x, i := s[0], s[last], 0
	for child := 1; child < last; child = 2*i + 1 {
		if child+1 < last && s[child+1].key < s[child].key {
			child++
		}
		if s[child].key >= x.key {
			break
		}
		s[i], i = s[child], child
	}
	s[i], *h = x, s[:last]
	return top
}

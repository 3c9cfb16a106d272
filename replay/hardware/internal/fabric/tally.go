package fabric

import (
	"cmp"
	"iter"
	"slices"
)

// Tally is the bytes on each link of a fabric.
type Tally struct {
	f     *Fabric
	sides [tiers][2]side
}

// side is one direction of a tier.
type side struct {
	bundles []bundle
	links   []float64 // bytes of connections that were followed; nil until one is
	touched []int     // the bundles that are not empty
}

// bundle is the bytes on a bundle's links.
type bundle struct {
	followed float64 // those that are also in links
	spread   float64 // over all the links alike
	counted  float64 // of connections that each take one link, which is not known
	squares  float64 // the sum of the squares of those connections' bytes
}

func (b *bundle) bytes() float64 { return b.followed + b.spread + b.counted }

// NewTally returns an empty tally.
func (f *Fabric) NewTally() *Tally {
	t := &Tally{f: f}
	for tier, direction := range allSides {
		t.sides[tier][direction].bundles = make([]bundle, f.bundles[tier])
	}
	return t
}

func allSides(yield func(tier, int) bool) {
	for i := 0; i < 2*int(tiers) && yield(tier(i/2), i%2); i++ {
	}
}

func (t *Tally) needLinks() {
	for tier, direction := range allSides {
		if s := &t.sides[tier][direction]; s.links == nil {
			s.links = make([]float64, t.f.bundles[tier]*t.f.width[tier])
		}
	}
}

func (t *Tally) linksOf(tier tier, direction, bundle int) []float64 {
	return t.sides[tier][direction].links[bundle*t.f.width[tier]:][:t.f.width[tier]]
}

func (t *Tally) clear() {
	for tier, direction := range allSides {
		s := &t.sides[tier][direction]
		for _, i := range s.touched {
			if s.bundles[i].followed > 0 {
				clear(t.linksOf(tier, direction, i))
			}
			s.bundles[i] = bundle{}
		}
		s.touched = s.touched[:0]
	}
}

func (s *side) touch(i int) *bundle {
	if s.bundles[i].bytes() == 0 {
		s.touched = append(s.touched, i)
	}
	return &s.bundles[i]
}

func (t *Tally) addLink(l Link, bytes float64) {
	s := &t.sides[l.tier][l.direction]
	s.touch(l.bundle).followed += bytes
	s.links[l.bundle*t.f.width[l.tier]+l.index] += bytes
}

// addBundle adds bytes that come in connections of a size, or with size 0 are spread evenly.
func (t *Tally) addBundle(tier tier, direction, i int, bytes, size float64) {
	if bytes == 0 {
		return
	}
	if b := t.sides[tier][direction].touch(i); size == 0 {
		b.spread += bytes
	} else {
		b.counted, b.squares = b.counted+bytes, b.squares+bytes*size
	}
}

// Add adds another tally, weight times over. Connections that were only counted are spread evenly.
func (t *Tally) Add(other *Tally, weight float64) {
	for tier, direction := range allSides {
		for _, i := range other.sides[tier][direction].touched {
			b := &other.sides[tier][direction].bundles[i]
			t.addBundle(tier, direction, i, weight*(b.spread+b.counted), 0)
			if b.followed == 0 {
				continue
			}
			t.needLinks()
			for index, bytes := range other.linksOf(tier, direction, i) {
				if bytes > 0 {
					t.addLink(Link{tier, direction, i, index}, weight*bytes)
				}
			}
		}
	}
}

// Use is what one link carries, and how long that takes it.
type Use struct {
	Link
	Bytes, Busy float64
}

// Uses yields every link that carries something, with counted connections spread evenly.
func (t *Tally) Uses() iter.Seq[Use] { return t.uses(true) }

// uses yields, unless all are wanted, only the first of a bundle's links where they are alike.
func (t *Tally) uses(all bool) iter.Seq[Use] {
	return func(yield func(Use) bool) {
		for tier, direction := range allSides {
			for _, i := range t.sides[tier][direction].touched {
				h, links := t.f.health(tier, i), t.f.width[tier]
				if !all && h.speeds == nil && t.sides[tier][direction].bundles[i].followed == 0 {
					links = 1
				}
				for index := range links {
					if u := t.use(Link{tier, direction, i, index}, &h); u.Bytes > 0 && !yield(u) {
						return
					}
				}
			}
		}
	}
}

func (t *Tally) use(l Link, h *health) Use {
	speed := 1.0
	if h.speeds != nil {
		speed = h.speeds[l.index]
		if speed == 0 {
			return Use{}
		}
	}
	s := &t.sides[l.tier][l.direction]
	b := &s.bundles[l.bundle]
	bytes := (b.spread + b.counted) * speed / h.sum
	if t.f.Routing == "ecmp" { // a hash does not know that a link is slow
		bytes = (b.spread + b.counted) / float64(h.live)
	}
	if b.followed > 0 {
		bytes += s.links[l.bundle*t.f.width[l.tier]+l.index]
	}
	return Use{l, bytes, bytes / (speed * t.f.rate[l.tier])}
}

// Hottest returns the busiest link of each tier and direction, the busiest first.
func (t *Tally) Hottest() []Use {
	var best [2 * tiers]Use
	for u := range t.uses(false) {
		if b := &best[2*int(u.tier)+u.direction]; u.Busy > b.Busy*(1+1e-9) {
			*b = u
		}
	}
	uses := slices.DeleteFunc(best[:], func(u Use) bool { return u.Bytes == 0 })
	slices.SortStableFunc(uses, func(a, b Use) int { return cmp.Compare(float32(b.Busy), float32(a.Busy)) })
	return uses
}

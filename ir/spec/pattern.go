package spec

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/tree"
)

// LayerType names the two halves of a layer. Either can be "none", and an empty MLP
// follows MoE.DenseLayers and MoE.AlsoDense.
type LayerType struct{ Mixer, MLP string }

// Pattern is the types of a model's first layers. It repeats to fill the rest.
type Pattern []LayerType

var (
	mlpWords = []string{"dense", "moe", "none"}

	// patternLetters are those of Megatron's hybrid pattern, where a layer is a mixer or an MLP alone.
	patternLetters = map[rune]LayerType{
		'M': {"mamba", "none"}, 'G': {"delta_net", "none"}, '*': {"attention", "none"}, 'D': {"sparse", "none"},
		'-': {"none", "dense"}, 'E': {"none", "moe"},
	}
	patternToken = regexp.MustCompile(`\d+|[\pL_][\pL_/-]*|\S`)
)

const patternHint = "Write layer types with counts, such as 3*delta_net + attention, or Megatron's letters, such as MEM*E. " +
	"A type is a mixer, or mixer/MLP."

func (t LayerType) String() string { return strings.TrimSuffix(t.Mixer+"/"+t.MLP, "/") }

// at returns a layer's type. With no pattern, every layer has attention.
func (p Pattern) at(layer int) LayerType {
	if len(p) == 0 {
		return LayerType{Mixer: "attention"}
	}
	return p[layer%len(p)]
}

func (p *Pattern) decode(d *decoder, key string, _ *field, n *tree.Node) {
	var words []string
	d.words(key, n, func(_ *tree.Node, word string) { words = append(words, word) })
	written := strings.Join(words, " ")
	if d.failed(key) {
		return
	}
	all, lettered := letters(written)
	if !lettered {
		parser := patternParser{tokens: patternToken.FindAllString(written, -1)}
		var err error
		all, err = parser.sum(0)
		if err != nil {
			d.refuse(key, n, strings.TrimSpace(parser.hint+" "+patternHint), "%v", err)
			return
		}
	}
	if len(all) > maxStages {
		d.refuse(key, n, "", "%v", errLongPattern)
		return
	}
	*p = all.shortest()
}

// letters reads a pattern that is made of Megatron's letters alone.
func letters(written string) (p Pattern, ok bool) {
	for _, letter := range written {
		t, known := patternLetters[letter]
		if !known {
			return nil, false
		}
		p = append(p, t)
	}
	return p, len(p) > 0
}

// shortest returns the least prefix of which p is whole repeats.
func (p Pattern) shortest() Pattern {
	for period := 1; period < len(p); period++ {
		if len(p)%period == 0 && slices.Equal(p[period:], p[:len(p)-period]) {
			return p[:period:period]
		}
	}
	return p
}

// patternParser reads terms parted by + or spaces. A term is a layer type or a sum in
// brackets, with a count and a * on either side of it.
type patternParser struct {
	tokens []string
	hint   string
}

const maxPatternDepth = 8

var errLongPattern = fmt.Errorf("the pattern is longer than the limit of %d layers", maxStages)

func (r *patternParser) take(token string) bool {
	if len(r.tokens) == 0 || r.tokens[0] != token {
		return false
	}
	r.tokens = r.tokens[1:]
	return true
}

func (r *patternParser) sum(depth int) (p Pattern, err error) {
	for {
		term, err := r.term(depth)
		if err != nil {
			return nil, err
		}
		p = append(p, term...)
		switch {
		case len(p) > maxStages:
			return nil, errLongPattern
		case depth > 0 && r.take(")"), depth == 0 && len(r.tokens) == 0:
			return p, nil
		case len(r.tokens) == 0:
			return nil, errors.New("a bracket is not closed")
		}
		r.take("+")
	}
}

// count takes a number if one comes next.
func (r *patternParser) count() (n int, ok bool) {
	if len(r.tokens) == 0 || r.tokens[0][0] < '0' || r.tokens[0][0] > '9' {
		return 1, false
	}
	n, _ = strconv.Atoi(r.tokens[0]) // too many digits give the largest int
	r.tokens = r.tokens[1:]
	return min(n, maxStages+1), true
}

func (r *patternParser) term(depth int) (p Pattern, err error) {
	times, counted := r.count()
	if counted {
		r.take("*")
	}
	switch {
	case len(r.tokens) == 0:
		return nil, errors.New("a layer type is missing at the end")
	case depth > maxPatternDepth:
		return nil, fmt.Errorf("brackets are nested deeper than the limit of %d", maxPatternDepth)
	case r.take("("):
		p, err = r.sum(depth + 1)
	default:
		p, err = r.layerType()
	}
	if err == nil && !counted && r.take("*") {
		times, counted = r.count()
		if !counted {
			err = errors.New("a count is missing after *")
		}
	}
	switch {
	case err != nil:
		return nil, err
	case times == 0:
		return nil, errors.New("a count is 0")
	case times*len(p) > maxStages:
		return nil, errLongPattern
	}
	return slices.Repeat(p, times), nil
}

func (r *patternParser) layerType() (Pattern, error) {
	mixer, mlp, both := strings.Cut(r.tokens[0], "/")
	r.tokens = r.tokens[1:]
	var t LayerType
	var mixerWords []string
	for _, kind := range mixerKinds {
		mixerWords = append(mixerWords, kind.word)
	}
	var err error
	t.Mixer, err = r.word("mixer", mixer, mixerWords)
	if err == nil && both {
		t.MLP, err = r.word("MLP", mlp, mlpWords)
	}
	if err == nil && t == (LayerType{"none", "none"}) {
		err = errors.New("a layer has neither a mixer nor an MLP")
	}
	return Pattern{t}, err
}

func (r *patternParser) word(what, word string, options []string) (string, error) {
	i := slices.IndexFunc(options, func(option string) bool { return text.Fold(option) == text.Fold(word) })
	if i < 0 {
		r.hint = text.Choices(word, options)
		return "", fmt.Errorf("unknown %s %s", what, text.Quote(word))
	}
	return options[i], nil
}

// String writes the pattern as a job file does: in Megatron's letters where they can say it.
func (p Pattern) String() string {
	p = p.shortest()
	var written []rune
	for _, t := range p {
		for letter, means := range patternLetters {
			if means == t {
				written = append(written, letter)
			}
		}
	}
	if len(written) == len(p) {
		return string(written)
	}
	return strings.Join(p.terms(), " + ")
}

// terms writes p from the left, each time taking the repeat that covers the most layers.
func (p Pattern) terms() (terms []string) {
	const longestPeriod = 32
	for len(p) > 0 {
		period, times := 1, 1
		for n := 1; n <= min(len(p)/2, longestPeriod); n++ {
			k := 1
			for (k+1)*n <= len(p) && slices.Equal(p[:n], p[k*n:(k+1)*n]) {
				k++
			}
			if k > 1 && k*n > period*times {
				period, times = n, k
			}
		}
		switch {
		case period > 1:
			terms = append(terms, fmt.Sprintf("%d*(%s)", times, strings.Join(p[:period].terms(), " + ")))
		case times > 1:
			terms = append(terms, fmt.Sprintf("%d*%s", times, p[0]))
		default:
			terms = append(terms, p[0].String())
		}
		p = p[period*times:]
	}
	return terms
}

func (p *Pattern) encode(*field) *tree.Node {
	if len(*p) == 0 {
		return &tree.Node{}
	}
	return tree.String(p.String())
}

func (*Pattern) schema(*field) object {
	one := object{"type": "string"}
	return anyOf(one, listOf(one))
}

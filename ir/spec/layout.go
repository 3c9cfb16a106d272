package spec

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/tree"
)

// maxLayout is the most characters that a layout string may expand to.
const maxLayout = 1 << 16

// EvenLayout deals a model's layers to stages as evenly as it can, any extra ones to
// the first stages. The embedding is on the first stage, MTP and the head on the last.
func EvenLayout(m *Model, stages int) Layout {
	counts := make([]int, stages)
	for i := range counts {
		counts[i] = (m.Layers + stages - 1 - i) / stages
	}
	return plainLayout(counts, m.MTPLayers)
}

func plainLayout(counts []int, mtp int) Layout {
	l := make(Layout, len(counts))
	for i, n := range counts {
		l[i] = Stage{Embedding: i == 0, Layers: n, Head: i == len(l)-1}
		if l[i].Head {
			l[i].MTP = mtp
		}
	}
	return l
}

func (l Layout) counts() *tree.Node {
	n := tree.ListOf()
	for _, s := range l {
		n.Items = append(n.Items, tree.Plain(s.Layers))
	}
	return n
}

// String writes the layout as Megatron's --pipeline-model-parallel-layout takes it:
// E is the embedding, t a layer, m an MTP layer, L the head, and a bar ends a stage.
func (l Layout) String() string {
	var b strings.Builder
	for i := 0; i < len(l); {
		run := 1
		for i+run < len(l)-1 && l[i+run] == l[i] {
			run++
		}
		s := repeat("E", int(one(l[i].Embedding))) + repeat("t", l[i].Layers) + repeat("m", l[i].MTP) + repeat("L", int(one(l[i].Head)))
		i += run
		if i < len(l) {
			s += "|"
		}
		if run > 2 {
			fmt.Fprintf(&b, "(%s)*%d", s, run)
		} else {
			b.WriteString(strings.Repeat(s, run))
		}
	}
	return b.String()
}

func repeat(letter string, n int) string {
	if n > 3 {
		return letter + "*" + strconv.Itoa(n)
	}
	return strings.Repeat(letter, n)
}

var repetitions = []*regexp.Regexp{regexp.MustCompile(`\(([^)]+)\)\*(\d+)`), regexp.MustCompile(`(.)\*(\d+)`)}

// expandLayout undoes repetition as Megatron does, textually: commas go, then (text)*n, then x*n.
func expandLayout(s string) (string, error) {
	s = strings.ReplaceAll(s, ",", "")
	for _, re := range repetitions {
		size := len(s)
		if size <= maxLayout {
			s = re.ReplaceAllStringFunc(s, func(match string) string {
				parts := re.FindStringSubmatch(match)
				n, _ := strconv.Atoi(parts[2]) // the largest int if it overflows
				size += min(n, maxLayout+1) * len(parts[1])
				if size > maxLayout {
					return ""
				}
				return strings.Repeat(parts[1], n)
			})
		}
		if size > maxLayout {
			return "", fmt.Errorf("the layout expands to more than the limit of %d characters", maxLayout)
		}
	}
	return s, nil
}

// ParseLayout reads a Megatron layout string, and checks all that does not depend on the job.
func ParseLayout(s string) (Layout, error) {
	s, err := expandLayout(s)
	if err != nil {
		return nil, err
	}
	if rest := strings.TrimLeft(s, "EtmL|"); rest != "" {
		if c := []rune(rest)[0]; !strings.ContainsRune("()*", c) {
			return nil, fmt.Errorf("the layout has %q, which is none of E, t, m, L and |", c)
		}
		return nil, errors.New("a group in a layout is written (text)*n, and groups do not nest")
	}
	switch letters := strings.ReplaceAll(s, "|", ""); {
	case strings.Count(s, "E") != 1 || letters[0] != 'E':
		return nil, errors.New("the layout must have one E, before everything else")
	case strings.Count(s, "L") != 1 || !strings.HasSuffix(letters, "L"):
		return nil, errors.New("the layout must have one L, after everything else")
	case strings.Contains(letters, "mt"):
		return nil, errors.New("the layout must have every m after the last t")
	case strings.Contains(strings.Trim(s, "EtL|"), "|"):
		return nil, errors.New("the layout must have all its m in one stage")
	}
	var l Layout
	for stage := range strings.SplitSeq(s, "|") {
		l = append(l, Stage{strings.Contains(stage, "E"), strings.Count(stage, "t"), strings.Count(stage, "m"), strings.Contains(stage, "L")})
	}
	return l, nil
}

func (b *Balance) decode(d *decoder, key string, _ *field, n *tree.Node) {
	var err error
	switch {
	case n.Is("even"):
		b.Even = true
	case n.Kind == tree.List && len(n.Items) > 0:
		var counts []int
		before := len(d.errs)
		d.into(&counts, key, &field{max: maxStages}, n)
		if len(d.errs) == before {
			b.Layout = plainLayout(counts, d.job.Model.MTPLayers)
		}
	case n.Kind != tree.Scalar || !strings.ContainsAny(n.Text, "|*") && !strings.HasSuffix(n.Text, "L"):
		d.refuse(key, n, `It is auto, even, a list such as [8, 8, 7, 7], or a layout such as "Et*3|(tt|)*29m|L".`, "unknown value: %s", describe(n))
	default:
		if b.Layout, err = ParseLayout(n.Text); err != nil {
			d.refuse(key, n, `E is the embedding, t a layer, m an MTP layer, L the head, and a bar ends a stage: "Et*3|(tt|)*29m|L".`, "%v", err)
		} else if last := len(b.Layout) - 1; !b.Layout[0].Embedding || !b.Layout[last].Head {
			// Megatron accepts empty stages outside E and L, but builds both on the end stages.
			d.warnf("empty-end-stages", "the layout has empty stages before E or after L; the embedding is placed on the first stage and the head on the last").
				About("passes.balance")
			for i := range b.Layout {
				b.Layout[i].Embedding, b.Layout[i].Head = i == 0, i == last
			}
		}
	}
}

func (b *Balance) encode(*field) *tree.Node {
	if b.Even {
		return tree.Plain("even")
	}
	plain := len(b.Layout) <= 16
	for i, s := range b.Layout {
		plain = plain && (s.MTP == 0 || i == len(b.Layout)-1)
	}
	if plain {
		return b.Layout.counts()
	}
	return tree.String(b.Layout.String())
}

func (*Balance) schema(*field) object {
	return anyOf(oneOf("even"), object{"type": "string", "pattern": "^[EtmL|(),*0-9]+$"}, listOf(object{"type": "integer", "minimum": 0}))
}

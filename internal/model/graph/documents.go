package graph

import "slices"

// Documents is the lengths of the documents that micro-batches of one shape are packed from. Only
// their mix counts: Config gives the number of tokens. It is nil if each sequence is one document.
type Documents struct{ Lengths []int }

// PerToken is the mean over a micro-batch's tokens of something that depends on the length of a
// token's document, such as the keys that it sees.
func (c *Config) PerToken(of func(length int) float64) float64 {
	if c.Documents == nil || len(c.Documents.Lengths) == 0 {
		return of(c.Seq)
	}
	var sum, tokens float64
	for _, length := range c.Documents.Lengths {
		sum += float64(length) * of(length)
		tokens += float64(length)
	}
	return sum / tokens
}

// Length is that of the mean token's document. A kernel that works document by document
// takes about as long as it would if all had this length.
func (c *Config) Length() int {
	return int(c.PerToken(func(length int) float64 { return float64(length) }) + 0.5)
}

// Longest is the length of the longest document.
func (c *Config) Longest() int {
	if c.Documents == nil || len(c.Documents.Lengths) == 0 {
		return c.Seq
	}
	return slices.Max(c.Documents.Lengths)
}

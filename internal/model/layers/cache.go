package layers

import "github.com/pipec-dev/pipec/internal/model/graph"

// Cache is what a mixer keeps of a request while it decodes, in numbers, over all TP ranks.
type Cache struct {
	Token  float64 // for each token of the context
	Heads  int     // among which the TP ranks share Token; 0 if each has it all
	Window int     // if not 0, Token is kept for only so many of the last tokens
	Pooled float64 // for each token, whatever the window: pooled keys, and an indexer's
	State  int     // whatever the context's length
}

// Numbers is the cache's size at a length of context.
func (c Cache) Numbers(context int) float64 {
	kept := context
	if c.Window > 0 {
		kept = min(context, c.Window)
	}
	return c.Token*float64(kept) + c.Pooled*float64(context) + float64(c.State)
}

// Share is the part that one of tp devices holds.
func (c Cache) Share(tp int) Cache {
	if c.Heads > 0 {
		c.Token *= float64(graph.Ceil(c.Heads, tp)) / float64(c.Heads)
	}
	c.State = graph.Ceil(c.State, tp)
	return c
}

func cacheOf(part any) Cache {
	if mixer, ok := part.(interface{ cache() Cache }); ok {
		return mixer.cache()
	}
	return Cache{}
}

// Cache is what the unit's mixers keep while they decode.
func (u Unit) Cache() Cache { return cacheOf(u.Body) }

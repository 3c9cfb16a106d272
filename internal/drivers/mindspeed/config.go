package mindspeed

import "github.com/pipec-dev/pipec/internal/drivers/megatron"

// configFlags adds MindSpeed-LLM's own flags for a Hugging Face config's scaling of RoPE.
func configFlags(w *megatron.Writer, c megatron.Config) {
	c.Common(w)
	if kind := c.RopeKind(); kind == "llama3" || kind == "yarn" {
		c.Take("rope.rope_type", "rope.type")
		w.Flag("rope-scaling-type", kind)
		c.Copy(w, "rope-scaling-factor", "rope.factor")
		if kind == "llama3" {
			c.Copy(w, "low-freq-factor", "rope.low_freq_factor")
			c.Copy(w, "high-freq-factor", "rope.high_freq_factor")
			c.Copy(w, "original-max-position-embeddings", "rope.original_max_position_embeddings")
			return
		}
		c.Copy(w, "beta-fast", "rope.beta_fast")
		c.Copy(w, "beta-slow", "rope.beta_slow")
		c.Copy(w, "rope-scaling-mscale", "rope.mscale")
		c.Copy(w, "rope-scaling-mscale-all-dim", "rope.mscale_all_dim")
		c.Copy(w, "rope-scaling-original-max-position-embeddings", "rope.original_max_position_embeddings")
	}
}

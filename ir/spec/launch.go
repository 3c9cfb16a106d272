package spec

// Launch is what an imported job keeps of its launch beyond the other keys, so that an export trains the same model.
type Launch struct {
	Format   string   `key:"format" doc:"The format that the flags are in: megatron, mindspeed, or another that import reads."`
	Flags    []string `key:"flags" doc:"The flags that no key holds, each with its values as a shell takes them. Export writes them out again."`
	Without  []string `key:"without" doc:"The flags that export would write for the job's keys, and that the launch did not have."`
	Warnings []string `key:"warnings" doc:"What import could not model. Every report repeats them."`
}

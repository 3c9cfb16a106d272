package record

import (
	"strings"

	"github.com/pipec-dev/pipec/traces"
)

// AscendKernel classifies a kernel of the Ascend profiler by its name and, if known, its type.
func (rules Rules) AscendKernel(name, opType string) Op {
	op := rules.Kernel(name)
	if _, ruled := rules.Apply(op); ruled {
		return op
	}
	if op.Class == Comm {
		// hcom_allReduce__GROUP_SEQUENCE_N: every call has a name of its own.
		var call string
		op.Name, call, _ = strings.Cut(name, "__")
		if group, _, numbered := strings.Cut(call, "_"); numbered {
			op.Shape = "group " + group
		}
		if op.Kind == SendReceive || op.Kind == Send || op.Kind == Receive {
			op.Traffic = traces.PP
		}
		return op
	}
	// The name starts with the call that launched the kernel, which may have launched others too.
	if kind := find(computeKinds, "_"+strings.ToLower(opType)); kind != Other {
		op.Kind = kind
	}
	return op
}

// AscendColumns is a kernel's name and type, then the shapes and the data types of its inputs and of its outputs.
type AscendColumns [6]string

// AscendRow describes a kernel of the Ascend profiler's tables.
func (rules Rules) AscendRow(c AscendColumns) Op {
	op := rules.AscendKernel(c[0], c[1])
	if in, out := c[2], c[4]; in != "" && in != "N/A" && op.Class != Comm {
		op.Shape, op.Bytes = in+" -> "+out, tensorBytes(in, c[3])+tensorBytes(out, c[5])
	}
	return op
}

// tensorBytes is the size of tensors given as "4096,1024;1024" and "DT_BF16;FLOAT".
func tensorBytes(shapes, types string) (total int64) {
	for shape := range strings.SplitSeq(shapes, ";") {
		var dtype string
		dtype, types, _ = strings.Cut(types, ";")
		size := Width(dtype)
		for dim := range strings.SplitSeq(shape, ",") {
			size *= int64(max(Index(dim), 0))
		}
		total += size
	}
	return max(total, 0)
}

// Width returns the bytes in an element of a type, as PyTorch or CANN names it, or 0.
func Width(dtype string) int64 {
	switch strings.TrimPrefix(strings.ToLower(dtype), "dt_") {
	case "double", "long", "fp64", "int64", "uint64":
		return 8
	case "float", "int", "fp32", "float32", "int32", "uint32":
		return 4
	case "half", "bfloat16", "float16", "fp16", "bf16", "bfp16", "short", "int16":
		return 2
	case "byte", "char", "bool", "int8", "uint8", "float8_e4m3fn", "float8_e5m2":
		return 1
	}
	return 0
}

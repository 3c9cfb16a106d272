package ir_test

import (
	"fmt"
	"log"

	"github.com/pipec-dev/pipec/ir"
)

// A graph is checked for the order of its writes and reads.
func ExampleGraph() {
	g := &ir.Graph{}
	partial, sum := g.NewTensor(ir.Tensor{Bytes: 64 << 20}), g.NewTensor(ir.Tensor{Bytes: 64 << 20})
	g.Ops = []ir.Op{
		{Kind: ir.Matmul, Unit: "layer0", Name: "mlp/down", Shape: ir.Shape{M: 8192, N: 4096, K: 1792}, Writes: []ir.TensorID{partial}},
		{Kind: ir.AllReduce, Unit: "layer0", Name: "mlp/sum", Group: ir.TP, Reads: []ir.TensorID{partial}, Writes: []ir.TensorID{sum}},
	}
	if err := g.Check(); err != nil {
		log.Fatal(err)
	}
	for _, op := range g.Ops {
		fmt.Println(op.Path(), op.Kind, op.Kind.Transfers())
	}
	g.Ops[0], g.Ops[1] = g.Ops[1], g.Ops[0]
	fmt.Println("the other order is sound:", g.Check() == nil)
	// Output:
	// layer0/mlp/down matmul false
	// layer0/mlp/sum all_reduce true
	// the other order is sound: false
}

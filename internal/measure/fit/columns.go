package fit

import (
	"math"

	"gonum.org/v1/gonum/mat"
)

// Columns returns the least-squares x for the columns a and the target b, or nil if the columns are too alike to be told apart.
func Columns(a [][]float64, b []float64) []float64 {
	const mostCondition = 50
	if len(b) < len(a) {
		return nil
	}
	m, norms := mat.NewDense(len(b), len(a), nil), make([]float64, len(a))
	for j, column := range a {
		norms[j] = mat.Norm(mat.NewVecDense(len(column), column), 2)
		if !(norms[j] > 0) || math.IsInf(norms[j], 0) {
			return nil
		}
		for i, v := range column {
			m.Set(i, j, v/norms[j])
		}
	}
	var x mat.VecDense
	if mat.Cond(m, 2) > mostCondition || x.SolveVec(m, mat.NewVecDense(len(b), b)) != nil {
		return nil
	}
	for j := range norms {
		norms[j] = x.AtVec(j) / norms[j]
	}
	return norms
}

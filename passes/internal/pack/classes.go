package pack

import "slices"

// alike is the deviation, as a share of the mean micro-batch, within which micro-batches share a class in any case.
const alike = 0.002

// Classes groups micro-batches of like shape into at most so many classes, and returns the indices in each.
// It starts from one class, and keeps cutting the one whose members differ most, in time or in tokens, at its mean.
func Classes(microbatches []Microbatch, rate Rate, most int) [][]int {
	mean := Mean(microbatches)
	points, all := make([][2]float64, len(microbatches)), make([]int, len(microbatches))
	for i := range microbatches {
		load := microbatches[i].Load
		points[i], all[i] = [2]float64{rate.Time(load) / rate.Time(mean), load.Tokens / mean.Tokens}, i
	}
	classes := []class{newClass(points, all)}
	for len(classes) < most {
		widest := 0
		for k := range classes {
			if classes[k].squares > classes[widest].squares {
				widest = k
			}
		}
		c := classes[widest]
		if c.squares <= alike*alike*float64(len(c.members)) {
			break
		}
		below := slices.DeleteFunc(slices.Clone(c.members), func(i int) bool { return points[i][c.axis] > c.middle })
		above := slices.DeleteFunc(c.members, func(i int) bool { return points[i][c.axis] <= c.middle })
		classes[widest] = newClass(points, below)
		classes = append(classes, newClass(points, above))
	}
	members := make([][]int, len(classes))
	for k := range classes {
		members[k] = classes[k].members
	}
	return members
}

// class is some points, with their mean and their sum of squared deviations along the axis on which that is largest.
type class struct {
	members         []int
	axis            int
	middle, squares float64
}

func newClass(points [][2]float64, members []int) class {
	c := class{members: members}
	for axis := range 2 {
		var middle, squares float64
		for _, i := range members {
			middle += points[i][axis] / float64(len(members))
		}
		for _, i := range members {
			squares += (points[i][axis] - middle) * (points[i][axis] - middle)
		}
		if squares > c.squares {
			c.axis, c.middle, c.squares = axis, middle, squares
		}
	}
	return c
}

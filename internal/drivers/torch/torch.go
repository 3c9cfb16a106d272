// Package torch is the driver of PyTorch's pipeline runtime and of torchtitan.
package torch

import "github.com/pipec-dev/pipec/internal/drivers/launch"

// Driver is that of PyTorch and torchtitan.
var Driver = launch.Driver{Name: "torch", Detect: detect, Import: translate, Export: export, Patch: patch, LoadsOrder: true}

package torch

import "github.com/pipec-dev/pipec/internal/drivers/launch"

// Driver is that of PyTorch and torchtitan.
var Driver = launch.Driver{Name: "torch", Detect: detect, Import: translate, Export: exportPlan}

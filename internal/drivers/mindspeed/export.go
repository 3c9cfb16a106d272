package mindspeed

import (
	"github.com/pipec-dev/pipec/internal/drivers/launch"
	"github.com/pipec-dev/pipec/internal/drivers/megatron"
)

func export(p launch.Plan) (*launch.Exported, error) { return megatron.Export(p.Job, "mindspeed") }

"""Use an exported plan as a user would: python use_plan.py FOLDER, where FOLDER holds plan.py."""
import copy
import multiprocessing as mp
import os
import sys
from types import SimpleNamespace

import torch
import torch.distributed as dist
from torch import nn

os.chdir(sys.argv[1])
sys.path.insert(0, ".")
import plan  # noqa: E402


def train(rank: int) -> None:
    dist.init_process_group("gloo", init_method="file://" + os.path.abspath("store"), rank=rank, world_size=len(plan.STAGES))
    torch.manual_seed(0)
    whole = {name: nn.Linear(4, 4) for names in plan.MODULES for name in names}
    mine = copy.deepcopy(whole)
    x, y = torch.randn(2, 2 * plan.MICROBATCHES, 4)
    nn.MSELoss()(nn.Sequential(*whole.values())(x), y).backward()

    schedule = plan.build_schedule(lambda names: nn.Sequential(*(mine[n] for n in names)), nn.MSELoss(), torch.device("cpu"))
    held = plan.STAGES[rank]
    schedule.step(*([x] if 0 in held else []), target=y if len(plan.MODULES) - 1 in held else None)
    for name in (n for s in held for n in plan.MODULES[s]):
        torch.testing.assert_close(mine[name].weight.grad, whole[name].weight.grad, rtol=1e-10, atol=0)
    dist.barrier()


torch.set_num_threads(1)
torch.set_default_dtype(torch.float64)
os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
config = plan.configure(SimpleNamespace(**{name: SimpleNamespace() for name in ("training", "parallelism", "compile", "debug")}))
assert config.parallelism.module_fqns_per_model_part == plan.MODULES
ranks = [mp.get_context("fork").Process(target=train, args=(r,), daemon=True) for r in range(len(plan.STAGES))]
for p in ranks:
    p.start()
for p in ranks:
    p.join(60)
sys.exit(any(p.exitcode != 0 for p in ranks))

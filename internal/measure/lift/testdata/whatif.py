#!/usr/bin/env python3
"""Test `pipec replay`'s what-if against real runs of PyTorch's pipeline on two CPU cores.

Each round runs one step of a small transformer under 1F1B, interleaved 1F1B and ZB-V, in turn, so
that a machine whose speed drifts slows all alike. pipec sees only the round's 1F1B trace and
predicts the other two. PyTorch's split backward costs more than its whole one, which a 1F1B trace
cannot show, so a round also records 1F1B with its backward split, which gives `--split`.

Every step runs under the profiler, and is timed from the first rank entering step() to the last
leaving it. The two cores must be otherwise idle.
"""
import argparse
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = "1"
os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
os.environ.setdefault("KINETO_LOG_LEVEL", "6")

import torch  # noqa: E402  (it reads the variables above as it loads)
import torch.distributed as dist  # noqa: E402
from torch import nn  # noqa: E402
from torch.distributed import pipelining  # noqa: E402
from torch.distributed.pipelining.schedules import _PipelineScheduleRuntime  # noqa: E402
from torch.nn import functional  # noqa: E402

RANKS, MICROBATCHES, WARM_UP = 2, 8, 2
LAYERS, WIDTH, HEADS, VOCAB, SEQUENCES, TOKENS = 4, 256, 4, 512, 4, 128
# The stages that each rank holds.
PLACEMENTS = {"1f1b": [[0], [1]], "split": [[0], [1]], "interleaved": [[0, 2], [1, 3]], "zb-v": [[0, 3], [1, 2]]}


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm, self.qkv, self.out = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.qkv(self.norm(x)).view(-1, TOKENS, 3, HEADS, WIDTH // HEADS).permute(2, 0, 3, 1, 4).unbind()
        x = x + self.out(functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.mlp(x)


def make_stage(index: int, stages: int) -> pipelining.PipelineStage:
    modules: list[nn.Module] = [Layer() for _ in range(LAYERS // stages)]
    if index == 0:
        modules.insert(0, nn.Embedding(VOCAB, WIDTH))
    if index == stages - 1:
        modules.append(nn.Linear(WIDTH, VOCAB))
    return pipelining.PipelineStage(nn.Sequential(*modules), index, stages, torch.device("cpu"))


def loss(logits: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    return functional.cross_entropy(logits.flatten(0, 1), target.flatten())


def one_f_one_b(stage: int, backward: str) -> str:
    """Return a stage's row of a schedule CSV; backward is "B", or "IW" to split it."""
    ahead = RANKS - 1 - stage
    row = [f"{stage}F{m}" for m in range(ahead)]
    for m in range(MICROBATCHES):
        row += [f"{stage}F{m + ahead}"] if m + ahead < MICROBATCHES else []
        row += [f"{stage}{phase}{m}" for phase in backward]
    return ",".join(row)


def make_schedule(kind: str, rank: int, folder: Path) -> Any:
    held = PLACEMENTS[kind][rank]
    stages = [make_stage(index, RANKS * len(held)) for index in held]
    if kind == "interleaved":
        return pipelining.ScheduleInterleaved1F1B(stages, MICROBATCHES, loss_fn=loss)
    if kind == "zb-v":
        return pipelining.ScheduleZBVZeroBubble(stages, MICROBATCHES, loss_fn=loss)
    # Schedule1F1B marks no micro-batches in a trace; the same order from a CSV does.
    path = folder / f"{kind}-{rank}.csv"
    path.write_text("".join(one_f_one_b(stage, "IW" if kind == "split" else "B") + "\n" for stage in range(RANKS)))
    schedule = _PipelineScheduleRuntime(stages, MICROBATCHES, loss_fn=loss)
    schedule._load_csv(str(path))
    return schedule


def record(rank: int, rounds: int, folder: Path) -> None:
    """Run one rank. It leaves its traces in folder, and when it entered and left each step."""
    if hasattr(os, "sched_setaffinity") and len(cores := sorted(os.sched_getaffinity(0))) >= RANKS:
        os.sched_setaffinity(0, {cores[rank]})
    dist.init_process_group("gloo", init_method=(folder / "store").as_uri(), rank=rank, world_size=RANKS)
    schedules = {kind: make_schedule(kind, rank, folder) for kind in PLACEMENTS}
    tokens = torch.randint(VOCAB, (MICROBATCHES * SEQUENCES, TOKENS))
    times: dict[str, list[float]] = {}
    for n in range(-WARM_UP, rounds):
        for kind, schedule in schedules.items():
            held = PLACEMENTS[kind][rank]
            inputs, target = [tokens] if 0 in held else [], tokens if RANKS * len(held) - 1 in held else None
            with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
                dist.barrier()
                start = time.monotonic()
                schedule.step(*inputs, target=target)
                times[f"{kind}-{n}"] = [start, time.monotonic()]
                dist.barrier()
            if n >= 0 and len(held) == 1:
                (folder / f"{kind}-{n}").mkdir(exist_ok=True)
                profile.export_chrome_trace(str(folder / f"{kind}-{n}" / f"rank{rank}.json"))
    (folder / f"times-{rank}.json").write_text(json.dumps(times))
    dist.destroy_process_group()


def replay(pipec: str, trace: Path, *flags: str) -> dict[str, Any]:
    return json.loads(subprocess.run([pipec, "replay", trace, "--json", *flags], check=True, stdout=subprocess.PIPE).stdout)


def split_shares(pipec: str, rounds: int, folder: Path) -> str:
    """Return the last stage's dx and dw as shares of its whole backward. The first stage's dx is empty."""
    dx, dw = [], []
    for n in range(rounds):
        whole, split = (replay(pipec, folder / f"{kind}-{n}")["stages"][-1] for kind in ("1f1b", "split"))
        dx.append((split["backward_s"] - split["dw_s"]) / whole["backward_s"])
        dw.append(split["dw_s"] / whole["backward_s"])
    return f"{statistics.median(dx):.3f},{statistics.median(dw):.3f}"


def report(pipec: str, rounds: int, folder: Path) -> None:
    times = [json.loads((folder / f"times-{rank}.json").read_text()) for rank in range(RANKS)]
    cases = [
        ("1f1b", []),
        ("interleaved", ["--schedule", "interleaved", "--vpp", "2"]),
        ("zb-v", ["--schedule", "zb-v"]),
        ("zb-v", ["--schedule", "zb-v", "--split", split_shares(pipec, rounds, folder)]),
    ]
    print(f"Medians of {rounds} rounds, PyTorch {torch.__version__}")
    print(f"{'pipec replay TRACE_OF_1F1B':44} {'run':>8} {'predicted':>10} {'error':>7}  middle half of the errors")
    for kind, flags in cases:
        steps = [[t[f"{kind}-{n}"] for t in times] for n in range(rounds)]
        runs = [max(end for _, end in step) - min(start for start, _ in step) for step in steps]
        predictions = [replay(pipec, folder / f"1f1b-{n}", *flags)["predicted_step_s"] for n in range(rounds)]
        low, error, high = statistics.quantiles([p / r - 1 for p, r in zip(predictions, runs)])
        print(f"{' '.join(flags) or '(as recorded)':44} {statistics.median(runs) * 1e3:5.0f} ms "
              f"{statistics.median(predictions) * 1e3:7.0f} ms {error:+7.1%}  {low:+.1%} to {high:+.1%}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--pipec", default="pipec", help="the binary to test")
    parser.add_argument("--rounds", type=int, default=80)
    parser.add_argument("--keep", type=Path, help="a new folder in which to keep the traces")
    args = parser.parse_args()
    if args.rounds < 2:
        parser.error("--rounds must be at least 2")
    with tempfile.TemporaryDirectory() as scratch:
        folder = (args.keep or Path(scratch) / "runs").resolve()
        folder.mkdir(parents=True)
        context = multiprocessing.get_context("spawn")
        ranks = [context.Process(target=record, args=(rank, args.rounds, folder), daemon=True) for rank in range(RANKS)]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join()
            if process.exitcode != 0:
                return 1
        report(args.pipec, args.rounds, folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())

#!/usr/bin/env python3
"""Makes again the pictures of the docs, and the tables that stand between figure marks.

Run it from anywhere after a change to the cost model or the passes. It needs only Go.
With --check it writes nothing, and fails if a table is out of date.
"""

import csv
import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
CHECK = "--check" in sys.argv
IMAGES = ROOT / "docs" / "img"
PANGU = "examples/pangu-ultra-moe.yaml"
LAUNCH = "examples/walkthrough/train.sh"
TINY = "examples/tiny.yaml"
DEEPSEEK = "examples/deepseek-v3.yaml"
PACKED = "examples/packed.yaml"
PACKINGS = ("first-fit", "balanced")
ARCHITECTURES = "examples/architectures.yaml"

# Each kind, and the stages that a rank holds under it.
KINDS = {
    "gpipe": 1, "1f1b": 1, "zb-h1": 1, "zb-h2": 1, "zb-1p": 1, "zb-2p": 1, "dualpipe": 1,
    "looped-bfs": 2, "interleaved": 2, "interleaved-fb": 2, "interleaved-zb": 2,
    "zb-v": 2, "v-half": 2, "v-min": 2, "dualpipe-v": 2,
}

# The cumulative gains of arXiv 2505.04519, Table 5, by the step of ablate that ends each of its rows.
PAPER_GAINS = {"recompute": "+15.8%", "split": "+28.6%", "host_order": "+49.2%", "fused_kernels": "+58.7%"}

# Tokens a second for a GPU, as measured and as InferSim predicts them (its README at f2293da).
DECODE_RATES = {"deepseek-v3": (2324, 2675), "qwen3-30b-a3b": (2749, 2632), "qwen3-8b": (2682, 2581)}

# The layers, hidden size and experts of arXiv 2505.04519, Table 2, and the sweep of docs/decode.md round them.
FINALISTS = [(61, 7168, 256), (62, 7168, 256), (66, 7168, 240), (70, 6144, 256), (70, 7168, 240), (70, 7168, 256), (61, 7680, 256), (66, 7680, 256)]
SWEEP = [
    "--vary=model.hidden=5120:9216:256", "--vary=model.layers=48:80", "--vary=model.moe.experts=128:512:32", "--vary=model.moe.ffn=1024:3072:256",
    "--where=params.total>=600e9", "--where=params.total<=800e9",
]


class Pipec:
    """The program, built into a scratch folder that also takes its outputs."""

    def __init__(self, scratch: Path) -> None:
        self.binary, self.out = scratch / "pipec", scratch / "out"
        subprocess.run(["go", "build", "-o", self.binary, "./cmd/pipec"], cwd=ROOT, check=True)

    def run(self, *args: str) -> str:
        done = subprocess.run([self.binary, *args], cwd=ROOT, capture_output=True, text=True, check=False)
        if done.returncode not in (0, 3):  # 3 is a job that does not fit
            raise SystemExit(f"pipec {' '.join(args)}\n{done.stderr}")
        return done.stdout

    def report(self, *args: str) -> dict[str, Any]:
        result: dict[str, Any] = json.loads(self.run(*args, "--json"))
        return result

    def picture(self, name: str, *args: str) -> None:
        self.run(*args, "--emit", "svg", "-o", str(self.out))
        shutil.copy(self.out / "timeline.svg", IMAGES / f"{name}.svg")


def table(header: list[str], rows: list[list[str]]) -> str:
    rule = ["---"] + ["--:"] * (len(header) - 1)
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, rule, *rows])


def memory(report: dict[str, Any]) -> str:
    return f"{report['peak_memory_bytes'] / 2**30:.1f} GiB" + ("" if report["fits"] else ", over")


def comparison(pipec: Pipec, job: str, *settings: str) -> str:
    """Compiles each kind with memory to spare, so that auto gives up no time to fit it."""
    device = pipec.report("compile", job, "--emit", "none")["memory"]
    reports = {}
    for kind, vpp in KINDS.items():
        sets = [*settings, f"passes.schedule={kind}", f"parallel.vpp={vpp}", "passes.split_backward=auto", "cluster.device.memory=4096GiB"]
        reports[kind] = pipec.report("compile", job, "--emit", "none", *(f"--set={s}" for s in sets))
        reports[kind]["fits"] = reports[kind]["peak_memory_bytes"] <= device["capacity_bytes"] - device["reserve_bytes"]
    return table(
        ["Kind", "VPP", "Step", "Bubble", "Transfers hidden", "Peak memory"],
        [
            [f"`{kind}`", str(KINDS[kind]), f"{r['step_time_s']:.2f} s", f"{r['bubble_ratio']:.1%}", f"{r['overlap_ratio']:.0%}", memory(r)]
            for kind, r in sorted(reports.items(), key=lambda item: float(item[1]["step_time_s"]))
        ],
    )


def ablation(pipec: Pipec) -> str:
    return table(
        ["Step", "Step time", "Peak memory", "Gain in all", "The paper's"],
        [
            [s["name"], f"{s['step_time_s']:.2f} s", memory(s), f"{s['gain_ratio']:+.1%}", PAPER_GAINS.get(s["name"], "")]
            for s in pipec.report("ablate", PANGU)["steps"]
        ],
    )


def compiled(pipec: Pipec, job: str, *settings: str) -> dict[str, Any]:
    return pipec.report("compile", job, "--emit", "none", *(f"--set={s}" for s in settings))


def balances(pipec: Pipec) -> str:
    rows = []
    for example, model in (("hybrid", "Nemotron 3 Super"), ("vision", "Qwen3-VL 8B")):
        even, auto = (compiled(pipec, f"examples/{example}.yaml", f"passes.balance={how}")["step_time_s"] for how in ("even", "auto"))
        rows.append([f"`examples/{example}.yaml`, {model}", f"{even:.2f} s", f"{auto:.2f} s", f"{even / auto - 1:+.0%}"])
    return table(["Job", "`even`", "`auto`", "Throughput"], rows)


def packings(pipec: Pipec) -> str:
    rows = []
    for packing in PACKINGS:
        r = compiled(pipec, PACKED, f"training.packing={packing}")
        rows.append([f"`{packing}`", f"{r['step_time_s']:.2f} s", f"{r['bubble_ratio']:.1%}", f"{r['documents']['replica_wait_s']:.2f} s"])
    return table(["Packing", "Step", "Bubble", "Mean wait for the slowest replica"], rows)


def loss_scopes(pipec: Pipec) -> str:
    scopes = ("sequence", "micro_batch", "ep_group", "dp_group")
    steps = [compiled(pipec, PANGU, f"training.routing.loss_scope={scope}")["step_time_s"] for scope in scopes]
    return table(["Scope", *(f"`{scope}`" for scope in scopes)], [["Added to a step", *(f"{step / steps[0] - 1:.2%}" for step in steps)]])


def tors(pipec: Pipec) -> str:
    rows = []
    for failing, mtbf in (("All parts", "50700h"), ("The network alone", "never")):
        for ports in (2, 1):
            r = compiled(pipec, PANGU, "cluster.fabric=hpn", f"cluster.fabric.ports={ports}", f"failures.device_mtbf={mtbf}")["run"]
            rows.append([failing, str(ports), f"{r['interruptions']:.0f}", f"{r['goodput_ratio']:.2%}", f"{r['days']:.2f}"])
    return table(["Failing", "ToRs", "Interruptions", "Useful", "Days"], rows)


def decode_rates(pipec: Pipec) -> str:
    rows, errors = [], []
    for name, (measured, peer) in DECODE_RATES.items():
        rate = pipec.report("decode", f"examples/decode/{name}.yaml")["tokens_per_s_per_device"]
        errors.append((rate / measured - 1, peer / measured - 1))
        rows.append([name, f"{measured:,}", *(f"{e:+.1%}" for e in errors[-1])])
    means = (f"{sum(map(abs, column)) / len(column):.1%}" for column in zip(*errors, strict=True))
    return table(["Job", "Measured", "pipec", "InferSim"], [*rows, ["Mean", "", *means]])


def finalists(pipec: Pipec) -> str:
    """Sweeps the architectures, and counts those that beat each finalist in both training and decoding."""
    pipec.run("search", ARCHITECTURES, *SWEEP, "--emit=csv,svg", "-o", str(pipec.out))
    shutil.copy(pipec.out / "search.svg", IMAGES / "decode-front.svg")
    with (pipec.out / "search.csv").open() as file:
        swept = [row for row in csv.DictReader(file) if not row["fell_out"] and row["decode_fits"] == "true"]
    columns = []
    for layers, hidden, experts in FINALISTS:
        model = (f"model.layers={layers}", f"model.hidden={hidden}", f"model.moe.experts={experts}", f"parallel.ep={2 if experts % 32 else 4}")
        train = compiled(pipec, ARCHITECTURES, *model)
        rate = pipec.report("decode", ARCHITECTURES, *(f"--set={s}" for s in model))["tokens_per_s_per_device"]
        better = [row for row in swept if float(row["tokens_per_s"]) > 1.01 * train["tokens_per_s"] and float(row["decode_tokens_per_s_per_device"]) > 1.01 * rate]
        as_active = sum(int(row["params_active"]) >= train["params"]["active"] for row in better)
        columns.append([f"{train['tokens_per_s'] / 1e6:.2f}M", f"{rate:.0f}", f"{len(better):,}", str(as_active)])
    labels = ("Training", "Decoding", "Beaten by", "As active")
    return table(["Model", *map(str, range(1, len(FINALISTS) + 1))], [[label, *row] for label, row in zip(labels, zip(*columns, strict=True), strict=True)])


def fabrics(pipec: Pipec) -> str:
    rows = []
    for fabric in ("ideal", "hpn", "astral", "dcn-plus", "fat-tree", "{from: fat-tree, oversubscription: 4}"):
        reports = (compiled(pipec, "examples/fabrics.yaml", f"cluster.fabric={fabric}", f"cluster.placement.hosts={hosts}") for hosts in ("packed", "scattered"))
        rows.append([f"`{fabric}`", *(f"{r['step_time_s']:.2f} s" for r in reports)])
    return table(["Fabric", "Packed hosts", "Scattered hosts"], rows)


def plans(pipec: Pipec) -> str:
    """The best plans for Pangu, and the paper's."""
    found = pipec.report("search", PANGU, "--top=3", "--emit=svg", "-o", str(pipec.out))
    if not CHECK:
        shutil.copy(pipec.out / "search.svg", IMAGES / "search.svg")
    rows = [
        [", ".join(str(r["set"][f"parallel.{size}"]) for size in ("tp", "pp", "vpp", "ep")), f"{r['step_time_s'] / found['own']['step_time_s'] - 1:+.0%}", memory(r)]
        for r in found["results"]
    ]
    return table(["tp, pp, vpp, ep", "Step against the paper's 8, 16, 2, 32", "Peak memory"], rows)


def tiny(pipec: Pipec) -> str:
    """The ops of the first stage's MLP, forward and backward."""
    lines = pipec.run("compile", TINY, "--emit", "none", "--dump-after", "recompute").splitlines()
    return "```text\n" + "".join(line[4:] + "\n" for line in lines[10:19]) + "```\n"


def patch(pipec: Pipec) -> str:
    """What the README's export prints."""
    sets = ["--set=cluster.device=h100", "--set=passes.recompute=auto", "--set=passes.overlap=auto"]
    return "```diff\n" + pipec.run("export", LAUNCH, *sets, "--patch", LAUNCH) + "```\n"


def fill(name: str, text: str) -> None:
    """Puts text between the marks of a figure. With --check it only fails if other text is there."""
    marked = re.compile(f"(<!-- figure: {name} -->\n).*?(<!-- end -->)", re.DOTALL)
    pages = [page for page in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")] if marked.search(page.read_text())]
    if len(pages) != 1:
        raise SystemExit(f"{len(pages)} pages have a mark for the figure {name}, and it needs one")
    old = pages[0].read_text()
    new = marked.sub(lambda m: f"{m[1]}\n{text}\n{m[2]}", old)
    if CHECK and new != old:
        raise SystemExit(f"the figure {name} in {pages[0].name} is out of date: run .ci/figures.py\n{text}")
    if new != old:
        pages[0].write_text(new)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        pipec = Pipec(Path(scratch))
        fill("patch", patch(pipec))
        fill("tiny", tiny(pipec))
        fill("ablation", ablation(pipec))
        fill("pangu", comparison(pipec, PANGU))
        fill("deepseek", comparison(pipec, DEEPSEEK, "passes.recompute=[norm, mla_qkv, activation]"))
        fill("fabrics", fabrics(pipec))
        fill("search", plans(pipec))
        fill("balance", balances(pipec))
        fill("packing", packings(pipec))
        fill("loss", loss_scopes(pipec))
        fill("failures", tors(pipec))
        fill("decode", decode_rates(pipec))
        if CHECK:
            return
        fill("finalists", finalists(pipec))  # it draws a picture too
        for packing in PACKINGS:
            pipec.picture(f"packed-{packing}", "compile", PACKED, f"--set=training.packing={packing}", f"--set=name={packing}")
        pipec.picture("tiny", "compile", TINY)
        pipec.picture("pangu", "compile", PANGU)
        pipec.picture("deepseek-v3", "compile", DEEPSEEK)
        for kind, vpp in KINDS.items():
            pipec.picture(f"kind-{kind}", "schedule", kind, "-p", "4", "-m", "8", "-v", str(vpp))
        pipec.run("view", PANGU, "--keys", "b b b + + space", "--size", "150x37", "--svg", str(pipec.out / "view.svg"))
        shutil.copy(pipec.out / "view.svg", IMAGES / "view.svg")


if __name__ == "__main__":
    main()

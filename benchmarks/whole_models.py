"""Ranks and stacked experts, against a plain conversion of the same bytes; then planning alone."""

import os
import shutil
from functools import partial
from pathlib import Path

import numpy as np
from on_disk import FMTCLI, call, check, noise, peak_of
from safetensors.numpy import load_file, save_file
from timing import in_turn, markdown

RULES = Path(__file__).resolve().parent.parent / "examples" / "rules"
SHARD = '[[rule]]\nmatch = "*.up_proj.weight"\nshard = 0\n[[rule]]\nmatch = "*.down_proj.weight"\nshard = 1\n'
RANKS, EXPERTS = 8, 256


def experts(layers, inner, hidden):
    shapes = {"gate": (inner, hidden), "up": (inner, hidden), "down": (hidden, inner)}
    pool = noise((inner * hidden + 3 * EXPERTS,))
    return {
        f"layers.{layer}.experts.{expert}.{name}_proj.weight": pool[3 * expert + kind :][: inner * hidden].reshape(
            shape
        )
        for layer in range(layers)
        for expert in range(EXPERTS)
        for kind, (name, shape) in enumerate(shapes.items())
    }


def convert(*words):
    return FMTCLI, "convert", *words, "-q", "--no-sync"


def clear():
    shutil.rmtree("result", ignore_errors=True)
    os.mkdir("result")
    os.sync()
    np.ones(2**31, np.uint8)  # as in `clear_and_warm`


def compared(plain, jobs, rounds):
    """`jobs` gives each name a command, and a check of its result."""
    peaks = {}
    for name, (command, check_result) in jobs.items():
        clear()
        peaks[name] = peak_of(*command)[1]
        check_result()
    commands = {"plain": plain} | {name: command for name, (command, _) in jobs.items()}
    times = in_turn({name: partial(call, *command) for name, command in commands.items()}, rounds, clear)
    return [[name, f"{times[name]:.2f}", f"{times[name] / times['plain']:.2f}", f"{peaks[name]:.0f}"] for name in jobs]


def ranks(rounds):
    shapes = {"up": (16384, 4096), "down": (4096, 16384)}
    model = {f"{layer}.{name}_proj.weight": noise(shape, layer) for layer in range(4) for name, shape in shapes.items()}
    save_file(model, "dense.safetensors")
    Path("shard.toml").write_text(SHARD)
    cut = partial(convert, "dense.safetensors", "--rules", "shard.toml", "--ranks", RANKS, "-o")
    call(*cut("ranks/{rank}.safetensors"))
    down, whole = "3.down_proj.weight", "result/o.safetensors"
    jobs = {
        f"Cut 1 GiB for {RANKS} ranks": (
            cut("result/{rank}.safetensors"),
            lambda: check(load_file("result/5.safetensors")[down], np.split(model[down], RANKS, 1)[5]),
        ),
        f"Join the {RANKS} ranks": (
            convert("ranks/{rank}.safetensors", "--rules", "shard.toml", "-o", whole),
            lambda: check(load_file(whole)[down], model[down]),
        ),
    }
    rows = compared(convert("dense.safetensors", "-o", whole), jobs, rounds)
    shutil.rmtree("ranks")
    os.remove("dense.safetensors")
    return rows


def stacking(rounds):
    rules, whole = ("--rules", RULES / "stack_experts.toml"), "result/o.safetensors"
    save_file(model := experts(1, 384, 2048), "moe.safetensors")
    last = model[f"layers.0.experts.{EXPERTS - 1}.down_proj.weight"]
    job = (
        convert("moe.safetensors", *rules, "-o", whole),
        lambda: check(load_file(whole)["layers.0.experts.down_proj"][-1], last),
    )
    rows = compared(convert("moe.safetensors", "-o", whole), {f"Stack {EXPERTS} experts, 1.1 GiB": job}, rounds)
    save_file(tiny := experts(131, 2, 2), "moe.safetensors")
    plan = convert("moe.safetensors", "-o", whole, "--dry-run")
    rows += compared(
        plan, {f"Plan the stacking of {len(tiny):,} tensors": ((*plan, *rules), lambda: None)}, min(rounds, 2)
    )
    os.remove("moe.safetensors")
    return rows


def run(rounds):
    rows = ranks(rounds) + stacking(rounds)
    shutil.rmtree("result")
    return markdown(["Job", "Seconds", "Times the same job without rules", "Peak MiB"], rows)

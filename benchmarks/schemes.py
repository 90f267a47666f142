"""Changes of scheme against `cp`, and checkpoints with as many tensors as DeepSeek-V3.2. Needs Linux."""

import importlib.util
import json
import shutil
import sys
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np
from on_disk import FMTCLI, call, peak_of
from quantised import INPUT, RESULT, awq, gptq, prepare, write_model
from safetensors.numpy import save_file
from timing import in_turn, markdown, timed

import fmtcli

CHANGES = {"GPTQ to AWQ": (gptq, "awq"), "AWQ to compressed-tensors": (awq, "compressed-tensors")}
PEER = """
import sys
from compressed_tensors.entrypoints.convert import convert_checkpoint
from compressed_tensors.entrypoints.convert.converters.autoawq import AutoAWQConverter
convert_checkpoint(sys.argv[1], sys.argv[2], AutoAWQConverter())
"""
LAYERS = 128  # 1 GiB of files, as in the other parts
TENSORS, SHARDS = 92_425, 163


def change(name, rounds):
    source, scheme = CHANGES[name]
    weight = write_model(source, INPUT, LAYERS)
    commands = {name: (FMTCLI, "convert", INPUT, "--scheme", scheme, "-q", "--no-sync", "-o", RESULT)}
    if source is awq and importlib.util.find_spec("compressed_tensors"):
        commands[f"{name}: compressed-tensors' `AutoAWQConverter`"] = (sys.executable, "-c", PEER, INPUT, RESULT)
    peaks = {}
    for each, command in commands.items():
        prepare()
        _, peaks[each] = peak_of(*command)
        found = fmtcli.load(RESULT, "layers.1.proj.weight").astype(weight.dtype)
        assert found.tobytes() == weight.tobytes(), "the result is wrong"
    jobs = {each: partial(call, *command) for each, command in commands.items()}
    copy = partial(call, "cp", "-r", "--reflink=never", INPUT, RESULT)
    times = in_turn({"cp": copy, name: jobs.pop(name)}, rounds, prepare) | in_turn(jobs, 1, prepare)
    for folder in (INPUT, RESULT):
        shutil.rmtree(folder)
    for each, peak in peaks.items():
        yield [each, f"{times[each]:.2f}", f"{times[each] / times['cp']:.2f}", f"{peak:.0f}"]


def write_many(count, shards):
    """Tiny FP8 layers. Each scale is in the shard after that of its weight."""
    held = [{} for _ in range(shards)]
    codes, layers = np.ones((8, 8), ml_dtypes.float8_e4m3fn), count // 2
    for number in range(layers):
        name, shard = f"layers.{number // 768}.experts.{number % 768}.weight", number * shards // layers
        held[shard][name] = codes
        held[(shard + 1) % shards][f"{name}_scale_inv"] = np.full((1, 1), number, np.float32)
    held[0] |= {"norm.weight": np.ones(8, np.float16)} if count % 2 else {}
    Path(INPUT).mkdir()
    shard_of = {}
    for number, tensors in enumerate(held):
        save_file(tensors, Path(INPUT, f"{number:03}.safetensors"))
        shard_of |= dict.fromkeys(tensors, f"{number:03}.safetensors")
    Path(INPUT, "model.safetensors.index.json").write_text(json.dumps({"weight_map": shard_of}))
    config = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}
    Path(INPUT, "config.json").write_text(json.dumps(config))
    return name, layers - 1


def many(count, shards):
    name, scale = write_many(count, shards)
    limited = ("sh", "-c", 'ulimit -n 32 && exec "$@"', "sh")
    convert = (*limited, FMTCLI, "convert", INPUT, "--cast", "fp32", "-q", "--no-sync", "-o", RESULT)
    planning, _ = timed(partial(call, *convert, "--dry-run"))
    whole, (_, peak) = timed(partial(peak_of, *convert))
    assert (fmtcli.load(RESULT, name) == scale).all(), "the result is wrong"
    for folder in (INPUT, RESULT):
        shutil.rmtree(folder)
    each = f"{planning / count * 1e6:.0f}"
    return [f"{count:,} in {shards} shards", f"{planning:.1f}", each, f"{whole:.1f}", f"{peak:.0f}"]


def run(rounds):
    changes = [row for name in CHANGES for row in change(name, rounds)]
    sizes = [many(TENSORS // share, SHARDS // share) for share in (4, 1)]
    heading = ["Tiny FP8 tensors, with at most 32 open files", "Seconds to plan", "Microseconds for each"]
    return "\n\n".join(
        (
            markdown(["2 Gi weights of 4 bits", "Seconds", "Times `cp`", "Peak MiB"], changes),
            markdown([*heading, "Seconds in all", "Peak MiB"], sizes),
        )
    )

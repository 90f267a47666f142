"""What one would write in PyTorch: torch_script.py FUNCTION ARGUMENT..."""

import sys
from pathlib import Path

from safetensors.torch import load_file, save_file


def cast(path, output):
    """To float16 FRACTAL_NZ, with no record and no check for overflow."""
    matrix = load_file(path)["w"].half()
    tiles = matrix.reshape(-1, 16, matrix.shape[1] // 16, 16).permute(2, 0, 1, 3)
    save_file({"w": tiles.contiguous()}, output)


def diff(a_path, b_path, rtol):
    """In float32, which is quicker and less exact than fmtcli's float64."""
    a, b = (load_file(path)["w"].reshape(-1).float() for path in (a_path, b_path))
    cosine = a.dot(b) / (a.norm() * b.norm())
    error, size = a.sub_(b).abs_(), b.abs_()
    print((error > float(rtol) * size).count_nonzero(), cosine, error.norm(), error.argmax(), (error / size).max())


def fp8_by_torch(folder, output):
    """For blocks of 128 by 128, with no short ones."""
    stored, weights = load_file(Path(folder, "model.safetensors")), {}
    for name in (name for name in stored if name.endswith(".weight")):
        codes, scales = stored[name], stored[f"{name}_scale_inv"]
        blocks = codes.reshape(len(scales), 128, -1, 128).float().mul_(scales[:, None, :, None])
        weights[name] = blocks.bfloat16().reshape(codes.shape)
    Path(output).mkdir()
    save_file(weights, Path(output, "model.safetensors"))


def fp8_by_compressed_tensors(folder, output):
    from compressed_tensors.entrypoints.convert import FP8BlockDequantizer, convert_checkpoint

    convert_checkpoint(folder, output, FP8BlockDequantizer(targets=["re:.*proj"]))


if __name__ == "__main__":
    {each.__name__: each for each in (cast, diff, fp8_by_torch, fp8_by_compressed_tensors)}[sys.argv[1]](*sys.argv[2:])

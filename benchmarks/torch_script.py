"""What one would write in PyTorch: torch_script.py cast INPUT OUTPUT, or torch_script.py diff A B RTOL"""

import sys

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


if __name__ == "__main__":
    {"cast": cast, "diff": diff}[sys.argv[1]](*sys.argv[2:])

#!/bin/sh
# A CI step that packs a weight, and fails unless the result is right. Every command exits non-zero on a fault.
set -eu
weight="$(dirname "$0")/w.npy"

# The shape that the kernel was compiled for.
test "$(fmtcli shape -q --origin DHWCN --dst FRACTAL_Z_3D:4 3,3,3,8,32)" = 54,1,16,16

packed=$(fmtcli convert "$weight" --from DHWCN --to FRACTAL_Z_3D --groups 4 -o packed.safetensors --verify --force -q)
fmtcli inspect "$packed" --check-padding --json > report.json
fmtcli diff "$weight" "$packed" -q

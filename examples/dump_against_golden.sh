#!/bin/sh
# Is an operator's dumped output what the framework computes? conv2d.dump is synthetic: it did not come from an NPU.
set -eu
dump="$(dirname "$0")/conv2d.dump"

fmtcli inspect "$dump"

# The logical tensors, for a look in NumPy.
fmtcli convert "$dump" --to origin -o logical.npz --force

# A golden output from the dump's own inputs; the weight is used as it is packed.
fmtcli conv "$dump" "$dump" --input-tensor input0 --weight-tensor input1 --to NCHW -o golden.npy --force

fmtcli diff "$dump" golden.npy --tensor output0 --atol 1e-2 --rtol 1e-2

"""Builds the optional C extension. All else is in pyproject.toml."""

import sys
import sysconfig
from glob import glob

from setuptools import Extension, setup

# One build then serves every later Python. The limited API has buffers from 3.11 on, and is not free-threaded.
IS_LIMITED = sys.version_info >= (3, 11) and not sysconfig.get_config_var("Py_GIL_DISABLED")
FLAGS = [
    "-O3",
    "-std=gnu11",
    "-ffp-contract=off",  # a fused multiply-add rounds once where NumPy rounds twice, and could change a verdict
    "-fno-trapping-math",  # lets a choice between two floats become a vector instruction
    "-fopenmp-simd",  # lets marked sums be taken in any order; it needs no OpenMP library
]

setup(
    ext_modules=[
        Extension(
            "fmtcli.engine._native",
            sorted(glob("fmtcli/engine/c/*.c")),
            depends=glob("fmtcli/engine/c/*.h"),
            define_macros=[("Py_LIMITED_API", "0x030B0000")] if IS_LIMITED else [],
            extra_compile_args=FLAGS,
            py_limited_api=IS_LIMITED,
            optional=True,  # with no compiler, the install succeeds and NumPy does the work
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}} if IS_LIMITED else {},
)

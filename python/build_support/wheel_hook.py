"""Has the Makefile build what a wheel holds. CUDA=0 and make's other settings come from the environment."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

TOOLS = ("qg-quantize", "qg-gemm", "qg-attn", "qg-probe")


class MakeHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        build = os.environ.get("QG_BUILD", "build/wheel")
        extension, library = f"{build}/python/_quantgap.abi3.so", f"{build}/lib/libquantgap.so"
        tools = {f"{build}/bin/{name}": name for name in TOOLS}
        jobs = len(os.sched_getaffinity(0))
        subprocess.run(
            ["make", f"-j{jobs}", f"BUILD={build}", extension, *tools],
            cwd=self.root,
            env={**os.environ, "PYTHON": sys.executable},
            check=True,
        )
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        files = {extension: Path(extension).name, library: "quantgap.libs/libquantgap.so"}
        build_data.update(pure_python=False, tag=f"cp311-abi3-{platform}", shared_scripts=tools)
        build_data["force_include"].update(files)

"""The process that compiles a step's graph with AOTInductor. Arguments: FOLDER NICENESS"""

import json
import os
import signal
import sys
import zipfile
from pathlib import Path
from typing import Any

import torch

from rbi.errors import first_line
from rbi.runtime.compilation.builds import LIBRARY, PROBLEM, REQUEST
from rbi.runtime.compilation.rewrites import keep_order_of_writes, rewrites
from rbi.runtime.compilation.tracing import function_of
from rbi.runtime.system.process import exit_with_parent


def build(folder: Path, code: str, inputs: list[Any], is_parallel: bool) -> None:
    """Compile the graph that `code` defines, for tensors of these shapes, strides and types."""
    from torch._inductor import aoti_compile_and_package
    from torch.fx.experimental.proxy_tensor import make_fx

    tensors = tuple(
        torch.empty_strided(shape, strides, dtype=getattr(torch, dtype))
        for shape, strides, dtype in inputs
    )
    torch.set_num_threads(2 if is_parallel else 1)
    keep_order_of_writes()
    options = {
        "fallback_random": True,  # So that it samples what the eager step would.
        "cpp.dynamic_threads": is_parallel,
        "compile_threads": 1,
    }
    with torch.no_grad():
        graph = make_fx(function_of(code), rewrites(), tracing_mode="fake")(None, *tensors)
        program = torch.export.export(graph, (None, *tensors))
        package = aoti_compile_and_package(
            program, package_path=str(folder / "step.pt2"), inductor_configs=options
        )
    with zipfile.ZipFile(package) as archive:
        for name in archive.namelist():
            if name.endswith(".so"):
                (folder / LIBRARY).write_bytes(archive.read(name))
            elif name.endswith(".wrapper.json"):  # The operations that need torch's interpreter.
                for node in json.loads(archive.read(name))["nodes"]:
                    raise NotImplementedError(f"torch has no C form of {node['node']['target']}")


def main() -> None:
    exit_with_parent(signal.SIGKILL, whole_group=True)
    os.nice(int(sys.argv[2]))
    folder = Path(sys.argv[1])
    try:
        build(folder, **json.loads((folder / REQUEST).read_text()))
    except Exception as error:
        (folder / PROBLEM).write_text(f"{type(error).__name__}: {first_line(error)}")
        raise


if __name__ == "__main__":
    main()

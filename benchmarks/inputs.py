"""The models, the data and the machine that the benchmarks run on."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

SMALL = "HuggingFaceTB/SmolLM2-360M-Instruct"
LARGE = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
DATA = Path(os.environ.get("BENCHMARK_DATA") or Path(__file__).resolve().parents[2] / "shared" / "data")


def yesno(name: str, part: str) -> Path:
    return DATA / "yesno" / f"{name}.{part}.jsonl"


def machine() -> str:
    info = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    cpu = found[1] if (found := re.search(r"model name\s*: (.*)", info)) else platform.processor()
    narrow = ", ".join(flag for flag in ("avx512_bf16", "amx_bf16") if flag in info) or "no bfloat16 instructions"
    libraries = f"torch {version('torch')}, transformers {version('transformers')}"
    return f"{cpu} ({narrow}), {os.cpu_count()} cores, {libraries}"

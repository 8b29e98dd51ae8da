"""The models, the data and the machine that the benchmarks run on."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

SMALL = "HuggingFaceTB/SmolLM2-360M-Instruct"
LARGE = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
JUDGE = "HuggingFaceTB/SmolLM3-3B"
DATA = Path(os.environ.get("BENCHMARK_DATA") or Path(__file__).resolve().parents[2] / "shared" / "data")


def yesno(name: str, split: str) -> Path:
    return DATA / "yesno" / f"{name}.{split}.jsonl"


def machine() -> str:
    info = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    cpu = match[1] if (match := re.search(r"model name\s*: (.*)", info)) else platform.processor()
    flags = ", ".join(flag for flag in ("avx512_bf16", "amx_bf16") if flag in info) or "no bfloat16 instructions"
    libraries = f"torch {version('torch')}, transformers {version('transformers')}"
    return f"{cpu} ({flags}), {os.cpu_count()} cores, {libraries}"

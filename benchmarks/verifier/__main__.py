"""The read-out, `auto` and the guard against their targets. Head outputs and long results are kept in --out."""

import argparse
from pathlib import Path

from benchmarks.inputs import machine
from benchmarks.verifier.cost import auto_cost, cost, memory
from benchmarks.verifier.defaults import abstentions, equal_gates, fifty
from benchmarks.verifier.few import examples, few, priors
from benchmarks.verifier.guard import domains, near
from benchmarks.verifier.judge import carry, cascade, cascade_time, judge, wording
from benchmarks.verifier.quality import auto, readout, shuffled
from benchmarks.verifier.run import LABELS, Run
from benchmarks.verifier.work import exits, sites, speed
from nasa.core.host import tune_process

_QUALITY = (
    readout,
    few,
    fifty,
    shuffled,
    auto,
    abstentions,
    domains,
    near,
    equal_gates,
    judge,
    cascade,
    carry,
    wording,
)
_TRIED = (priors, examples, exits)
_PARTS = {part.__name__: part for part in (memory, *_QUALITY, *_TRIED, sites, cost, auto_cost, speed, cascade_time)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=_PARTS, help=", ".join(_PARTS))
    parser.add_argument("--task", action="append", choices=LABELS, help="by default, all four")
    parser.add_argument("--time-limit", type=float, help="for the auto part; by default, that of auto itself")
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    run = Run(arguments.out, arguments.task or list(LABELS), arguments.time_limit)
    print(machine())
    tune_process()
    for part in arguments.parts:
        _PARTS[part](run)
    run.targets.exit()


if __name__ == "__main__":
    main()

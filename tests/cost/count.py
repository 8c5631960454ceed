"""Counts what a plain get and put cost, and compares that with figures.json."""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

FIGURES = Path(__file__).with_name("figures.json")
TOLERANCE = 0.03

# Each workload runs at both sizes. The difference leaves out setup and warm-up.
SHORT_RUN = 1000
LONG_RUN = 4000

Figures = dict[str, dict[str, float]]


@dataclass(frozen=True)
class Workload:
    operation: str
    in_flight: int

    def __str__(self) -> str:
        return f"{self.operation}, {self.in_flight} in flight"


@dataclass(frozen=True)
class Meter:
    """A valgrind tool, and the pattern of the total that it prints."""

    tool: str
    flags: tuple[str, ...]
    total: str


# A busy node takes other paths: a read, for one, asks only R replicas.
WORKLOADS = [Workload(op, in_flight) for op in ("get", "put") for in_flight in (1, 64)]
METERS = {
    "instructions": Meter("cachegrind", ("--cache-sim=no",), r"I +refs: +([\d,]+)"),
    "allocations": Meter("dhat", ("--num-callers=1",), r"Total: .* in ([\d,]+) blocks"),
}


def count_run(meter: Meter, binary: Path, workload: Workload, requests: int) -> int:
    with tempfile.NamedTemporaryFile() as profile:
        command = ["valgrind", f"--tool={meter.tool}", *meter.flags]
        command += [f"--{meter.tool}-out-file={profile.name}", str(binary.resolve())]
        command += [workload.operation, str(workload.in_flight), str(requests)]
        run = subprocess.run(command, capture_output=True, text=True, check=False)
    total = re.search(meter.total, run.stderr)
    if run.returncode != 0 or total is None:
        sys.exit(f"{' '.join(command)} failed:\n{run.stderr}")
    return int(total[1].replace(",", ""))


def count_per_request(meter: Meter, binary: Path, workload: Workload) -> float:
    short = count_run(meter, binary, workload, SHORT_RUN)
    long = count_run(meter, binary, workload, LONG_RUN)
    return round((long - short) / (LONG_RUN - SHORT_RUN), 1)


def measure(binary: Path) -> Figures:
    return {
        str(workload): {
            unit: count_per_request(meter, binary, workload)
            for unit, meter in METERS.items()
        }
        for workload in WORKLOADS
    }


def compare(measured: Figures, recorded: Figures) -> bool:
    """Prints both, and tells whether every count is within the tolerance."""
    passes = True
    print(f"{'Per request':<32}{'Recorded':>11}{'Measured':>11}{'Change':>9}")
    for workload, counts in measured.items():
        for unit, count in counts.items():
            before = recorded[workload][unit]
            change = count / before - 1
            row = f"{workload:<19}{unit:<13}{before:>11,.1f}{count:>11,.1f}"
            verdict = "  too high" if change > TOLERANCE else ""
            print(f"{row}{change:>+9.2%}{verdict}")
            passes = passes and change <= TOLERANCE
    return passes


def toolchain() -> str:
    """The compiler's version and target, such as `1.95.0 x86_64-unknown-linux-gnu`."""
    lines = subprocess.check_output(["rustc", "-vV"], text=True).splitlines()
    facts = dict(line.split(": ", 1) for line in lines[1:])
    return f"{facts['release']} {facts['host']}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="the built example `cost`")
    parser.add_argument("--record", action="store_true", help="rewrite the figures")
    arguments = parser.parse_args()
    if shutil.which("valgrind") is None:
        sys.exit("valgrind is not installed")

    measured = measure(arguments.binary)
    if arguments.record:
        document = {"rustc": toolchain(), "per_request": measured}
        FIGURES.write_text(json.dumps(document, indent=2) + "\n")

    recorded = json.loads(FIGURES.read_text())
    if recorded["rustc"] != toolchain():
        print(f"The figures are for rustc {recorded['rustc']}, not {toolchain()}.")
    if not compare(measured, recorded["per_request"]):
        sys.exit(
            f"A count is more than {TOLERANCE:.0%} above its figure. "
            "If that is meant, `make cost RECORD=1` rewrites the figures."
        )


if __name__ == "__main__":
    main()

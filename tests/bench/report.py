"""Tables and charts, and their places in docs/performance.md."""

import os
import sys
import textwrap
from dataclasses import dataclass, field
from html import escape
from pathlib import Path

from .processes import BenchError, run

ROOT = Path(__file__).resolve().parents[2]
PAGE = ROOT / "docs/performance.md"


@dataclass
class Table:
    header: list[str]
    caption: str
    rows: list[tuple[str, ...]] = field(default_factory=list)
    chart: str | None = None

    def add(self, *cells: str) -> None:
        self.rows.append(cells)
        print("  ".join(cells), file=sys.stderr)


def markdown(table: Table) -> str:
    """The first two columns name a row, and the others are figures."""
    rule = ["---"] * 2 + ["--:"] * (len(table.header) - 2)
    return "\n".join(f"| {' | '.join(row)} |" for row in (table.header, rule, *table.rows))


def milliseconds(seconds: float) -> str:
    return f"{1000 * seconds:,.{2 if seconds < 0.01 else 0}f} ms"


def publish(name: str, table: Table, directory: Path) -> None:
    """Replaces what stands between the page's two comments with this name."""
    opening, closing = f"<!-- {name} -->", f"<!-- /{name} -->"
    before, _, rest = PAGE.read_text(encoding="utf-8").partition(opening)
    _, found, after = rest.partition(closing)
    if not found:
        raise BenchError(f"{PAGE} has no {opening} followed by {closing}")
    parts = [markdown(table), textwrap.fill(f"{table.caption} {hardware(directory)}", 116)]
    if table.chart:
        PAGE.with_name(f"{name}.svg").write_text(table.chart, encoding="utf-8")
        parts.insert(0, f"![The table below as a bar chart]({name}.svg)")
    PAGE.write_text("\n\n".join([before + opening, *parts, closing + after]), encoding="utf-8")


def hardware(directory: Path) -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next((line.partition(": ")[2] for line in lines if "model name" in line), os.uname().machine)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    filesystem = run("df", "--output=fstype", directory).split()[-1]
    return f"Measured on {len(os.sched_getaffinity(0))} cores of {model}, with {memory:.0f} GiB and {filesystem}."


def bar_chart(panels: dict[str, dict[str, float]]) -> str:
    """An SVG with one panel under the other, each on its own scale from zero."""
    left, longest_bar, step = 130, 440, 26
    shapes, y = [], 0
    for title, bars in panels.items():
        y += step + 6
        shapes.append(f'<text x="12" y="{y}" font-weight="bold">{escape(title)}</text>')
        for label, value in bars.items():
            y += step
            width = round(longest_bar * value / max(bars.values()))
            colour = "#0969da" if label.startswith("ringkv") else "#afb8c1"
            shapes += [
                f'<text x="{left - 8}" y="{y}" text-anchor="end">{escape(label)}</text>',
                f'<rect x="{left}" y="{y - 14}" width="{width}" height="18" fill="{colour}"/>',
                f'<text x="{left + width + 6}" y="{y}">{value:,.0f}</text>',
            ]
        y += 8
    size = f'width="{left + longest_bar + 80}" height="{y + 12}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="14">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"])

"""Draw a benchmark's rates as bars: python -m benchmarks.criteo_dnn | python -m benchmarks.chart > chart.svg"""

import json
import statistics
import sys
from html import escape

_LEFT, _WIDTH, _ROW = 150, 420, 26


def chart(report: dict) -> str:
    rates = {}
    for name, runs in report["runs"].items():
        for figure, suffix in ("samples_per_s", ""), ("from_tensors", ", from tensors"):
            if figure in runs[0]:
                rates[name + suffix] = statistics.median(run[figure] for run in runs)
    parts = [f'<text x="8" y="18" font-weight="bold">Samples a second: {escape(report["setting"])}</text>']
    for row, (name, rate) in enumerate(sorted(rates.items(), key=lambda pair: -pair[1])):
        top, length = 32 + _ROW * row, _WIDTH * rate / max(rates.values())
        colour = "#2563eb" if name.startswith("rayps") else "#9ca3af"
        parts += [
            f'<text x="{_LEFT - 8}" y="{top + 14}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{_LEFT}" y="{top}" width="{length:.0f}" height="19" fill="{colour}"/>',
            f'<text x="{_LEFT + length + 6:.0f}" y="{top + 14}">{round(rate, -3):,.0f}</text>',
        ]
    size = f'width="{_LEFT + _WIDTH + 80}" height="{40 + _ROW * len(rates)}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>"])


if __name__ == "__main__":
    print(chart(json.loads(sys.stdin.read().splitlines()[-1])))

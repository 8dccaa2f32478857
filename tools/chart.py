#!/usr/bin/env python3
"""Draws docs/performance.svg: chart.py TIMES.json [MORE.json ...] > docs/performance.svg

Each file is a list of cases with an `id` and a `ratio`, the fastest peer's time over opsmith's. A case in a later file
replaces one of the same id.
"""
import collections
import json
import math
import statistics
import sys

WIDTH, LEFT, RIGHT, TOP, ROW = 760, 110, 70, 56, 34
LOWEST, HIGHEST = 0.5, 64


def across(ratio):
    share = math.log(min(max(ratio, LOWEST), HIGHEST) / LOWEST) / math.log(HIGHEST / LOWEST)
    return round(LEFT + share * (WIDTH - LEFT - RIGHT), 1)


def main(paths):
    ratios = {case["id"]: case["ratio"] for path in paths for case in json.load(open(path)) if case["ratio"]}
    groups = collections.defaultdict(list)
    for name, ratio in ratios.items():
        groups[name.split("/")[0]].append(ratio)
    groups.pop("small", None)  # There the peers' times are mostly Python's.
    bottom = TOP + ROW * len(groups)
    print(f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 30}" font-family="sans-serif" font-size="13">')
    print('<rect width="100%" height="100%" fill="#fff"/>')
    print('<text x="12" y="22" font-weight="bold">Speed over the fastest of PyTorch, PaddlePaddle, NumPy and JAX</text>')
    print('<text x="12" y="40" fill="#555">A dot is one case, and a bar the geometric mean of its group.</text>')
    for tick in (0.5, 1, 2, 4, 8, 16, 32, 64):
        print(f'<path d="M{across(tick)} {TOP}V{bottom}" stroke="{"#555" if tick == 1 else "#ddd"}"/>')
        print(f'<text x="{across(tick)}" y="{bottom + 18}" text-anchor="middle" fill="#555">{tick}x</text>')
    for n, (group, values) in enumerate(groups.items()):
        middle, mean = TOP + ROW * n + ROW // 2, statistics.geometric_mean(values)
        print(f'<text x="12" y="{middle + 4}">{group}</text>')
        print(f'<path d="M{across(1)} {middle}H{across(mean)}" stroke="#a9c8ec" stroke-width="20"/>')
        print("".join(f'<circle cx="{across(value)}" cy="{middle}" r="3.5" fill="#17497f" opacity=".6"/>' for value in values))
        print(f'<text x="{WIDTH - 12}" y="{middle + 4}" text-anchor="end" font-weight="bold">{mean:.1f}x</text>')
    print("</svg>")


if __name__ == "__main__":
    main(sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)

#!/usr/bin/env python3
"""Draws the plots of docs/performance.md from sweep.csv, and lists any cliffs in it."""

import csv
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib.pyplot as plt

FOLDER = Path(__file__).parent
MODES = {"sliced": "sliced", "mps": "MPS"}
PEERS = {"ob1": "tab:orange", "ucx": "tab:green", "ucc": "tab:red"}
PLOTTED = [("pingpong", 2), ("allreduce", 4), ("bcast", 4), ("alltoall", 4)]
TICKS = {4: "4 B", 1 << 10: "1 KiB", 1 << 15: "32 KiB", 1 << 20: "1 MiB", 1 << 25: "32 MiB", 1 << 30: "1 GiB"}
CLIFF = 1.2


class Series(NamedTuple):
    mode: str
    work: str
    ranks: int
    stack: str
    offset: int = 0


Times = dict[Series, dict[int, float]]


def read() -> Times:
    """Microseconds by size. The floor is a stack of its own."""
    times: Times = defaultdict(dict)
    with open(FOLDER / "sweep.csv", newline="") as file:
        for row in csv.DictReader(file):
            if row["result"] != "right":
                raise SystemExit(f"wrong data in {row}")
            series = Series(row["mode"], row["work"], int(row["ranks"]), row["stack"], int(row["offset"]))
            times[series][int(row["bytes"])] = float(row["microseconds"])
            if row["floor"]:
                times[series._replace(stack="floor")][int(row["bytes"])] = float(row["floor"])
    return dict(times)


def draw(axes: Any, points: dict[int, float], bandwidth: bool, **style: Any) -> None:
    if points:
        axes.plot(list(points), [size / time / 1000 if bandwidth else time for size, time in points.items()], **style)


def save(figure: Any, name: str, unit: str) -> None:
    legend: dict[str, Any] = {}
    for axes in figure.axes:
        axes.set_xscale("log", base=2)
        axes.set_yscale("log")
        axes.set_xticks(list(TICKS), list(TICKS.values()))
        axes.grid(alpha=0.3)
        handles, labels = axes.get_legend_handles_labels()
        legend.update(zip(labels, handles))
    figure.supylabel(unit)
    figure.legend(legend.values(), legend, loc="outside upper center", ncols=len(legend), frameon=False)
    figure.savefig(FOLDER / name, dpi=90, metadata={"Software": None})


def plot_peers(times: Times, name: str, bandwidth: bool) -> None:
    figure, grid = plt.subplots(len(PLOTTED), 2, figsize=(10, 11), sharey="row", layout="constrained")
    for row, (work, ranks) in zip(grid, PLOTTED):
        for axes, (mode, title) in zip(row, MODES.items()):
            own = Series(mode, work, ranks, "culvert")
            axes.set_title(f"{work}, {ranks} ranks, {title}")
            draw(axes, times[own], bandwidth, label="Culvert", color="tab:blue", linewidth=2.5)
            draw(axes, times[own._replace(offset=104)], bandwidth, label="Culvert, unaligned", color="tab:cyan")
            for peer, color in PEERS.items():
                draw(axes, times.get(own._replace(stack=peer), {}), bandwidth, label=peer, color=color, marker=".")
            draw(axes, times[own._replace(stack="floor")], bandwidth, label="floor", color="black", linestyle=":")
    save(figure, name, "GB/s: the size over the time" if bandwidth else "microseconds")


def best_peer(times: Times, series: Series) -> dict[int, float]:
    """At the same offset, or for a size that no peer ran there, on aligned buffers."""
    best: dict[int, float] = {}
    for offset in (0, series.offset):
        runs = [times.get(series._replace(stack=peer, offset=offset), {}) for peer in PEERS]
        best.update({size: min(run[size] for run in runs if size in run) for size in set().union(*runs)})
    return dict(sorted(best.items()))


def plot_ranks(times: Times, name: str) -> None:
    works = [work for work, _ in PLOTTED[1:]]
    figure, grid = plt.subplots(len(works), 2, figsize=(10, 8.5), sharey="row", layout="constrained")
    for row, work in zip(grid, works):
        for axes, (mode, title) in zip(row, MODES.items()):
            axes.set_title(f"{work}, {title} (dashed: the best peer)")
            for index, ranks in enumerate((2, 4, 8, 16)):
                own = Series(mode, work, ranks, "culvert")
                draw(axes, times[own], False, label=f"{ranks} ranks", color=f"C{index}")
                draw(axes, best_peer(times, own), False, color=f"C{index}", linestyle="--", linewidth=1)
    save(figure, name, "microseconds")


def list_cliffs(times: Times) -> None:
    steps = compared = 0
    for series, points in times.items():
        if series.stack != "culvert":
            continue
        peers = best_peer(times, series)
        name = f"{series.mode} {series.work}, {series.ranks} ranks, offset {series.offset}"
        for size, time in points.items():
            steps += 2 * size in points
            compared += size in peers
            if time > CLIFF * points.get(2 * size, time):
                print(f"{name}: {size} B takes {time:.1f}, and twice that size {points[2 * size]:.1f}")
            if time > peers.get(size, time):
                print(f"{name}: {size} B takes {time:.1f}, and a peer {peers[size]:.1f}")
    print(f"{steps} sizes were compared with the next, and {compared} with a peer")


def main() -> None:
    times = read()
    plot_peers(times, "latency.png", bandwidth=False)
    plot_peers(times, "bandwidth.png", bandwidth=True)
    plot_ranks(times, "ranks.png")
    list_cliffs(times)


if __name__ == "__main__":
    main()

"""Draws results as small SVG files."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

# For each panel's title, for each system, its figures.
Bars = dict[str, dict[str, dict[str, float]]]
Lines = dict[str, dict[str, dict[int, float]]]

# Text stays text, which keeps the file small, and the same figures give the same bytes.
matplotlib.rcParams.update(
    {
        "svg.fonttype": "none",
        "svg.hashsalt": "lastspoke",
        "font.size": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
    }
)


def draw_bars(path: Path, panels: Bars, unit: str) -> None:
    """Percentages, in a group of bars for each label."""
    figure, colours = _figure(len(panels)), _colours(panels)
    for axes, (title, systems) in zip(figure.axes, panels.items(), strict=True):
        width = 0.85 / len(systems)
        for number, (system, values) in enumerate(systems.items()):
            places = [at + (number + 0.5) * width - 0.425 for at in range(len(values))]
            bars = axes.bar(places, values.values(), width, label=system, color=colours[system])
            axes.bar_label(bars, fmt="%.0f", fontsize=7)
            axes.set_xticks(range(len(values)), list(values))
        axes.set(title=title, ylim=(0, 100))
    _save(figure, path, unit)


def draw_lines(path: Path, panels: Lines, across: str, unit: str) -> None:
    """On logarithmic axes."""
    figure, colours = _figure(len(panels)), _colours(panels)
    for axes, (title, systems) in zip(figure.axes, panels.items(), strict=True):
        for system, values in systems.items():
            axes.loglog(list(values), list(values.values()), ".-", label=system, c=colours[system])
        sizes = sorted({size for values in systems.values() for size in values})
        axes.minorticks_off()
        axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
        axes.set_yticks(ticks := [m * 10.0**e for e in range(-2, 6) for m in (1, 3)])
        axes.set_yticklabels([f"{tick:g}" for tick in ticks])
        shown = [value for values in systems.values() for value in values.values()]
        axes.set(title=title, xlabel=across, ylim=(min(shown) / 2, max(shown) * 2))
    _save(figure, path, unit)


def _figure(panels: int) -> Figure:
    figure = Figure(figsize=(8, 3.4), layout="constrained")
    figure.subplots(1, panels)
    return figure


def _colours(panels: Bars | Lines) -> dict[str, str]:
    systems = dict.fromkeys(system for panel in panels.values() for system in panel)
    return {system: f"C{number}" for number, system in enumerate(systems)}


def _save(figure: Figure, path: Path, unit: str) -> None:
    figure.axes[0].set_ylabel(unit)
    keys = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        keys.update(zip(labels, handles, strict=True))
    figure.legend(keys.values(), keys.keys(), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, metadata={"Date": None})

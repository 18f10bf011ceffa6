"""How figures are printed."""

import statistics
from collections.abc import Sequence

median = statistics.median


def row(name: str, figure: str, remark: str = "") -> None:
    print(f"{name:<44}{figure:<30}{remark}".rstrip(), flush=True)


def spread(times_s: Sequence[float]) -> str:
    """With under a hundred samples, the worst stands in for the p99."""
    tail = sorted(times_s)[len(times_s) * 99 // 100]
    return f"{median(times_s) * 1000:.2f} ms, {'p99' if len(times_s) >= 100 else 'worst'} {tail * 1000:.2f}"


def against(value: float, limit: float, unit: str, *, at_least: bool = False) -> str:
    verdict = "met" if (value >= limit if at_least else value <= limit) else "MISSED"
    return f"{value:.2f} {unit}; at {'least' if at_least else 'most'} {limit:.3g}: {verdict}"


def plot(latencies_s: dict[str, list[float]], path: str) -> None:
    import matplotlib

    matplotlib.use("svg")
    from matplotlib import pyplot, ticker

    matplotlib.rcParams["svg.fonttype"] = "none"
    figure, axes = pyplot.subplots(figsize=(7, 3.2), layout="constrained")
    for name, times_s in latencies_s.items():
        axes.ecdf([each * 1000 for each in sorted(times_s)[2::5]], label=name)
    axes.set(
        xscale="log", xlabel="From an update being available to its handler (ms)", ylabel="Share of updates"
    )
    axes.xaxis.set(
        major_locator=ticker.LogLocator(subs=(1, 2, 5)),
        major_formatter="{x:g}",
        minor_formatter=ticker.NullFormatter(),
    )
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, metadata={"Date": None})

"""The one table that every part of the benchmark adds its rows to."""

HEADER = "| Work | jlogreg | First call | Baseline | Times as fast |\n|---|---|---|---|---|"


def duration(seconds: float) -> str:
    return f"{seconds * 1e3:,.0f} ms" if seconds >= 0.00995 else f"{seconds * 1e3:.2g} ms"


def heading(text: str) -> None:
    print(f"| **{text}** | | | | |", flush=True)


def show(name: str, seconds: float, first: float | None, baseline: float, whose: str) -> None:
    ratio = baseline / seconds
    cells = [name, duration(seconds), "" if first is None else f"{first:.1f} s", f"{duration(baseline)} ({whose})"]
    print(f"| {' | '.join(cells)} | {ratio:.{2 if ratio < 0.995 else 1 if ratio < 20 else 0}f} |", flush=True)

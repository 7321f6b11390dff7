"""Plain-text tables, scores and sizes."""

from collections.abc import Sequence


def aligned(rows: Sequence[Sequence[str]], left: int) -> str:
    """Format rows as a table with `left` left-aligned columns, and the rest right-aligned.

    No cell is ever cut.
    """
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    line = "  ".join(f"{{:{'<' if i < left else '>'}{width}}}" for i, width in enumerate(widths))
    return "\n".join(line.format(*row).rstrip() for row in rows)


def as_score(value: float, sign: str = "") -> str:
    """Format a score with at least one decimal and three digits. `sign` may be "+"."""
    return f"{value:{sign},.1f}" if abs(value) >= 10 or value == 0 else f"{value:{sign}#.3g}"


def in_bytes(size: float) -> str:
    """Format a number of bytes in kB, MB or GB."""
    unit, name = (1e9, "GB") if size >= 1e9 else (1e6, "MB") if size >= 1e5 else (1e3, "kB")
    return f"{size / unit:,.1f} {name}"

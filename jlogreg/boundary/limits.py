"""Work that cannot fit is refused before any memory is taken."""

import math

MOST_CLASSES = 20_000
MOST_PROXIMAL_WEIGHTS = 2_000
MOST_BYTES = 4 * 2**30
CHUNK_ENTRIES = 2**22  # Of a working array, where NumPy goes through rows or clusters a part at a time.


def check_size(what: str, shape: tuple[int, ...], cure: str) -> None:
    size = 8 * math.prod(shape)
    if size > MOST_BYTES:
        dimensions = " x ".join(f"{length:,}" for length in shape)
        raise ValueError(
            f"{what} would take {size / 2**30:,.1f} GiB ({dimensions} numbers), over the limit of "
            f"{MOST_BYTES // 2**30} GiB. {cure}"
        )


def check_classes(count: int, rows: int, named: bool) -> None:
    if count > MOST_CLASSES or (count > max(1000, rows / 2) and not named):
        cure = f"The limit is {MOST_CLASSES:,} classes." if count > MOST_CLASSES else "If not, list them in classes=."
        raise ValueError(f"y has {count:,} classes in {rows:,} rows. Is it an id column or a continuous target? {cure}")
    if count > 2:
        check_size(f"The scores of y's {count:,} classes", (rows, count), "Use fewer rows or merge rare classes.")

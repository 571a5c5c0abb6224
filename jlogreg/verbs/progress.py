"""Long work in pieces. Python can only see Ctrl-C, or draw a bar, between two compiled calls."""

from collections.abc import Iterator

_QUIET_SECONDS = 2.0


def chunks(total: int, size: int, description: str, show: bool = True) -> Iterator[range]:
    """Consecutive ranges that cover `total`. The caller must wait for each piece's result before the next.

    The bar's clock starts after the first piece, whose time is mostly compilation.
    """
    first = range(min(size, total))
    yield first
    if size >= total:
        return
    from tqdm import tqdm  # The text bar needs no widgets in Jupyter.

    with tqdm(total=total, initial=size, desc=description, delay=_QUIET_SECONDS, leave=False, disable=not show) as bar:
        for start in range(size, total, size):
            piece = range(start, min(start + size, total))
            yield piece
            bar.update(len(piece))

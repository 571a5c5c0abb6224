"""The few sizes that a plain call rounds its arrays up to, so that similar ones share a compiled program."""

_COARSE_LENGTHS = (128, 768, 1024, 1536, 2048, 3072, 4096)
_COARSE_WIDTH_STEP = 16
_CHEAP_GRAM = 2**23  # Multiplications in a Gram matrix, up to which coarse padding costs a fit under a millisecond.


def padded_length(rows: int, coarse: bool = False) -> int:
    """Within an eighth, unless it may be `coarse`."""
    if coarse and rows <= _COARSE_LENGTHS[-1]:
        return next(length for length in _COARSE_LENGTHS if length >= rows)
    return _round_up(rows, max(64, 2 ** (rows.bit_length() - (4 if rows < 2**13 else 5))))


def padded_shape(rows: int, width: int, scores: int) -> tuple[int, int]:
    """For a dense design whose rows have so many scores. The `width` counts the intercept."""
    coarse = padded_length(rows, coarse=True), _round_up(width, _COARSE_WIDTH_STEP)
    if rows <= _COARSE_LENGTHS[-1] and coarse[0] * (scores * coarse[1]) ** 2 <= _CHEAP_GRAM:
        return coarse
    return padded_length(rows), _round_up(width, 2 ** max(width.bit_length() - (4 if width < 2**8 else 5), 0))


def _round_up(size: int, step: int) -> int:
    return size + -size % step

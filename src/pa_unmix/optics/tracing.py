"""Tracing the skin: the first continuous edge that is much brighter than all that lies above it.

It runs on every frame, so it is compiled whole. Columns are pooled into strips.
"""

import numpy as np

from pa_unmix.jit import contiguous, kernel, strided_kernel

CONTRAST = 2.0  # how much brighter the skin is than what lies above it, at least
CLEAR_CONTRAST = 3.0  # a stronger edge counts no more, so that skin wins over a vessel under it
FLOOR = 0.002  # of the brightest value: anything fainter is as good as black
STRETCH = 0.35  # the share of the width that skin must cross without a break,
COVERAGE = 0.65  # unless it shows in this share of all columns
STRIPS = 64


@strided_kernel
def trace(
    block: np.ndarray, out_rows: np.ndarray, out_traced: np.ndarray, out_enclosed: np.ndarray
) -> None:
    """Write the skin's row in each column of each frame of a block, if skin shows.

    Also whether it does, and whether the frame may instead hold a body with a bath all round.
    """
    for frame in range(block.shape[1]):
        strips, centres, noise, steady = _pool(block[:, frame])
        found, seen_share = _follow(strips, centres, noise, steady, contiguous(out_rows[frame]))
        out_traced[frame] = found
        # An edge right across the frame is skin under a probe, or an artefact in a dark bath.
        out_enclosed[frame] = _has_dark_border(strips, 0.8 if seen_share < 0.95 else 0.3)


@kernel
def _pool(frame: np.ndarray) -> tuple[np.ndarray, np.ndarray, float, bool]:
    """The strips of the positive band sum and their middles, and two facts about the top row.

    These are its noise, and whether it holds a steady signal, as tissue does and water does not.
    """
    bands, height, width = frame.shape
    step = max(1, (width + STRIPS // 2) // STRIPS)
    strips = np.zeros((height, width // step), np.float32)
    total, zero, noise = np.empty(width, np.float32), np.float32(0), 0.0
    for y in range(height):
        total[:] = 0
        for band in range(bands):
            row = contiguous(frame[band, y])
            for x in range(width):
                total[x] += np.float32(row[x])
        for x in range(width):
            total[x] = total[x] if zero < total[x] < np.float32(np.inf) else zero
        if y == 0:
            for x in range(1, width):
                noise += abs(total[x] - total[x - 1]) / width
        pooled = strips[y]
        for offset in range(step):
            for strip in range(len(pooled)):
                pooled[strip] += total[np.uint64(strip * step + offset)]
    votes = 0
    for band in range(bands):
        mean = square = 0.0
        for x in range(width):
            mean += frame[band, 0, x] / width
            square += float(frame[band, 0, x]) ** 2 / width
        votes += mean > 0 and mean**2 > 2.5**2 * (square - mean**2)
    centres = np.arange(strips.shape[1]) * step + (step - 1) / 2
    return strips, centres, noise * step, 2 * votes > bands


@kernel
def _follow(
    strips: np.ndarray, centres: np.ndarray, noise: float, steady: bool, out: np.ndarray
) -> tuple[bool, float]:
    height, width = strips.shape
    window = max(2, height // 64)
    stride = max(1, window // 2)
    contrast = _contrast(strips, window, stride, noise)
    path = _best_path(contrast, np.float32(0.15 * stride / window))
    along = np.empty(width)
    for x in range(width):
        along[x] = contrast[path[x], x]
        path[x] *= stride
    rows, seen = _half_heights(strips, along, path, window)

    count = run = stretch = 0
    for x in range(width):
        run = run + 1 if seen[x] else 0
        stretch = max(stretch, run)
        if seen[x]:
            rows[count], centres[count] = rows[x], centres[x]
            count += 1
    # A shorter edge under a lit top row is a vessel or a tumour.
    found = count >= COVERAGE * width or (stretch >= STRETCH * width and not steady)
    if found:
        _interpolate(_without_slips(rows[:count], window), centres[:count], out)
    return found, count / width


@kernel
def _has_dark_border(strips: np.ndarray, share: float) -> bool:
    height, width = strips.shape
    top = bottom = left = right = everywhere = 0.0
    for x in range(width):
        top, bottom = top + strips[0, x] / width, bottom + strips[-1, x] / width
    for y in range(height):
        left, right = left + strips[y, 0] / height, right + strips[y, -1] / height
        for x in range(width):
            everywhere += strips[y, x]
    return max(top, bottom, left, right) < share * everywhere / strips.size


@kernel
def _contrast(strips: np.ndarray, window: int, stride: int, noise: float) -> np.ndarray:
    """For every ``stride``-th row: the mean of the window under it, over what lies above it."""
    height, width = strips.shape
    sums, brightest = np.zeros((height + 1, width)), np.zeros(width)
    for y in range(height):
        row, before, after = strips[y], sums[y], sums[y + 1]
        for x in range(width):
            after[x] = before[x] + row[x]
            brightest[x] = max(brightest[x], row[x])
    floor = max(noise, 1e-30)
    for x in range(width):
        floor, brightest[x] = max(floor, FLOOR * brightest[x]), 0
    contrast = np.zeros(((height + stride - 1) // stride, width), np.float32)
    above, below, first = np.empty(width), np.empty(width), np.empty(width)
    first[:] = height
    for y in range(stride, height, stride):
        stop = max(1, y - window)  # the gap lets a blurred edge rise
        start, end = max(0, stop - window), min(height, y + window)
        for x in range(width):
            brightest[x] = max(brightest[x], (sums[stop, x] - sums[start, x]) / (stop - start))
            above[x] = max(0.7 * brightest[x], sums[stop, x] / stop, floor)
            below[x] = (sums[end, x] - sums[y, x]) / (end - y)
        result = contrast[y // stride]
        for x in range(width):
            ratio = below[x] / above[x]
            # Under a clear edge, another is only second choice, however straight it is.
            result[x] = min(ratio, CONTRAST) if y > first[x] + 4 * window else ratio
            first[x] = min(first[x], y) if ratio > CLEAR_CONTRAST else first[x]
    return contrast


@kernel
def _best_path(contrast: np.ndarray, bend: float) -> np.ndarray:
    """The row in each strip that gathers most contrast, at a cost of ``bend`` per row moved."""
    height, width = contrast.shape
    score = np.zeros(height, np.float32)
    origin = np.empty((width, height), np.int32)
    for x in range(width):
        came = origin[x]
        came[0] = 0
        for y in range(1, height):
            better = score[y - 1] - bend > score[y]
            score[y] = score[y - 1] - bend if better else score[y]
            came[y] = came[y - 1] if better else y
        for y in range(height - 2, -1, -1):
            better = score[y + 1] - bend > score[y]
            score[y] = score[y + 1] - bend if better else score[y]
            came[y] = came[y + 1] if better else came[y]
        for y in range(height):
            score[y] += min(max(contrast[y, x], 1), CLEAR_CONTRAST) - 0.1 * y / height
    path = np.empty(width, np.int64)
    row = np.argmax(score)
    for x in range(width - 1, -1, -1):
        path[x] = row
        row = origin[x, row]
    return path


@kernel
def _half_heights(
    strips: np.ndarray, contrast: np.ndarray, path: np.ndarray, window: int
) -> tuple[np.ndarray, np.ndarray]:
    """Move the path to where each strip's edge is half way up. Also whether the edge shows."""
    height, width = strips.shape
    rows, seen = np.zeros(width), np.zeros(width, np.bool_)
    for x in range(width):
        if contrast[x] < CONTRAST:
            continue
        start = max(0, path[x] - 2 * window)
        top = start
        for y in range(start, height):
            if y > max(top + 1, path[x] + 2 * window):
                break
            if strips[y, x] > 1.05 * strips[top, x]:
                top = y
        half = (strips[top, x] + strips[start, x]) / 2
        y = start + 1
        while y < top and strips[y, x] < half:
            y += 1
        if top > start:
            rise = strips[y, x] - strips[y - 1, x]
            rows[x] = y + 0.5 - (strips[y, x] - half) / rise
            seen[x] = True
    return rows, seen


@kernel
def _without_slips(rows: np.ndarray, tolerance: int) -> np.ndarray:
    """Replace rows that are far from their neighbours' median: there the trace took a vessel."""
    result, near = np.empty(len(rows)), np.empty(11)
    for x in range(len(rows)):
        for filled in range(len(near)):
            value, place = rows[min(max(x + filled - 5, 0), len(rows) - 1)], filled
            while place and near[place - 1] > value:
                near[place] = near[place - 1]
                place -= 1
            near[place] = value
        result[x] = rows[x] if abs(rows[x] - near[5]) <= tolerance else near[5]
    return result


@kernel
def _interpolate(rows: np.ndarray, centres: np.ndarray, out: np.ndarray) -> None:
    """As `numpy.interp`, whose compiled form takes seconds to build."""
    right = 0
    for x in range(len(out)):
        while right < len(rows) - 1 and centres[right] < x:
            right += 1
        left = max(right - 1, 0)
        share = min((x - centres[left]) / (centres[right] - centres[left]), 1) if right else 0
        out[x] = rows[left] + share * (rows[right] - rows[left])

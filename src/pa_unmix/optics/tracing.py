"""Tracing the skin: the first continuous edge that is much brighter than all that lies above it.

It runs on every frame, so it is compiled whole. Columns are pooled into strips.
"""

import numpy as np

from pa_unmix.jit import contiguous, inlined, kernel, strided_kernel

CONTRAST = 2.0  # how much brighter the skin is than what lies above it, at least
CLEAR_CONTRAST = 3.0  # a stronger edge counts no more, so that skin wins over a vessel under it
FLOOR = 0.002  # of the brightest value: anything fainter is as good as black
STRETCH = 0.35  # the share of the width that skin must cross without a break,
COVERAGE = 0.65  # unless it shows in this share of all columns, with gaps but no cliff
CLIFF = 0.06  # of the height, from one strip to the next
STRIPS = 64


@strided_kernel
def trace(
    block: np.ndarray, out_rows: np.ndarray, out_traced: np.ndarray, out_enclosed: np.ndarray
) -> None:
    """Write the skin's row in each column of each frame of a block, if skin shows.

    Also whether it does, and whether the frame may instead hold a body with a bath all round.
    """
    for frame in range(block.shape[1]):
        strips, step, noise, steady = _pool(block[:, frame])
        found, seen_share = _follow(strips, step, noise, steady, contiguous(out_rows[frame]))
        out_traced[frame] = found
        # An edge right across the frame is skin under a probe, or an artefact in a dark bath.
        out_enclosed[frame] = _has_dark_border(strips, 0.8 if seen_share < 0.95 else 0.3)


@kernel
def _pool(frame: np.ndarray) -> tuple[np.ndarray, int, float, bool]:
    """The strips of the positive band sum and their width, and two facts about the top row.

    These are its noise, and whether it holds a steady signal, as tissue does and water does not.
    """
    bands, height, width = frame.shape
    step = max(1, (width + STRIPS // 2) // STRIPS)
    step = step if step < 4 else (step + 1) // 4 * 4  # sums of four compile to SIMD
    fours = np.empty(width // 4, np.float32)
    strips = np.empty((height, width // step), np.float32)
    total, zero, noise = np.empty(width, np.float32), np.float32(0), 0.0
    for y in range(height):
        row = contiguous(frame[0, y])
        for x in range(width):
            total[x] = np.float32(row[x])
        for band in range(1, bands):
            row = contiguous(frame[band, y])
            for x in range(width):
                total[x] += np.float32(row[x])
        for x in range(width):
            total[x] = total[x] if zero < total[x] < np.float32(np.inf) else zero
        if y == 0:
            for x in range(1, width):
                noise += abs(total[x] - total[x - 1]) / width
        if step < 4:
            _add_up(total, step, strips[y])
            continue
        for x in range(len(fours)):
            fours[x] = (total[4 * x] + total[4 * x + 1]) + (total[4 * x + 2] + total[4 * x + 3])
        _add_up(fours, step // 4, strips[y])
    votes = 0
    for band in range(bands):
        mean = square = 0.0
        for x in range(width):
            mean += frame[band, 0, x]
            square += np.float64(frame[band, 0, x]) ** 2
        votes += mean > 0 and mean**2 > 2.5**2 * (square * width - mean**2)
    return strips, step, noise * step, 2 * votes > bands


@inlined
def _add_up(values: np.ndarray, step: int, out: np.ndarray) -> None:
    for x in range(len(out)):
        out[x] = values[np.uint64(x * step)]
    for offset in range(1, step):
        for x in range(len(out)):
            out[x] += values[np.uint64(x * step + offset)]


@kernel
def _follow(
    strips: np.ndarray, step: int, noise: float, steady: bool, out: np.ndarray
) -> tuple[bool, float]:
    height, width = strips.shape
    window = max(2, height // 64)
    stride = max(1, window // 2)
    contrast = _contrast(strips, window, stride, noise)
    path = _best_path(contrast, 0.15 * stride / window)
    along, centres = np.empty(width), np.empty(width)
    for x in range(width):
        along[x], centres[x] = contrast[path[x], x], x * step + (step - 1) / 2
        path[x] *= stride
    rows, seen = _half_heights(strips, along, path, window)

    rows, places = _without_slips(_only(seen, rows), window), _only(seen, centres)
    share = len(rows) / width
    runs, stretch, smooth = _pieces(rows, places, step, max(2 * window, CLIFF * height))
    if smooth >= COVERAGE * width:
        _interpolate(rows, places, out)
        return True, share
    # A shorter edge under a lit top row, or under anything brighter, is a vessel or a tumour.
    if steady or stretch < STRETCH * width:
        return False, share
    for i in range(len(runs)):
        seen[i] = runs[i] >= STRETCH * width / 4
    places = _only(seen, places)
    _interpolate(_only(seen, rows), places, out)
    if _is_outshone(strips, out, places, step, window):
        out[:] = 0
        return False, share
    return True, share


@kernel
def _only(wanted: np.ndarray, values: np.ndarray) -> np.ndarray:
    """As indexing by booleans, whose compiled form takes seconds to build."""
    result, count = np.empty(len(values)), 0
    for i in range(len(values)):
        result[count] = values[i]
        count += wanted[i]
    return result[:count]


@kernel
def _pieces(
    rows: np.ndarray, places: np.ndarray, step: int, cliff: float
) -> tuple[np.ndarray, int, int]:
    """The length of each strip's run without a cliff or a gap, and the longest.

    Also the most strips that follow each other without a cliff, if gaps are allowed.
    """
    runs = np.empty(len(rows), np.int64)
    start = piece = stretch = smooth = 0
    for i in range(len(rows)):
        gap = (places[i] - places[i - 1]) / step
        if i == 0 or abs(rows[i] - rows[i - 1]) > cliff * max(1, gap / 4):
            start, piece = i, 0
        elif gap > 1:
            start = i
        piece += 1
        runs[start : i + 1] = i + 1 - start
        stretch, smooth = max(stretch, runs[i]), max(smooth, piece)
    return runs, stretch, smooth


@kernel
def _is_outshone(
    strips: np.ndarray, line: np.ndarray, places: np.ndarray, step: int, window: int
) -> bool:
    """Whether something above a line is brighter than half of its ``places``, as no water is."""
    above = np.float32(0)
    for x in range(strips.shape[1]):
        for y in range(int(line[x * step + step // 2]) - 3 * window):
            above = max(above, strips[y, x])
    brighter = 0
    for place in places:
        top, own = max(0, int(line[int(place)])), np.float32(0)
        for y in range(top, min(len(strips), top + 2 * window)):
            own = max(own, strips[y, int(place) // step])
        brighter += 1 if own > above else 0
    return 2 * brighter < len(places)


@kernel
def _has_dark_border(strips: np.ndarray, share: float) -> bool:
    height, width = strips.shape
    columns, left, right = np.zeros(width, np.float32), 0.0, 0.0
    for y in range(height):
        left, right = left + strips[y, 0], right + strips[y, -1]
        for x in range(width):
            columns[x] += strips[y, x]
    top = bottom = everywhere = 0.0
    for x in range(width):
        top, bottom = top + strips[0, x], bottom + strips[-1, x]
        everywhere += columns[x]
    return max(top * height, bottom * height, left * width, right * width) < share * everywhere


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
    # Each score is an integer with its row in the lowest digits, so one maximum finds both.
    unit, rows = np.float32(2**14), 2**16 - 1
    cost = int(bend * unit) << 16
    gains = np.empty((height, width), np.int32)
    for y in range(height):
        lower = np.float32(0.1 * y / height)
        for x in range(width):
            useful = min(max(contrast[y, x], np.float32(1)), np.float32(CLEAR_CONTRAST))
            gains[y, x] = np.int32((useful - lower) * unit)
    score = np.zeros(height, np.int64)
    origin = np.empty((width, height), np.uint16)
    for x in range(width):
        best = 0
        for y in range(height):
            best = max(best - cost, score[y] | y)
            score[y] = best
        for back in range(height):
            up = np.uint64(height - 1 - back)  # unsigned, which saves a check of its sign
            best = max(best - cost, score[up])
            origin[x, up] = best & rows
            score[up] = ((best >> 16) + gains[up, x]) << 16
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

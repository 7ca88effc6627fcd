"""The compiled parts of the default mask. Both work on C-contiguous ``(frames, y, x)``.

Python allocates their scratch, which shortens the first compilation.
"""

import numpy as np

from pa_unmix.jit import kernel


def above_when_smoothed(images: np.ndarray, levels: np.ndarray, out: np.ndarray) -> None:
    """Keep a pixel whose 3 x 3 mean is above its row's level, unless only a neighbour lifts it.

    So a dark speckle inside tissue stays, and an object gets no halo.
    """
    rows, width = images.shape[1], images.shape[2] + 2
    _smooth(images, levels, np.empty((3, width), images.dtype), np.empty((rows, width), bool), out)


@kernel
def _smooth(
    images: np.ndarray, levels: np.ndarray, excess: np.ndarray, above: np.ndarray, out: np.ndarray
) -> None:
    frames, rows, columns = images.shape
    for frame in range(frames):
        for y in range(rows):
            level = levels[y]
            for side in range(3):
                source = images[frame, min(max(y + side - 1, 0), rows - 1)]
                for x in range(columns):
                    value = source[x] - level
                    excess[side, x + 1] = value if abs(value) < np.inf else 0
                excess[side, 0], excess[side, columns + 1] = excess[side, 1], excess[side, columns]
            for x in range(columns + 2):
                excess[0, x] += excess[1, x] + excess[2, x]
            for x in range(columns):
                above[y, x + 1] = excess[0, x] + excess[0, x + 1] + excess[0, x + 2] > 0
            above[y, 0], above[y, columns + 1] = above[y, 1], above[y, columns]
        for y in range(rows):
            up, here, down = above[max(y - 1, 0)], above[y], above[min(y + 1, rows - 1)]
            for x in range(columns):
                inside = here[x] & here[x + 2] & up[x] & up[x + 1] & up[x + 2]
                inside &= down[x] & down[x + 1] & down[x + 2]
                out[frame, y, x] = here[x + 1] & (inside | (images[frame, y, x] > levels[y]))


def fill_holes(masks: np.ndarray) -> None:
    """Set all that cannot be reached from the border, as `scipy.ndimage.binary_fill_holes` does.

    It floods the outside one run of pixels at a time, and is some twenty times as fast.
    """
    frames, rows, columns = masks.shape
    seeds = np.empty(2 * (rows + 1) * (columns + 2), np.int32)
    flat = masks.reshape(frames, -1, copy=False)
    _flood(flat, rows, columns, seeds, np.empty(rows * columns, bool))


@kernel
def _flood(
    masks: np.ndarray, rows: int, columns: int, seeds: np.ndarray, filled: np.ndarray
) -> None:
    for frame in range(len(masks)):
        closed = masks[frame]  # true where the flood cannot go, or has been
        for pixel in range(len(filled)):
            filled[pixel] = True
        count = 0
        for y in range(rows):
            for x in range(0, columns, columns - 1 if 0 < y < rows - 1 and columns > 1 else 1):
                seeds[count] = y * columns + x
                count += 1
        while count:
            count -= 1
            first = last = np.intp(seeds[count])
            if closed[first]:
                continue
            row = first - first % columns
            while first > row and not closed[np.uintp(first - 1)]:
                first -= 1
            while last < row + columns and not closed[np.uintp(last)]:
                last += 1
            for place in range(np.uintp(first), np.uintp(last)):
                closed[place], filled[place] = True, False
            for shift in range(-columns, columns + 1, 2 * columns):
                if 0 <= row + shift < len(closed):
                    blocked = True
                    for place in range(np.uintp(first + shift), np.uintp(last + shift)):
                        if blocked and not closed[place]:
                            seeds[count] = place
                            count += 1
                        blocked = closed[place]
        for pixel in range(len(closed)):
            closed[pixel] = filled[pixel]

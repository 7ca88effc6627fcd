"""Rebuild the networks that `decolour` ships, from simulated tissue alone.

    python scripts/train_decolour.py

Everything is seeded. Another processor rounds differently, and so gives other weights of the
same quality.
"""

import argparse
import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from decolour_examples import Examples, blood_curves, examples_of, join, random_scene
from rich.progress import track
from threadpoolctl import threadpool_limits

from pa_unmix.oxygen import network, surroundings
from pa_unmix.oxygen.network import Weights, forward

SETTING_WIDTHS, PIXEL_WIDTHS = (128, 64, 19), (64, 32, 32, 3)
BATCH, RATE, DECAY = 1024, 5e-3, 0.05
WITHOUT_SURFACE = 0.25  # the share of a scan's pixels that lose their surroundings


class Optimiser:
    """Adam in the eigenbasis of a layer's gradients: SOAP (Vyas et al. 2024)."""

    def __init__(self, layer: np.ndarray) -> None:
        self.layer, self.steps = layer, 0
        self.momentum, self.power = np.zeros_like(layer), np.zeros_like(layer)
        self.left, self.right = (np.zeros((size, size), np.float32) for size in layer.shape)

    def step(self, gradient: np.ndarray, rate: float) -> None:
        self.left += 0.02 * (gradient @ gradient.T - self.left)
        self.right += 0.02 * (gradient.T @ gradient - self.right)
        if self.steps < 10 or self.steps % 50 == 0:
            self.bases = [
                np.linalg.eigh(side.astype(float))[1].astype(np.float32)
                for side in (self.left, self.right)
            ]
        self.steps += 1
        u, v = self.bases
        self.momentum += 0.07 * (gradient - self.momentum)
        self.power += max(0.02, 1 / self.steps) * ((u.T @ gradient @ v) ** 2 - self.power)
        update = u @ (u.T @ self.momentum @ v / (np.sqrt(self.power) + 1e-9)) @ v.T
        self.layer -= rate * (update + DECAY * self.layer)


def train(examples: Examples, curves: np.ndarray, steps: int, rng: np.random.Generator) -> Weights:
    own_size = examples.own.shape[1]
    setting = _layers(rng, (examples.setting.shape[1], *SETTING_WIDTHS))
    pixel = _layers(rng, (own_size + SETTING_WIDTHS[-1], *PIXEL_WIDTHS))
    optimisers = [[Optimiser(layer) for layer in layers] for layers in (setting, pixel)]
    for step in track(range(steps), "Training"):
        chosen = rng.integers(len(examples.so2), size=BATCH)
        own, slow = examples.own[chosen], examples.setting[chosen].astype(np.float32)
        blind = round(WITHOUT_SURFACE * BATCH)
        own[:blind, -1] = slow[:blind, : surroundings.SIZE] = 0
        inner = forward(setting, slow)
        outer = forward(pixel, np.hstack([own, inner[-1]]))
        rate = RATE * min(1, (step + 1) / 100, 1.5 * (1 - step / steps))
        slope = _descend(optimisers[1], outer, _slope(outer[-1], examples.so2[chosen]), rate)
        _descend(optimisers[0], inner, slope[:, own_size:], rate)
    return Weights(curves, setting, pixel)


def _layers(rng: np.random.Generator, widths: Sequence[int]) -> list[np.ndarray]:
    shapes = itertools.pairwise(widths)
    layers = [rng.standard_normal((a + 1, b), np.float32) / a**0.5 for a, b in shapes]
    layers[-1] /= 10
    return layers


def _slope(outputs: np.ndarray, so2: np.ndarray) -> np.ndarray:
    """The loss's gradient. Its minimum is the median of sO2, its RMS error, and the log odds."""
    blood = np.isfinite(so2)
    error = np.where(blood, network.SO2_MIDDLE + network.SO2_SCALE * outputs[:, 0] - so2, 0)
    root = network.ROOT_SD_MIDDLE + network.ROOT_SD_SCALE * outputs[:, 1]
    surprise = np.minimum((error / (network.LEAST_SD + root**2)) ** 2, 50)
    chance = 0.5 + 0.5 * np.tanh(outputs[:, 2] / 2)
    slopes = np.clip(error / 0.01, -1, 1), 0.1 * blood * np.sign(root) * (1 - surprise)
    return np.stack([*slopes, 0.5 * (chance - ~blood)], axis=1, dtype=np.float32) / len(so2)


def _descend(
    optimisers: Sequence[Optimiser], values: Sequence[np.ndarray], slope: np.ndarray, rate: float
) -> np.ndarray:
    """Backpropagate and update. Returns the slope at the inputs."""
    for position in reversed(range(len(optimisers))):
        gradient = np.vstack([values[position].T @ slope, slope.sum(axis=0)])
        slope = slope @ optimisers[position].layer[:-1].T
        if position:
            slope *= values[position] > 0
        optimisers[position].step(gradient, rate)
    return slope


def build(scenes: int, steps: int) -> Weights:
    """Scenes are numbered from 0, so any seed from ``scenes`` on gives one that was not seen."""
    rng = np.random.default_rng(0)
    curves = blood_curves(rng, min(scenes, 80))
    parts = [
        examples_of(random_scene(number), curves, np.random.default_rng([2, number]))
        for number in track(range(scenes), "Simulating")
    ]
    return train(join(parts), curves, steps, rng)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scenes", type=int, default=4000)
    parser.add_argument("--steps", type=int, default=55_000)
    parser.add_argument("--out", type=Path, default=Path(network.__file__).with_name(network.FILE))
    arguments = parser.parse_args()
    with threadpool_limits(1):  # the matrices are too small for threads to help
        weights = build(arguments.scenes, arguments.steps)
    np.savez(arguments.out, **weights.arrays())


if __name__ == "__main__":
    main()

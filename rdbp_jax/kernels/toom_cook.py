"""The matrices of Winograd's minimal filtering F(4, r) (Lavin and Gray, arXiv:1509.09308)."""

import functools
from typing import NamedTuple

import numpy as np
from numpy.polynomial import polynomial

TILE = 4  # Outputs, from 3 + r products where the direct way takes 4 r.
# By r, besides infinity. For 3x3 these round less than half as much as the usual 0, ±1 and ±2, and
# cost no more, since the transforms are dense products.
POINTS = {3: (0, 0.625, -0.625, 1.5, -1.5), 5: (0, 1, -1, 2, -2, 0.5, -0.5)}


class Transforms(NamedTuple):
    """``outputs @ ((inputs @ x) * (kernel @ k))`` is a tile of the correlation of x with k."""

    inputs: np.ndarray
    kernel: np.ndarray
    outputs: np.ndarray

    def along_axis(self, tiles: int, length: int, padding: int = 0) -> np.ndarray:
        """Cuts an axis into its overlapping tiles and transforms them: ``[point, tile, :]``.

        The axis is taken to have so much ``padding`` before it, and any number of zeros after.
        """
        points = len(self.inputs)
        matrix = np.zeros((points, tiles, max(padding + length, TILE * (tiles - 1) + points)))
        for tile in range(tiles):
            matrix[:, tile, TILE * tile : TILE * tile + points] = self.inputs
        return matrix[..., padding : padding + length]


@functools.cache
def transforms(taps: int) -> Transforms:
    points = np.array(POINTS[taps])
    others = [np.delete(points, i) for i in range(len(points))]

    def evaluation(size: int) -> np.ndarray:
        return np.vstack([np.vander(points, size, increasing=True), np.eye(size)[-1]])

    basis = [np.append(polynomial.polyfromroots(roots), 0) for roots in others]
    scales = [np.prod(point - roots) for point, roots in zip(points, others, strict=True)]
    return Transforms(
        np.vstack([*basis, polynomial.polyfromroots(points)]),
        evaluation(taps) / np.array([*scales, 1.0])[:, None],
        evaluation(TILE).T,
    )

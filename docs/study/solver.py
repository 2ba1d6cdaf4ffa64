"""The solver of paper.toml, as docs/paper.md shows it."""

import numpy as np

import svmopt


@svmopt.backend(form="data")
def coordinate_descent(data, seed=0):
    rng = np.random.default_rng(seed)
    Z = data.y[:, None] * data.X
    squares, bounds = (Z * Z).sum(axis=1), data.C * data.weights
    alpha, w = np.zeros(len(Z)), np.zeros(Z.shape[1])
    while True:
        for i in rng.permutation(len(Z)):
            new = min(max(alpha[i] + (1 - Z[i] @ w) / squares[i], 0), bounds[i])
            w += (new - alpha[i]) * Z[i]
            alpha[i] = new
        yield {"alpha": alpha}

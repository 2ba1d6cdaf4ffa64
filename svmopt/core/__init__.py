"""The lowest floor: arrays, kernels, the canonical QP and the decision function."""

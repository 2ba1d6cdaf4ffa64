"""The builders: labels, weights and parameters in, a `Problem` out."""

"""Exact linear models on rows that never all meet. See docs/distributed.md."""

from svmopt.distributed.parquet import train_parquet
from svmopt.distributed.solving import solve

__all__ = ["solve", "train_parquet"]

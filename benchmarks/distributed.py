"""Distributed training: rounds on real sets, and Parquet files larger than the workers' memory."""

import argparse
import logging
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from distributed import Client, LocalCluster

import svmopt
from benchmarks import data
from benchmarks.cases import selected
from benchmarks.tables import mebibytes, outcome, print_table, progress, shape, versions
from svmopt.study.processes.timing import Worker

SETS = ("skin_nonskin", "ijcnn1", "a9a", "w8a")
WORKERS, LIMIT = 2, 550 * 2**20  # bytes for each: the larger size is over four times both
FEATURES, FILE_ROWS, GROUP_ROWS = 50, 250_000, 50_000
FILES = 5, 50


def _arrangements(X: Any, y: Any) -> Iterator[tuple[str, Any, Any]]:
    """The rows in ten partitions: as they are, sorted by class, and with one partition empty."""
    lengths = np.diff(np.linspace(0, len(y), 11).astype(int)).tolist()
    for name, order, parts in (
        ("as given", slice(None), lengths),
        ("sorted by class", np.argsort(y, kind="stable"), lengths),
        ("one partition empty", slice(None), [*lengths[:4], 0, *lengths[4:]]),
    ):
        yield name, da.from_array(X[order], (tuple(parts), -1), asarray=False), y[order]


def _rounds(args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    readers = {"gaussians": partial(data.gaussians, 3000 if args.quick else 1_000_000, 20)}
    readers |= {name: partial(data.load, name, args.data) for name in SETS}
    for name, read in readers.items():
        if not selected(args, name, "rounds") or (found := read()) is None:
            continue
        progress(name)
        X, y = found[0], data.two_classes(found[1])
        exact = svmopt.solve(svmopt.classification(X, y), tol=1e-9).objective
        for arrangement, rows, labels in _arrangements(X, y):
            model = svmopt.distributed.solve(rows, labels, warn=False)
            yield {
                "data": name,
                "shape": shape(X),
                "rows": arrangement,
                "status": model.status,
                "rounds": model.rounds,
                "gap": f"{model.certificate.gap:.0e}",
                "above one machine's optimum": f"{model.objective / exact - 1:.0e}",
            }


def _write(path: Path, seed: int, rows: int) -> None:
    """Two overlapping Gaussians. Random doubles do not compress."""
    rng = np.random.default_rng(seed)
    label = rng.choice(np.array([-1, 1], np.int8), rows)
    offset = 1.25 / FEATURES**0.5 * label
    groups = (
        pa.table(
            {f"x{j}": rng.standard_normal(len(part)) + offset[part] for j in range(FEATURES)}
            | {"label": label[part]}
        )
        for part in np.array_split(np.arange(rows), -(-rows // GROUP_ROWS))
    )
    first = next(groups)
    with pq.ParquetWriter(path, first.schema, use_dictionary=False) as writer:
        writer.write_table(first)
        for group in groups:
            writer.write_table(group)


def _loopback_bytes() -> int:
    counters = psutil.net_io_counters(pernic=True)
    return sum(nic.bytes_sent for name, nic in counters.items() if name.lower().startswith("lo"))


def _train(files: list[Path], address: str) -> Any:
    return svmopt.distributed.train_parquet(files, scheduler=address, warn=False)[0]


def _peak(dask_worker: Any) -> int:
    return max(dask_worker.monitor.quantities["memory"])


def _out_of_core(args: argparse.Namespace, folder: Path, client: Client) -> Iterator[dict]:
    rows = 200 if args.quick else FILE_ROWS
    files = [folder / f"{k}.parquet" for k in range(max(FILES))]
    progress(f"writing {len(files)} files in {folder}")
    client.gather(client.map(_write, files, range(len(files)), rows=rows))
    address = client.scheduler.address
    for count in FILES:
        progress(f"training on {count} files")
        size = sum(file.stat().st_size for file in files[:count])
        row = {
            "rows": f"{count * rows:,}",
            "files": mebibytes(size),
            "times the limits": size / (WORKERS * LIMIT),
        }
        with Worker(threads=args.threads) as driver:  # a new one, so that its peak is this size's
            driver.time(_train, files[:1], address, warmup=False)
            before = _loopback_bytes()
            timing = driver.time(_train, files[:count], address, warmup=False)
            moved = _loopback_bytes() - before
        if timing.ok:
            model = timing.value
            row |= {
                "status": model.status,
                "rounds": model.rounds,
                "gap": f"{model.certificate.gap:.0e}",
                "bytes moved": mebibytes(moved),
                "driver's peak": mebibytes(timing.peak_memory),
                "a worker's peak": mebibytes(max(client.run(_peak).values())),
            }
        yield row | {"time": outcome(timing)}


def run(args: argparse.Namespace) -> None:
    """Print both tables. The Parquet files are made under `--out`, and removed."""
    print_table("Rounds to a gap of 1e-6, C = 1", _rounds(args))
    if not selected(args, "parquet"):
        return
    args.out.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(dir=args.out) as folder,
        LocalCluster(
            n_workers=WORKERS,
            threads_per_worker=1,
            memory_limit=LIMIT,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # or it asks for port 8787
            silence_logs=logging.ERROR,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        print_table(
            f"Parquet files of {FEATURES} features, {WORKERS} workers of {mebibytes(LIMIT)} each",
            _out_of_core(args, Path(folder).absolute(), client),
            "Bytes moved are all that crossed the loopback interface. The driver is a process "
            f"of its own, apart from the scheduler. {versions('dask', 'pyarrow')}.",
        )

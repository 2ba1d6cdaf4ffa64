"""Data for the suites: generated, bundled with scikit-learn, or LIBSVM files in a folder."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

import svmopt

Data = tuple[Any, Any]  # X and y

_PACKED = (".gz", ".bz2", ".xz")
_NOT_TRAINING_SETS = (".t", ".val", ".md", ".rst", ".json", ".csv", ".parquet")
_MOST_CLASSES = 20  # a target with more values is taken for a regression's
_WORD_COUNTS = ("news20",)
_DENSE_VALUES = 2**26


def files(folder: Path | None, tests: bool = False) -> dict[str, Path]:
    """The training sets in a folder, by name: "a9a" for a9a.xz. With `tests`, "a9a.t" too."""
    found = {}
    for path in sorted(Path(folder).iterdir()) if folder else ():
        name = path.with_suffix("") if path.suffix in _PACKED else path
        prose = name.name.upper().startswith((".", "README", "LICEN"))
        wanted = name.suffix not in _NOT_TRAINING_SETS or (tests and name.suffix == ".t")
        if path.is_file() and wanted and not prose:
            found[name.name] = path
    return found


@functools.lru_cache(maxsize=2)
def read(path: Path) -> Data:
    """A file's rows, dense if over half full. Word counts become sublinear TF-IDF."""
    X, y = svmopt.read_data(path)
    X = sp.csr_matrix(X, dtype=np.float64)
    X.eliminate_zeros()
    if path.name.removesuffix(path.suffix * (path.suffix in _PACKED)) in _WORD_COUNTS:
        X = tfidf(X)
    return (X.toarray() if X.nnz > 0.5 * X.shape[0] * X.shape[1] else X), np.asarray(y)


def load(name: str, folder: Path | None) -> Data | None:
    """The set of this name with its own labels or targets; None if the folder lacks it."""
    path = files(folder).get(name)
    return None if path is None else read(path)


def of_classes(X: Any, y: Any, classes: tuple[int, ...]) -> Data:
    """The rows of the classes with these ranks; all rows if none is given."""
    kept = np.isin(np.unique(y, return_inverse=True)[1], classes) if classes else slice(None)
    return X[kept], y[kept]


def has_classes(y: Any) -> bool:
    """Whether y holds class labels."""
    return len(np.unique(y)) <= _MOST_CLASSES


def two_classes(y: Any) -> Any:
    """Labels of ±1. More than two classes are folded by the parity of their rank."""
    return np.unique(y, return_inverse=True)[1] % 2 * 2.0 - 1


def densified(X: Any) -> Any:
    """X as an ndarray, unless that would take over 512 MiB."""
    return X.toarray() if sp.issparse(X) and X.shape[0] * X.shape[1] <= _DENSE_VALUES else X


def standardised(values: Any) -> Any:
    """Each column at variance 1, and at mean 0 unless it must stay sparse."""
    from sklearn.preprocessing import StandardScaler

    values = densified(values)
    columns = values.reshape(-1, 1) if values.ndim == 1 else values
    scaler = StandardScaler(with_mean=not sp.issparse(values))
    return scaler.fit_transform(columns).reshape(values.shape)


def sample(X: Any, y: Any, rows: int | None) -> Data:
    """At most this many rows, the same on every run."""
    if rows is None or rows >= len(y):
        return X, y
    kept = np.sort(np.random.default_rng(0).permutation(len(y))[:rows])
    return X[kept], y[kept]


def tfidf(counts: Any) -> Any:
    """Sublinear TF-IDF, with rows of length 1."""
    from sklearn.feature_extraction.text import TfidfTransformer

    X = sp.csr_matrix(TfidfTransformer(sublinear_tf=True).fit_transform(counts))
    X.sort_indices()
    return X


def bundled(name: str, scale: bool = True) -> Data:
    """A set that ships with scikit-learn: breast_cancer, digits, wine, iris or diabetes."""
    from sklearn import datasets

    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    return np.ascontiguousarray(standardised(X) if scale else X), y


def gaussians(n: int, d: int, apart: float = 2.5) -> Data:
    """Two unit Gaussians whose means are this far apart."""
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((n, d)), rng.choice([-1.0, 1.0], n)
    X += (apart / 2 / d**0.5) * y[:, None]
    return X, y


def clusters(n: int, d: int, spread: float = 0.5) -> Data:
    """Forty overlapping clusters, twenty to a class, which no hyperplane separates."""
    rng = np.random.default_rng(0)
    centres, which = rng.standard_normal((40, d)), rng.integers(40, size=n)
    return centres[which] + spread * rng.standard_normal((n, d)), which % 2 * 2.0 - 1


def documents(n: int, d: int, words: int = 80) -> Data:
    """TF-IDF rows of words drawn by Zipf's law, labelled by a noisy hyperplane."""
    rng = np.random.default_rng(0)
    columns = (d ** rng.random(n * words)).astype(np.int32) - 1
    rows = np.repeat(np.arange(n, dtype=np.int32), words)
    X = tfidf(sp.csr_matrix((np.ones(n * words), (rows, columns)), (n, d)))
    scores = X @ rng.standard_normal(d) + 0.3 * rng.standard_normal(n)
    return X, np.where(scores > np.median(scores), 1.0, -1.0)


def surface(n: int, d: int) -> Data:
    """A regression target that is partly linear, partly curved and partly noise."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, d))
    curved = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, -1] / 2
    return X, X @ rng.standard_normal(d) / d**0.5 + curved + 0.2 * rng.standard_normal(n)

"""Write and read the stored samples.

``python -m tests.stored.files`` writes the files that the present format lacks. A file
is never rewritten. Other libraries' pickles do not outlive their versions, so a file
holds the sample's name in place of its model, which is built again on loading.
"""

import os
import pickle
from pathlib import Path

import numpy as np
from scipy import sparse

FOLDER = Path(__file__).parent

_OF_A_RESULT = "values outputs base_values targets feature_names output_name data"
_OF_AN_EXPLAINER = "baselines_ baseline_weights_ classes_ feature_names_in_"


def formats():
    """The formats that have samples."""
    names = [path.stem for path in FOLDER.glob("format*_cig.pickle")]
    return sorted(int(name[len("format") : -len("_cig")]) for name in names)


def plain(value):
    """Built-in lists and scalars in place of any frame or array."""
    if sparse.issparse(value):
        return value.toarray().tolist()
    return np.asarray(value, dtype=object).tolist()


def answers(stored, sample):
    """All that a user sees of an explainer or a result, in built-in types."""

    def read(source, names):
        found = {name: getattr(source, name, None) for name in names.split()}
        return {name: plain(v) for name, v in found.items() if v is not None}

    if not hasattr(stored, "explain"):
        return read(stored, f"{_OF_A_RESULT} residuals std_errors documents")
    parameters = stored.get_params(deep=False)
    return (
        {"parameters": {k: plain(v) for k, v in parameters.items() if k != "estimator"}}
        | read(stored, _OF_AN_EXPLAINER)
        | read(stored.explain(sample.rows), _OF_A_RESULT)
    )


def load(version, name, sample):
    class Reader(pickle.Unpickler):
        def persistent_load(self, name):
            return sample.model

    with open(_path(version, name), "rb") as file:
        return Reader(file).load()[0]


def load_answers(version, name):
    """What the sample answered under the release that stored it."""
    return pickle.loads(_path(version, name, "answers").read_bytes())


def write(version, name, sample):
    class Writer(pickle.Pickler):
        def persistent_id(self, value):
            return name if value is not None and value is sample.model else None

    stored = sample.make(sample.model)
    given = answers(stored, sample)
    with open(_path(version, name), "xb") as file:
        Writer(file, protocol=4).dump((stored,))
    _path(version, name, "answers").write_bytes(pickle.dumps(given, protocol=4))


def _path(version, name, folder=""):
    return FOLDER / folder / f"format{version}_{name}.pickle"


if __name__ == "__main__":
    os.environ.setdefault("KERAS_BACKEND", "torch")

    from skcig._storage import FORMAT
    from tests.stored import network_samples, samples

    for name, sample in (samples.SAMPLES | network_samples.SAMPLES).items():
        if not _path(FORMAT, name).exists():
            write(FORMAT, name, sample)

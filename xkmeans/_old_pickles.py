"""Opening pickles that name a class by the module it had in an earlier release.

`pickle` imports the module that it finds named. For those in `MOVED` there is no file, so Python at last asks
`OldModuleFinder`, which makes one up. Nothing is imported until a pickle asks for a class.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# Where a class was, and where it is. Both are within the package.
MOVED = {
    "_analysis.choosing.Choice": "_api.choose_k.Choice",
    "_analysis.choosing.Score": "_api.choose_k.Score",
    "_base.metrics.Metric": "_core.metrics.Metric",
    "_fit.minibatch.Learner": "_algorithms.minibatch.Learner",
    "_fit.result.Clustering": "_api.result.Clustering",
    "_fit.result.ConvergenceWarning": "_api.result.ConvergenceWarning",
    "_front.estimators.KMeans": "_api.estimators.KMeans",
    "_front.estimators.MiniBatchKMeans": "_api.estimators.MiniBatchKMeans",
    "_front.estimators.kmeans_plusplus": "_api.estimators.kmeans_plusplus",
    "_tables.encoder.Encoder": "_tables.encode.encoder.Encoder",
    "_tables.encoder.Feature": "_tables.encode.encoder.Feature",
    "_tables.profile.ClusterProfile": "_tables.report.profile.ClusterProfile",
    "_tables.profile.Glimpse": "_tables.report.sample.RowSample",
}
_PREFIX = "xkmeans."


class OldModuleFinder:
    """An import finder and loader for the old modules of `MOVED`, and the old folders that held them."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if any(f"{_PREFIX}{old}".startswith(f"{name}.") for old in MOVED) and name.startswith(_PREFIX):
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        """Leave it to Python, which makes an empty module."""

    def exec_module(self, module: ModuleType) -> None:
        def moved_class(name: str) -> Any:
            old = f"{module.__name__}.{name}".removeprefix(_PREFIX)
            if old not in MOVED:
                raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
            new_module, _, new_name = MOVED[old].rpartition(".")
            return getattr(import_module(_PREFIX + new_module), new_name)

        vars(module)["__getattr__"] = moved_class


def install_finder() -> None:
    """Put the finder last, where only an import that would otherwise fail reaches it."""
    sys.meta_path.append(OldModuleFinder())

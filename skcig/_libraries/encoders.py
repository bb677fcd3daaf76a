"""Packages of Pipeline steps, whose encoders make a column of numbers a category."""

from collections.abc import Collection
from typing import Any

from .._model.pieces import Kind
from .sklearn.library import ScikitLearn


class CategoryEncoders(ScikitLearn):
    def encodes(self) -> tuple[Collection[Any] | None, Kind]:
        columns = getattr(self.model, "cols", None)
        return set(() if columns is None else columns), Kind.CATEGORY


class FeatureEngine(ScikitLearn):
    def encodes(self) -> tuple[Collection[Any] | None, Kind]:
        modules = [cls.__module__ for cls in type(self.model).__mro__]
        kinds = {"encoding": Kind.CATEGORY, "discretisation": Kind.BIN}
        for family, kind in kinds.items():
            if any(name.startswith(f"feature_engine.{family}") for name in modules):
                return set(getattr(self.model, "variables_", ())), kind
        return super().encodes()

"""An estimator around a model that may be fitted: parameters, clones and pickles."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar

from sklearn import config_context
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import MetadataRequest

from ._inputs.loaders import cut_loose
from ._migrations import upgraded
from ._model.changes import Change, watch
from ._model.fitting import is_fitted
from ._storage import FORMAT, check_format, pack, unpack


class MetaEstimator(BaseEstimator):
    """Keeps scikit-learn's machinery from changing or unfitting a fitted model.

    What ``fit`` learns goes into public attributes and into *records*, which are
    dataclasses of plain data. Everything else is a ``cached_property``, which is left
    out of a pickle and rebuilt from those, so that private classes are free to change.
    """

    estimator: Any
    estimator_: Any

    #: The private attributes that ``fit`` sets.
    _learned: ClassVar[tuple[str, ...]]

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get the parameters. Those of a fitted model are not among them.

        Parameters
        ----------
        deep : bool, default=True
            Whether to include the parameters of an unfitted model.

        Returns
        -------
        params : dict
        """
        return super().get_params(deep=deep and not is_fitted(self.estimator))

    def set_params(self, **params: Any) -> Any:
        """Set the parameters. Those of a fitted model cannot be set.

        Parameters
        ----------
        **params : dict
            Parameter names and their values.

        Returns
        -------
        self : object
        """
        nested = [key for key in params if key.startswith("estimator__")]
        model = params.get("estimator", self.estimator)
        if nested and model is not None and is_fitted(model):
            raise ValueError(
                f"Cannot set {nested}: the model is fitted, and is never changed. To "
                "tune it, pass an unfitted one, such as sklearn.clone(model)."
            )
        return super().set_params(**params)

    def _is_cached(self, name: str) -> bool:
        return isinstance(getattr(type(self), name, None), cached_property)

    def _forget(self) -> None:
        for name in list(vars(self)):
            if name in self._learned or name.endswith("_") or self._is_cached(name):
                delattr(self, name)

    def __dir__(self) -> list[str]:
        """Unlike scikit-learn's, it computes no property, as some explain rows."""
        lazy = property | cached_property
        return [
            name
            for name in object.__dir__(self)
            if isinstance(getattr(type(self), name, None), lazy) or hasattr(self, name)
        ]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_is_fitted")

    def __sklearn_clone__(self) -> Any:
        """Share a fitted model, which cloning would silently unfit."""
        if not is_fitted(self.estimator):
            return super().__sklearn_clone__()
        stand_in = object.__new__(type(self))
        stand_in.__dict__.update(vars(self), estimator=None)
        twin = BaseEstimator.__sklearn_clone__(stand_in)
        twin.estimator = self.estimator
        return twin

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = not is_fitted(self.estimator)
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        # A Pipeline's tags ignore its imputer, and other objects have none.
        if isinstance(self.estimator, BaseEstimator) and not isinstance(
            self.estimator, Pipeline
        ):
            inner = get_tags(self.estimator).input_tags
            tags.input_tags.allow_nan = inner.allow_nan
            tags.input_tags.sparse = inner.sparse
        return tags

    def __getstate__(self) -> dict[str, Any]:
        attributes = {k: v for k, v in vars(self).items() if not self._is_cached(k)}
        if (labels := vars(self).get("_sample_labels")) is not None:
            attributes["_sample_labels"] = labels  # the model may have changed since
        if "baseline" in attributes:
            attributes["baseline"] = cut_loose(attributes["baseline"], self.estimator)
        requests = {}
        for name, routing in list(attributes.items()):
            if isinstance(routing, MetadataRequest):  # its class is free to change
                methods = ("fit", "partial_fit", "score")
                requests = {m: dict(getattr(routing, m).requests) for m in methods}
                del attributes[name]
        return {"format": FORMAT, "attributes": pack(attributes), "requests": requests}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_format(state, type(self).__name__)
        self.__dict__.update(unpack(upgraded(state["attributes"], state["format"])))
        if self.__sklearn_is_fitted__():
            _ = self._change
        with config_context(enable_metadata_routing=True):
            for method, requests in state["requests"].items():
                if requests:
                    getattr(self, f"set_{method}_request")(**requests)

    @cached_property
    def _change(self) -> Callable[[], Change]:
        """Tells how the model has changed since this was first read."""
        return watch(self.estimator_)

"""What skcig needs to know of a modelling library, and which library a model is from.

All such knowledge lives in ``skcig/_libraries``, in subclasses of :class:`Library`.
Each is imported when one of its models turns up, so the table here holds only names.
"""

import inspect
import sys
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from importlib import import_module
from types import MappingProxyType
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from .._inputs import Bundle, Schema
from .._types import Array, Indices
from .conventions import numbering_caveat, predictor_of_model
from .pieces import Description, Kind
from .predictor import Predictor
from .texts import Text, Words

#: From a class, as "package.Class", or from a whole package, to its Library in
#: ``_libraries``. A model's own class is looked up first, and then those it inherits.
_LIBRARIES = {
    "catboost.CatBoost": "catboost.library.CatBoost",
    "category_encoders": "encoders.CategoryEncoders",
    "feature_engine": "encoders.FeatureEngine",
    "interpret.EBMModel": "interpret.ExplainableBoosting",
    "keras.Model": "keras.library.Keras",
    "keras.SKLBase": "keras.library.KerasWrapper",
    "lightgbm.CVBooster": "lightgbm.Folds",
    "lightgbm": "lightgbm.LightGBM",
    "onnxruntime.InferenceSession": "onnx.library.Session",
    "sklearn.BaseEstimator": "sklearn.library.ScikitLearn",
    "sentence_transformers.CrossEncoder": "transformers.sentences.CrossEncoder",
    "skorch.NeuralNet": "skorch.Skorch",
    "sksurv": "sksurv.Survival",
    "statsmodels": "statsmodels.Statsmodels",
    "torch.Module": "torch.library.Torch",
    "transformers.ImageClassificationPipeline": "transformers.images.Images",
    "transformers.Pipeline": "transformers.pipelines.OtherPipeline",
    "transformers.TextClassificationPipeline": "transformers.pipelines.Texts",
    "transformers.ZeroShotClassificationPipeline": "transformers.pipelines.ZeroShot",
    "xgboost": "xgboost.XGBoost",
}
#: A function has no class to know it by. Each of these that is loaded may claim it.
_LIBRARIES_OF_FUNCTIONS = {"torch": "torch.library.Torch", "jax": "jax.Jax"}

#: Keywords of a scoring method that change no output.
_IDLE_OPTIONS = {"verbose", "batch_size"}
_PREDICTING = ("predict", "predict_proba", "predict_log_proba", "decision_function")


@dataclass(frozen=True, eq=False)
class Hints:
    """What the user said of the model: two parameters, and the form of X.

    ``select`` or a ``bundle`` of inputs ``needs_tensors``, and so a network.
    """

    returns: str = "auto"
    select: Any = None
    bundle: Bundle | None = None
    tensors: bool = False
    needs_tensors: bool = False
    has_offset: bool = False
    finds_labels: bool = True


class Library:
    """What one library's models are like. The defaults are scikit-learn's conventions.

    An instance speaks of one model. Wherever a method takes ``X``, that is a valid
    input of this model, after any steps before it. What a subclass says of margins,
    thresholds and descriptions is only a claim: the gate holds it to the model.
    """

    #: The packages whose classes, unless altered, need fewer checks.
    trusted: ClassVar[tuple[str, ...]] = ("sklearn",)
    #: Whether a column with no name can be both a feature and the offset.
    offset_can_be_feature: ClassVar[bool] = True
    #: Whether the user's arrays and frames are converted for it.
    takes_tensors: ClassVar[bool] = False
    #: Whether its input is whole texts, to be explained by :meth:`words`.
    takes_texts: ClassVar[bool] = False
    #: If so: 1 if it takes single texts, and 2 if it takes pairs.
    n_sides: ClassVar[tuple[int, ...]] = (1,)
    #: Whether it heeds ``options``, as any that takes texts must.
    takes_options: ClassVar[bool] = False
    #: The keywords that the user has bound to the model, by ``partial``.
    options: Mapping[str, Any] = MappingProxyType({})

    def __init__(self, model: Any, hints: Hints | None = None) -> None:
        self.model, self.hints = model, hints or Hints()

    # Before there is any input.

    def is_fitted(self) -> bool:
        """Whether the model can predict as it stands."""
        model = self.model
        if isinstance(model, type) or not hasattr(model, "fit"):
            return True
        if hasattr(model, "__sklearn_is_fitted__"):
            return bool(model.__sklearn_is_fitted__())
        return has_learned(model) or not hasattr(type(model), "get_params")

    def stamp(self) -> Any:
        """Something quick to read that changes if the model is trained in place."""
        return None

    def scoring_method(self) -> str | None:
        """The method that, if the user passes it bound, stands for the whole model."""
        return None

    def class_labels(self) -> NDArray[Any] | None:
        """The labels of its classes, if it has some but keeps no ``classes_``."""
        return None

    def column_labels(self) -> NDArray[Any] | None:
        """Any that it keeps of its outputs, though its classes are their positions."""
        return None

    def members(self) -> list[Any]:
        """The fitted models to which a wrapper, or a bound method, hands its input."""
        is_call = inspect.ismethod(self.model) and self.model.__name__ in _PREDICTING
        return [self.model.__self__] if is_call else []

    def feature_names(self, schema: Schema) -> Sequence[str] | None:
        """The column names that it was trained on, if it was given any."""
        if inspect.ismethod(self.model) and self.model.__name__ in _PREDICTING:
            # The method may go by position, and so be content with other names.
            names = library_of(self.model.__self__).feature_names(schema)
            is_same = names is not None and {*names} == {*schema.names}
            return names if is_same and schema.is_frame else None
        return getattr(self.model, "feature_names_in_", None)

    def n_features(self) -> int | None:
        """The number of columns that it insists on, if it has no names for them."""
        return None

    def needs_array(self, schema: Schema) -> bool:
        """Whether, having no names, it should get an array in place of a frame."""
        return self.n_features() is not None

    def encodes(self) -> tuple[Collection[Any] | None, Kind]:
        """For a step, the columns that it encodes or bins, or None for all; and how."""
        return (), Kind.VALUE

    def sentinel(self) -> float:
        """The number that the model or step reads as a missing value; else NaN."""
        return np.nan

    def as_numbers(self, X: Any) -> Any:
        """The user's X; or, if the model itself reads it into arrays, those."""
        return X

    def minds_dtypes(self, dtypes: Sequence[str], X: Any, spread: float) -> bool:
        """If it casts its inputs, whether it would answer otherwise for these dtypes.

        ``spread`` is that of its usual outputs.
        """
        return False

    def minds_conversion(self, inputs: list[Any], X: Any) -> bool:
        """If it gets tensors for ``X``, whether it answers otherwise for ``inputs``.

        Those are the same rows, as the user holds them.
        """
        return False

    # Calling it.

    def opened(self, X: Any) -> "Library":
        """The library that calls and reads the model, if only an input can tell."""
        model = self.model
        has_methods = hasattr(model, "predict") or hasattr(model, "predict_proba")
        if callable(model) and not isinstance(model, type) and not has_methods:
            for package, name in _LIBRARIES_OF_FUNCTIONS.items():
                if package in sys.modules:
                    library = _load(name)(model, self.hints)
                    if library.claims_function(X):
                        return library
        if self.hints.needs_tensors:
            what = "A tuple or dict of inputs" if self.hints.bundle else "select"
            raise ValueError(
                f"{what} needs a torch module or a function of tensors; for a skorch "
                "net, pass net.module_. For any other model pass one table, and a "
                "function that returns one array."
            )
        return self

    def claims_function(self, X: Any) -> bool:
        """Whether the model, a bare function, is written for this library."""
        return False

    def predictor(self, X: Any) -> Predictor:
        """The ways to call the model. It is asked for before :meth:`read`."""
        predictor = predictor_of_model(self.model, X, self.hints.returns)
        owner = self.model.__self__ if inspect.ismethod(self.model) else None
        labels = library_of(owner).class_labels()
        if labels is None or predictor.classes is None or predictor.caveat:
            return predictor
        caveat = numbering_caveat(labels.tolist(), predictor.classes)
        return replace(predictor, caveat=caveat)

    def threshold(self, output: int | None = None) -> tuple[float, bool] | None:
        """Where a second class's label begins; and whether that is a probability.

        ``(0.3, True)`` is a probability of 0.3, and ``(1.0, False)`` a margin of 1.
        None stands for a probability of 0.5, or else a margin of 0. ``output`` picks
        one of several labels a row.
        """
        return None

    def margin_with_offset(self, X: Any, offsets: Array) -> Array | None:
        """The margin when each row has an offset; None if the model takes none."""
        return None

    def prediction_with_offset(self, X: Any, offsets: Array) -> Array | None:
        """The same after the link; None to have the link found from its outputs."""
        return None

    # Reading it.

    def read(self, X: Any, engine: str) -> Description | None:
        """The model in the pieces of ``skcig.extend``; None to use the black box.

        It describes the margin, if the predictor has one. ``engine`` is the explainer's
        parameter, and matters only where several engines would do. For a setting that
        cannot be reproduced exactly, raise ``UnsupportedModelError``.
        """
        return None

    def is_smooth(self) -> bool:
        """Whether it has gradients, so that even the black box blends its columns."""
        return False

    def categories(self, X: Any) -> Sequence[int] | Indices:
        """The positions of the columns that the model itself takes as codes."""
        return []

    def words(self, text: Text) -> Words:
        """One text, for a library that ``takes_texts``."""
        raise NotImplementedError

    @property
    def input_digest(self) -> str:
        """Equal for models that crop images alike, or split and mask texts alike."""
        return ""


def library_of(model: Any, hints: Hints | None = None) -> Library:
    """The library of a model, as far as its class tells."""
    if inspect.ismethod(model):
        owner = library_of(model.__self__, hints)
        if owner.scoring_method() == model.__name__:
            return owner
    if isinstance(model, partial) and not model.args:
        inner = library_of(model.func, hints)
        if inner.takes_texts or inner.takes_options:
            inner.options = model.keywords
            return inner
        if inner.model is not model.func and {*model.keywords} <= _IDLE_OPTIONS:
            return inner
    cls: type = type(model)
    return _library_class(cls)(model, hints)


def encoder_in(model: Any) -> Any:
    """The library of a Pipeline that gives its texts to a sentence encoder, or None."""
    if "sentence_transformers" not in sys.modules:
        return None
    return _load("transformers.sentences.Encoder").find(model)


def uses_gpu() -> bool:
    """Whether torch has begun to run on one."""
    return "torch" in sys.modules and bool(sys.modules["torch"].cuda.is_initialized())


def refusing_text_networks() -> AbstractContextManager[Any]:
    """A context that refuses, by name, any language model that is run in it."""
    if "transformers.modeling_utils" not in sys.modules:
        return nullcontext()
    return _load("transformers.sentences.refusing_text_networks")()


def has_learned(model: Any) -> bool:
    """scikit-learn's sign of a fit: an attribute whose name ends in an underscore.

    A user's class may instead hold a fitted model, that is not one of its parameters.
    """
    held = getattr(model, "__dict__", {})
    if any(name.endswith("_") for name in held):
        return True
    if package_of(type(model)) in library_of(model).trusted:
        return False
    parameters = inspect.signature(type(model).__init__).parameters
    parts = (part for name, part in held.items() if name not in parameters)
    return any(
        hasattr(part, "predict") and library_of(part).is_fitted() for part in parts
    )


def package_of(cls: type) -> str:
    return cls.__module__.partition(".")[0]


def class_name(cls: type) -> str:
    return f"{package_of(cls)}.{cls.__name__}"


@lru_cache(maxsize=1024)
def _library_class(cls: type) -> type[Library]:
    bases = cls.__mro__
    if hasattr(cls, "predict"):  # an estimator that is a module too goes by that
        bases = tuple(sorted(bases, key=lambda b: class_name(b) == "torch.Module"))
    for base in bases:
        for key in (class_name(base), package_of(base)):
            if key in _LIBRARIES:
                return _load(_LIBRARIES[key])
    return Library


def _load(name: str) -> Any:
    module, _, cls = name.rpartition(".")
    return getattr(import_module(f"skcig._libraries.{module}"), cls)

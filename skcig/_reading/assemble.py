"""From a model to an engine: read it into pieces, and those into parts, recursively.

Each model that is read is compared with the real one on the sample. If they differ,
or if there is no reader, the black box stands in for that model alone.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import _safe_indexing

from .._engines.base import Cuts, Engine, Member, UnsupportedModelError
from .._engines.composed import build as compose
from .._engines.composed import steps
from .._engines.linear import LinearEngine
from .._engines.links import Affine, Elementwise, Rowwise
from .._inputs import Encoding, Schema, as_table, dense
from .._model.adapters import predictor_of
from .._model.affine import is_known_affine, probe_affine
from .._model.anatomy import Anatomy, join, run_steps
from .._model.columnwise import Columnwise, Lineage
from .._model.outputs import choose_readout
from .._model.pipelines import Guessing, split_steps, width
from .._model.readouts import Classification, Margins, Readout
from .._model.space import Block, Space
from .._model.trust import is_library_model
from .._types import Array, issparse
from . import pieces
from .checking import Final, checked
from .gradients import JumpError
from .leaves import engine_of, link_of
from .mixing import read_step
from .opaque import call_member, opaque_member, opaque_model
from .parts import Part, kind_of, stages_of
from .registry import SMOOTH, entries_for

#: Segments are dense, and moving a step's inputs in turn costs their number squared.
MOST_COLUMNS = 2000

_OUTPUTS = {
    "predict": "auto",
    "predict_proba": "probability",
    "decision_function": "margin",
}


def _as_array(X: Any) -> Any:
    return X if issparse(X) else as_table(np.asarray(as_table(X)))


_AS_ARRAY = Columnwise(_as_array)


@dataclass(frozen=True)
class Assembler:
    """How to read one model.

    Attributes
    ----------
    engine : str
        The explainer's parameter. Its readers come first; "blackbox" takes the model
        as one, after its column-wise steps.
    guessing : Guessing
    composes : bool
        Whether to open meta-estimators.
    frameworks : bool
        Whether to read skorch, Keras and JAX models.
    """

    engine: str = "auto"
    guessing: Guessing = Guessing.ANY
    composes: bool = True
    frameworks: bool = True

    def model(self, anatomy: Anatomy, readout: Readout, X: Any, name: str = "") -> Part:
        """The part that gives the scores of ``readout`` for input like ``X``."""
        names = [join(name, own) for own in anatomy.names]
        final = Final(anatomy.final, readout.function, readout.method, names[-1])
        return self._behind(anatomy.steps, names[:-1], final, X)

    def describe(self, piece: Any, X: Any, name: str) -> Part:
        """The part for a description."""
        match piece:
            case Part():
                return piece
            case Final():
                return self._read(piece, X)
            case pieces.Model(columns=None):
                return self._member(piece, X, name)
            case pieces.Model():
                return self._member_of_columns(piece, X, name)
            case pieces.Chain():
                return self._chain(_named(piece.stages, name, ""), X)
            case pieces.Beside():
                members = _named(piece.members, name, "estimator")
                return Part.beside([self.describe(m, X, n) for n, m in members])
            case pieces.Sum():
                return self._sum(piece, X, name)
            case pieces.Passthrough():
                block = Block.of(_as_array(X)).after(
                    [_AS_ARRAY], Lineage.of(range(_narrow(X)))
                )
                return Part(
                    steps.Passthrough(),
                    Space((block,)),
                    np.arange(width(X)),
                    "composed",
                )
        engine = piece if isinstance(piece, Engine) else engine_of(piece, width(X))
        block = Block.of(X, interpolates=engine.has_gradient)
        part = Part.of(engine, block, 0)
        try:
            n_scores = part.scores(_safe_indexing(X, [0])).shape[1]
        except (IndexError, ValueError) as error:
            raise UnsupportedModelError(
                f"its parameters do not fit its input ({error})"
            ) from error
        return Part.of(engine, block, n_scores)

    def _behind(
        self,
        steps: Sequence[Any],
        names: Sequence[str],
        last: Any,
        X: Any,
        name: str = "",
    ) -> Part:
        """The part for some transformers, and the piece that follows them."""
        split = split_steps(steps, X, self.guessing)
        Z, n = run_steps(split.head, X), split.n_whole
        if split.tail:
            part = self._mixed(split.tail, names[n:], steps[n:], last, Z, name)
        else:
            part = self.describe(last, Z, name)
        stages = stages_of(names[:n], steps[:n], "columnwise") + part.stages
        part = replace(part, stages=stages, is_guess=part.is_guess or split.is_guess)
        return part.after(split.head, split.lineage)

    def _mixed(
        self,
        tail: Sequence[Any],
        names: Sequence[str],
        shown: Sequence[Any],
        last: Any,
        X: Any,
        name: str,
    ) -> Part:
        """The same where the first step mixes columns, and so bends the path."""
        # A guess can be checked only at the ends of a path, so none is made from here.
        inner = replace(self, guessing=Guessing.NONE)
        n, affine = self._affine_steps(tail, X)
        Z = run_steps(tail[:n], X)
        later = inner._behind(tail[n:], names[n:], last, Z, name)
        interpolates = affine is not None and n == len(tail) and _interpolates(later)
        too_wide = affine is None and width(X) > MOST_COLUMNS
        if isinstance(last, Final) and (too_wide or later.name == "blackbox"):
            reason = "it is called together with the model after it"
            own = later.stages[-1]
            if later.name != "blackbox":
                reason = f"a step mixes over {MOST_COLUMNS:,} columns"
                own = last.stage("blackbox", reason)
            stages = (*stages_of(names, shown, "blackbox", reason), own)
            certain = later.can_be_certain
            return opaque_model(
                tail,
                last,
                X,
                self.guessing,
                interpolates=interpolates,
                stages=stages,
                can_be_certain=certain,
            )

        encoded = later.space.categories(width(Z))
        if affine is None:
            step = read_step(tail[0], X, Z)
            block = Block.of(X, step.sources[encoded & (step.sources != steps.MIXED)])
            stages = stages_of(
                names[:1],
                shown[:1],
                "segments",
                "it mixes columns, which bends the path",
            )
            first = Part(step, Space((block,)), step.sources, "composed", stages)
            part = first.then(later, Z, np.asarray(step.mixes), Cuts.BENDS)
        else:
            engine = LinearEngine(dense(affine.matrix), affine.offset)
            first = Part.of(
                engine,
                Block.of(X, interpolates=interpolates),
                width(Z),
                stages=stages_of(names[:n], shown[:n], "linear"),
                is_guess=not all(map(is_known_affine, tail[:n])),
            )
            part = first.then(later, Z, np.ones(width(X), dtype=bool), Cuts.NONE)
            part = replace(part, name=later.name if later.is_direct else "composed")
        return replace(part, precision=max(part.precision, _precision(X)))

    def _affine_steps(self, tail: Sequence[Any], X: Any) -> tuple[int, Affine | None]:
        """How many steps to take as one stage, and their map if they are affine."""
        known = next(
            (i for i, s in enumerate(tail) if not is_known_affine(s)), len(tail)
        )
        for n in {len(tail) if self.guessing else known: 0, known: 0}:
            if n and (affine := probe_affine(tail[:n], X)):
                return n, affine
        return 1, None

    def _read(self, final: Final, X: Any) -> Part:
        """A model with no steps before it, by the first reader that takes it."""
        # An SVC of many classes is a kernel machine too, though no engine reads it.
        is_smooth, objection, part = hasattr(final.model, "support_vectors_"), "", None
        codes = None
        for entry in sorted(
            entries_for(final.model), key=lambda e: e.family != self.engine
        ):
            if not self._uses(entry.family):
                continue
            try:
                if (description := entry.reader(final.model, X)) is None:
                    continue
                piece = final.piece_of(description)
                part = checked(self.describe(piece, X, final.name), final, X)
            except UnsupportedModelError as error:
                objection = str(error)
                codes = error.codes if isinstance(error, JumpError) else None
            except Exception as error:
                if not entry.family:  # the user's own reader, which the user can mend
                    raise
                objection = (
                    f"its reader does not know this release or setting ({error!r:.200})"
                )
            is_smooth |= entry.family in SMOOTH and codes is None
            break
        if self.engine == "blackbox":
            stage = final.stage("blackbox", "engine='blackbox' asks for it")
        elif part is None:
            reason = objection or f"no engine reads a {kind_of(final.model)}"
            stage = replace(final.stage("blackbox", reason), objection=bool(objection))
        else:
            return part
        certain = part is None or part.can_be_certain
        return opaque_model(
            (),
            final,
            X,
            self.guessing,
            interpolates=is_smooth,
            codes=codes,
            stages=(stage,),
            can_be_certain=certain,
        )

    def _uses(self, family: str) -> bool:
        if self.engine == "blackbox" and family == "trees":
            return False  # the others still tell how the path and the logits go
        if family == "gradient":
            return self.frameworks
        return self.composes or family in (*SMOOTH, "trees")

    def _member(self, piece: pieces.Model, X: Any, name: str) -> Part:
        """What one method of a model inside the model returns."""
        model, method = piece.estimator, piece.method
        anatomy = Anatomy.of(model)
        Z = run_steps(anatomy.steps, X)
        is_label = method == "predict" and is_classifier(model)
        try:
            predictor = predictor_of(anatomy.final, Z, frameworks=self.frameworks)
            readout = choose_readout(
                predictor, anatomy.target_transforms, Z, output=_OUTPUTS[method]
            )
        except ValueError:  # such as a member that has seen one class only
            return opaque_member(piece, X, name, self.guessing)
        part = self.model(anatomy, readout, X, name)
        if is_label and isinstance(readout, Classification):
            link = Elementwise if readout.n_scores == 1 else Rowwise
            part = part.linked(link(partial(_predicted, readout), False), 1)
            if (part.scores(X) != call_member(piece, X)).any():  # it has a threshold
                return opaque_member(piece, X, name, self.guessing)
            return replace(part, can_be_certain=True)
        part = part.linked(readout.link, readout.n_scores)
        is_guess = part.is_guess or (
            predictor.margin is not None and not is_library_model(anatomy.final)
        )
        can_be_certain = part.can_be_certain and not isinstance(readout, Margins)
        return replace(part, is_guess=is_guess, can_be_certain=can_be_certain)

    def _member_of_columns(self, piece: pieces.Model, X: Any, name: str) -> Part:
        columns, array = np.asarray(piece.columns, np.intp), _as_array(X)
        part = self._member(replace(piece, columns=None), array[:, columns], name)
        if part.is_direct and not np.array_equal(columns, range(width(X))):
            # Members of a bag then share one block, whichever columns each has.
            (own,), member = (
                part.space.blocks,
                Member(part.engine, columns, part.n_scores),
            )
            block = Block.of(array, columns[own.encoded], interpolates=own.interpolates)
            if not block.steps:
                engine = compose.beside([member], width(X))
                part = replace(part, engine=engine, space=Space((block,)))
                columns = np.arange(width(X))
        if not np.array_equal(columns, range(width(X))):
            part = part.after(
                [Columnwise(lambda A: A[:, columns])], Lineage.of(columns)
            )
        if isinstance(X, np.ndarray) or issparse(X):
            return part
        return part.after([_AS_ARRAY], Lineage.of(range(width(X))))

    def _sum(self, piece: pieces.Sum, X: Any, name: str) -> Part:
        parts = [
            self.describe(m, X, n) for n, m in _named(piece.members, name, "estimator")
        ]
        weights = (
            np.ones(len(parts)) if piece.weights is None else np.ravel(piece.weights)
        )
        k = parts[0].n_scores
        if len(weights) != len(parts) or any(part.n_scores != k for part in parts):
            raise UnsupportedModelError("its members differ in their number of scores")
        total = Affine(np.kron(weights[:, None], np.eye(k)), np.zeros(k))
        # One member that is never certain keeps a mean from being so.
        can_be_certain = all(p.can_be_certain for p, w in zip(parts, weights) if w)
        return replace(
            Part.beside(parts).linked(total, k), can_be_certain=can_be_certain
        )

    def _chain(self, stages: list[tuple[str, Any]], X: Any) -> Part:
        names, parts = zip(*stages)
        if n := next(
            i for i, p in enumerate((*parts, None)) if not hasattr(p, "transform")
        ):
            if n == len(parts):
                raise UnsupportedModelError("its description ends with a transformer")
            later_stages = pieces.Chain(_Named(stages[n:]))
            return self._behind(parts[:n], names[:n], later_stages, X)
        part, rest = self.describe(parts[0], X, names[0]), stages[1:]
        while rest and isinstance(link := rest[0][1], pieces.Link):
            n_scores = np.shape(link.function(part.scores(_safe_indexing(X, [0]))))[1]
            part, rest = part.linked(link_of(link), n_scores), rest[1:]
            certain = (
                part.can_be_certain
                if link.can_be_certain is None
                else link.can_be_certain
            )
            part = replace(part, name="composed", can_be_certain=certain)
        if not rest:
            return part
        Z = _output(part, X)
        later = replace(self, guessing=Guessing.NONE)._chain(rest, Z)
        if later.name == "linear" and not later.stages:  # it only places the scores
            later = replace(later, can_be_certain=part.can_be_certain)
        cuts = Cuts.NONE if part.engine.is_affine else Cuts.COUPLING
        return part.then(later, Z, np.ones(part.space.width, dtype=bool), cuts)


class _Named(list[tuple[str, Any]]):
    """Pieces that have their full names already."""


def _named(members: Any, parent: str, prefix: str) -> list[tuple[str, Any]]:
    if isinstance(members, _Named):
        return members
    if isinstance(members, Mapping):
        return [(join(parent, name), member) for name, member in members.items()]
    return [(join(parent, prefix and f"{prefix}{i}"), m) for i, m in enumerate(members)]


def _interpolates(part: Part) -> bool:
    return all(block.interpolates for block in part.space.blocks)


def _precision(X: Any) -> float:
    dtypes = getattr(as_table(X), "dtypes", None)
    dtypes = [X.dtype] if dtypes is None else list(dtypes)
    return float(np.finfo(np.float32).eps) * any(d == np.float32 for d in dtypes)


def _narrow(X: Any) -> int:
    if width(X) > MOST_COLUMNS:
        raise UnsupportedModelError(f"it passes over {MOST_COLUMNS:,} columns through")
    return width(X)


def _predicted(readout: Classification, scores: Array) -> Array:
    return readout.predicted(scores)[:, None].astype(np.float64)


def _output(part: Part, X: Any) -> Any:
    """A part's scores as the next model is given them: objects, if any are text."""
    points, layout = part.locate(X)
    values, levels = steps.transform(part.engine, dense(points), layout)
    if not levels:
        return values
    schema = Schema(np.empty((0, values.shape[1]), dtype=object), values.shape[1:])
    return Encoding(schema, levels).decode(values)

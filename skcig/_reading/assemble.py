"""From a model to an engine: read it into pieces, and those into parts, recursively.

Each model that is read is compared with the real one on the sample. If they differ,
or if there is no reader, the black box stands in for that model alone.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from sklearn.base import is_classifier
from sklearn.preprocessing import FunctionTransformer

from .._engines.base import Cuts, Engine, Member, UnsupportedModelError
from .._engines.blackbox import BlackBoxEngine
from .._engines.composed import build as compose
from .._engines.composed import steps
from .._engines.composed.beside import PLAIN
from .._engines.composed.segments import Roughness, roughness_of
from .._engines.linear import LinearEngine, RoundedAsSteps
from .._engines.links import Affine, Elementwise, Rowwise
from .._inputs import Encoding, Schema, as_table, dense, take_rows
from .._model import pieces
from .._model.affine import is_known_affine, probe_affine, run_on_points
from .._model.anatomy import Anatomy, join, run_steps
from .._model.codes import takes_as_codes
from .._model.columnwise import Lineage, width
from .._model.opening import open_model
from .._model.outputs import choose_readout
from .._model.pieces import Columnwise
from .._model.pipelines import declared_codes, encoded_columns, split_steps
from .._model.readouts import Classification, Margins, Regression
from .._model.registry import registered
from .._model.space import Block, Space
from .._model.trust import is_trusted
from .._types import Array, issparse
from .checking import Final, checked
from .gradients import JumpError
from .leaves import engine_of, link_of
from .mixing import read_step
from .opaque import call_member, opaque_member, opaque_model
from .parts import Part, kind_of, stages_of
from .registered import own_description

#: Segments are dense, and moving a step's inputs in turn costs their number squared.
MOST_COLUMNS = 2000

#: Transformers, each with its name.
Steps: TypeAlias = Sequence[tuple[str, Any]]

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
    """How to read one model."""

    #: The explainer's parameter. Its readers come first; "blackbox" takes the model as
    #: one, after its column-wise steps.
    engine: str = "auto"
    #: Whether a step of an unknown class counts as column-wise, or affine, if it looks
    #: so.
    guesses: bool = True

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
                columns = np.arange(_narrow(X))
                space = Space((Block.of(_as_array(X)),))
                part = Part(steps.PassthroughEngine(), space, columns, "composed")
                return _on_array(part, X)
        engine = piece if isinstance(piece, Engine) else engine_of(piece, width(X))
        block = Block.of(X, interpolates=engine.has_gradient)
        part = Part.of(engine, block, 0)
        try:
            n_scores = part.scores(take_rows(X, [0])).shape[1]
        except (IndexError, ValueError) as error:
            raise UnsupportedModelError(
                f"its parameters do not fit its input ({error})"
            ) from error
        return Part.of(engine, block, n_scores)

    def behind(self, steps: Steps, last: Any, X: Any, name: str = "") -> Part:
        """The part for some transformers, and the piece that follows them."""
        split = split_steps([step for _, step in steps], X, self.guesses)
        Z, n = run_steps(split.head, X), split.n_whole
        if split.tail:
            part = self._mixed(split.tail, steps[n:], last, Z, name)
        else:
            part = self.describe(last, Z, name)
        stages = stages_of(steps[:n], "columnwise") + part.stages
        part = replace(part, stages=stages, is_guess=part.is_guess or split.is_guess)
        return part.after(split.head, split.lineage)

    def _mixed(
        self, tail: Sequence[Any], shown: Steps, last: Any, X: Any, name: str
    ) -> Part:
        """The same where the first step mixes columns, and so bends the path.

        ``shown`` are the user's own steps, of whose first ``tail`` may hold a part.
        """
        # A guess can be checked only at the ends of a path, so none is made from here.
        inner = replace(self, guesses=False)
        n, affine = self._affine_steps(tail, X)
        Z = run_steps(tail[:n], X)
        later = inner.behind(shown[n:], last, Z, name)
        interpolates = affine is not None and n == len(tail) and _interpolates(later)
        too_wide = affine is None and width(X) > MOST_COLUMNS
        codes, levels = declared_codes(tail[:n], X), later.space.categories(width(Z))
        if not too_wide and (affine is None or levels.any()):
            function = partial(run_steps, tail[:n])
            codes |= takes_as_codes(function, X, codes, levels, is_step=True)
        if isinstance(last, Final) and (too_wide or later.is_black_box):
            reason = "it is called together with the model after it"
            own = later.stages[-1]
            if not later.is_black_box:
                reason = f"a step mixes over {MOST_COLUMNS:,} columns"
                own = last.stage("blackbox", reason)
            whole = opaque_model(
                tail,
                last,
                X,
                self.guesses,
                interpolates=interpolates,
                codes=np.flatnonzero(codes),
                stages=(*stages_of(shown, "blackbox", reason), own),
                can_be_certain=later.can_be_certain,
            )
            return whole.feeding(later, tail[:n], X, Z)

        if affine is None:
            step = read_step(tail[0], X, Z, rounds=not later.engine.has_gradient)
            if self.guesses and isinstance(last, Final):  # `later` guessed no encoder
                codes |= encoded_columns(tail, last.library, X, True)
            block = Block.of(X, np.flatnonzero(codes))
            reason = "it mixes columns, which bends the path"
            stages = stages_of(shown[:1], "segments", reason)
            first = Part(step, Space((block,)), step.sources, "composed", stages)
            first = first.feeding(later, tail[:1], X, Z)
            part = first.then(later, Z, np.asarray(step.mixes), Cuts.BENDS)
            if _is_quicker_whole(tail[0], later):
                part = replace(part, engine=compose.trying_black_box(part.engine))
        else:
            engine = LinearEngine(dense(affine.matrix), affine.offset)
            if not later.engine.has_gradient:
                call = partial(run_on_points, tail[:n], Encoding.of(X), singles=True)
                engine = RoundedAsSteps(engine.coef, engine.intercept, steps=call)
            first = Part.of(
                engine,
                Block.of(X, np.flatnonzero(codes), interpolates=interpolates),
                width(Z),
                stages=stages_of(shown[:n], "linear"),
                is_guess=not all(map(is_known_affine, tail[:n])),
            )
            first = first.feeding(later, tail[:n], X, Z)
            part = first.then(later, Z, np.ones(width(X), dtype=bool), Cuts.NONE)
            part = replace(part, name=later.name if later.is_direct else "composed")
        return replace(part, precision=max(part.precision, _precision(X)))

    def _affine_steps(self, tail: Sequence[Any], X: Any) -> tuple[int, Affine | None]:
        """How many steps to take as one stage, and their map if they are affine."""
        known = next(
            (i for i, s in enumerate(tail) if not is_known_affine(s)), len(tail)
        )
        longest_first = [len(tail), known] if self.guesses else [known]
        for n in dict.fromkeys(longest_first):
            if n and (affine := probe_affine(tail[:n], X)):
                return n, affine
        return 1, None

    def _read(self, final: Final, X: Any) -> Part:
        """A model with no steps before it, by the first reader that takes it."""
        part, failure, codes = None, "", None
        try:
            if (piece := self._piece(final, X)) is not None:
                part = checked(self.describe(piece, X, final.name), final, X)
        except UnsupportedModelError as error:
            failure = str(error)
            codes = error.codes if isinstance(error, JumpError) else None
        except Exception as error:
            if registered(final.library.model):  # the user can mend a reader of theirs
                raise
            failure = (
                f"its reader does not know this release or setting ({error!r:.200})"
            )
        if self.engine == BlackBoxEngine.name:
            stage = final.stage("blackbox", "engine='blackbox' asks for it")
            stage = replace(stage, was_read=part is not None)
        elif part is None:
            reason = failure or f"no engine reads a {kind_of(final.library.model)}"
            stage = final.stage("blackbox", reason, deserves_warning=bool(failure))
        elif _gains_nothing(part):
            stage = final.stage(
                "blackbox", "its link bends, and no engine reads its members"
            )
        else:
            return part
        whole = opaque_model(
            (),
            final,
            X,
            self.guesses,
            interpolates=final.library.is_smooth() and codes is None,
            codes=codes,
            stages=(stage,),
            can_be_certain=part is None or part.can_be_certain,
        )
        if part is None or final.library.is_smooth():
            return whole
        # The path must not depend on the engine, and the members know it best.
        return whole.marked(part.space.categories(width(X)), part.space.sentinels(X))

    def _piece(self, final: Final, X: Any) -> Any:
        """The description of the wanted scores: the user's own, or the library's."""
        model = final.library.model
        if not registered(model) or (own := own_description(model, X)) is None:
            description = final.library.read(X, self.engine)
            return None if description is None else final.piece_of(description)
        readout = final.readout
        # The user describes a regressor's prediction, but its margin may be wanted.
        is_margin = isinstance(readout, Regression) and (
            readout.own is not None or readout.output == "margin"
        )
        if is_margin and (split := pieces.before_last_link(own)):
            return split[0]
        return final.piece_of(own)

    def _member(self, piece: pieces.Model, X: Any, name: str) -> Part:
        """What one method of a model inside the model returns."""
        model, method = piece.estimator, piece.method
        anatomy = Anatomy.of(model)
        Z = run_steps(anatomy.steps, X)
        is_label = method == "predict" and is_classifier(model)
        try:
            library, predictor = open_model(anatomy.final, Z)
            readout = choose_readout(
                predictor, anatomy.target_transforms, Z, output=_OUTPUTS[method]
            )
        except ValueError:  # such as a member that has seen one class only
            return opaque_member(piece, X, name, self.guesses)
        *before, own = (join(name, inner) for inner in anatomy.names)
        final = Final(library, readout, own)
        part = self.behind(list(zip(before, anatomy.steps)), final, X)
        if is_label and isinstance(readout, Classification):
            link = Elementwise if readout.n_scores == 1 else Rowwise
            part = part.linked(link(partial(_predicted, readout), False), 1)
            if (part.scores(X) != call_member(piece, X)).any():  # it has a threshold
                return opaque_member(piece, X, name, self.guesses)
            return replace(part, can_be_certain=True)
        part = part.linked(readout.link, readout.n_scores)
        is_guess = part.is_guess or (
            predictor.margin is not None and not is_trusted(anatomy.final)
        )
        can_be_certain = part.can_be_certain and not isinstance(readout, Margins)
        return replace(part, is_guess=is_guess, can_be_certain=can_be_certain)

    def _member_of_columns(self, piece: pieces.Model, X: Any, name: str) -> Part:
        columns, array = np.asarray(piece.columns, np.intp), _as_array(X)
        part = self._member(replace(piece, columns=None), array[:, columns], name)
        if part.is_direct and not np.array_equal(columns, range(width(X))):
            # Members of a bag then share one block, whichever columns each has.
            (own,) = part.space.blocks
            member = Member(part.engine, columns, part.n_scores)
            block = Block.of(array, columns[own.encoded], interpolates=own.interpolates)
            sentinels = own.sentinels.moved(np.arange(len(columns)), columns)
            block = replace(block, sentinels=sentinels)
            if not block.steps:
                engine = compose.beside([member], width(X))
                part = replace(part, engine=engine, space=Space((block,)))
                columns = np.arange(width(X))
        if not np.array_equal(columns, range(width(X))):
            part = part.after(
                [Columnwise(lambda A: A[:, columns])], Lineage.of(columns)
            )
        return _on_array(part, X)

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
            return self.behind(stages[:n], later_stages, X)
        part, rest = self.describe(parts[0], X, names[0]), stages[1:]
        while rest and isinstance(link := rest[0][1], pieces.Link):
            n_scores = np.shape(link.function(part.scores(take_rows(X, [0]))))[1]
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
        later = replace(self, guesses=False)._chain(rest, Z)
        if later.engine.is_affine and not later.stages:  # it only places the scores
            later = replace(later, can_be_certain=part.can_be_certain)
        cuts = Cuts.NONE if part.engine.is_affine else Cuts.COUPLING
        part = part.feeding(later, (), X, Z)
        return part.then(later, Z, np.ones(part.space.width, dtype=bool), cuts)


class _Named(list[tuple[str, Any]]):
    """Pieces that have their full names already."""


def _named(members: Any, parent: str, prefix: str) -> list[tuple[str, Any]]:
    if isinstance(members, _Named):
        return members
    if isinstance(members, Mapping):
        return [(join(parent, name), member) for name, member in members.items()]
    return [(join(parent, prefix and f"{prefix}{i}"), m) for i, m in enumerate(members)]


def _on_array(part: Part, X: Any) -> Part:
    """A part that takes an array, for an input that may be a frame."""
    if isinstance(X, np.ndarray) or issparse(X):
        return part
    return part.after([_AS_ARRAY], Lineage.of(range(width(X))))


def _gains_nothing(part: Part) -> bool:
    """Whether it is a rough link of black boxes, whose jumps segments would miss."""
    if {stage.engine for stage in part.stages} != {"composed", "blackbox"}:
        return False
    return roughness_of(part.engine, PLAIN) is Roughness.BOTH_JUMP


def _interpolates(part: Part) -> bool:
    return all(block.interpolates for block in part.space.blocks)


def _is_quicker_whole(step: Any, later: Part) -> bool:
    """Whether to call a mixing step together with the linear model after it.

    A library's step mixes all its inputs, into outputs that may be many. Segments move
    the inputs in turn as the black box does, and follow every output besides. A step of
    the user's own tends to mix only a few, and may hold flags, which segments find.
    """
    is_linear = later.engine.unlinked()[0].is_affine
    has_bins = later.space.lineage.kinds.any()
    is_own = not is_trusted(step) or isinstance(step, FunctionTransformer)
    return is_linear and not has_bins and not is_own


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

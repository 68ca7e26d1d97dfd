"""A chain of defense stages, sorted by the point at which each acts."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from torch import Tensor

from testbed.controls import UNDEFENDED
from testbed.errors import InputError, listing
from testbed.models.base import Model
from testbed.plugins.context import Memory
from testbed.plugins.defense import (
    POINTS,
    Adapter,
    Adjuster,
    Aggregator,
    Augmenter,
    Broadcaster,
    Calibrator,
    Codec,
    Defense,
    Deployer,
    Dispatcher,
    Exchange,
    Feedback,
    Filter,
    Loss,
    Objective,
    Personaliser,
    Reporter,
    Robust,
    ServerStep,
    Wrapper,
)
from testbed.plugins.updates import Updates
from testbed.training import Training

Memories = defaultdict[str, Memory]
"""One party's, by stage."""


class Pipeline:
    """`f` is how many attackers a round to assume, in `Robust` stages that set none."""

    def __init__(self, chain: Sequence[Defense], f: int) -> None:
        self.f = f
        whole = list(_with_parts(chain, {stage.name for stage in chain}))
        if not any(isinstance(stage, Aggregator) for stage in whole):
            rules = filter(None, (stage.default_rule for stage in whole))
            whole.append(Aggregator.from_spec(next(rules, UNDEFENDED)))
        _refuse_repeats(whole)
        self._chain = [stage.within(whole) for stage in whole if _points(stage)]

        self.exchanges: list[Exchange] = self._at(Exchange)
        self.broadcasters: list[Broadcaster] = self._at(Broadcaster)
        self.dispatcher: Dispatcher | None = self._only(Dispatcher)
        self.personaliser: Personaliser | None = self._only(Personaliser)
        self.augmenters: list[Augmenter] = self._at(Augmenter)
        self.calibrators: list[Calibrator] = self._at(Calibrator)
        self.loss: Loss | None = self._only(Loss)
        self.objectives: list[Objective] = self._at(Objective)
        self.reporters: list[Reporter] = self._at(Reporter)
        self.adjusters: list[Adjuster] = self._at(Adjuster)
        self.feedback: Feedback | None = self._only(Feedback)
        self.codecs: list[Codec] = self._at(Codec)
        self.filters: list[Filter] = self._at(Filter)
        self.wrapper: Wrapper | None = self._only(Wrapper)
        self.aggregator: Aggregator = self._only(Aggregator)
        self.steps: list[ServerStep] = self._at(ServerStep)
        self.deployer: Deployer | None = self._only(Deployer)
        if self.loss and self.calibrators:
            raise InputError(
                f"{self.calibrators[0].name} shifts the cross-entropy, which {self.loss.name} "
                "replaces. Remove one."
            )
        elsewhere = isinstance(self.aggregator, Exchange | Broadcaster | Filter | ServerStep)
        if self.wrapper and elsewhere:
            raise InputError(
                f"{self.wrapper.name} would run {self.aggregator.name} on parts of an update, "
                "apart from the rest of what that stage does on the server. Remove one."
            )

    @property
    def chain(self) -> list[Defense]:
        """As written, with all that was left to defaults filled in."""
        return [s.replace(f=self._f(s)) if isinstance(s, Robust) else s for s in self._chain]

    @property
    def stages(self) -> list[Defense]:
        """In the order in which they first act."""
        return sorted(self.chain, key=_points)

    @property
    def personalised(self) -> bool:
        """Whether each client has a model of its own, and there is no global one to score."""
        return bool(self.dispatcher or self.personaliser)

    def adapt(self, model: Model, training: Training) -> tuple[Model, Training]:
        for stage in self._at(Adapter):
            model, training = (
                stage.adapt_model(model.model_copy(deep=True)),
                stage.adapt_training(training),
            )
        return model, training

    def objection(self, clients: int) -> str | None:
        """Why the chain cannot run with so many clients a round. A stage's own `f` must fit."""
        reasons, passing = [], clients
        for stage in sorted(self._chain, key=lambda stage: _points(stage)[-1]):
            if objection := stage.objection(passing, f := self._f(stage)):
                merged = " once they are merged" if passing != clients else ""
                reasons.append(f"{stage.name} with f={f} {objection}{merged}")
                if isinstance(stage, Robust) and stage.f is not None:
                    raise InputError(f"{reasons[-1]}. Change f or the number of clients.")
            passing = stage.passes(passing) if isinstance(stage, Filter) else passing
        return reasons[0] if reasons else None

    def filter(
        self, updates: Updates, set_aside: int, memories: Memories
    ) -> tuple[Updates | None, int]:
        """What is left, or None if too little was for some filter; and the new `set_aside`."""
        for position, stage in enumerate(self.filters):
            if (f := self._workable_f(stage, len(updates), set_aside)) is None:
                return None, set_aside
            repeats = sum(earlier.name == stage.name for earlier in self.filters[:position])
            expected, memory = stage.passes(len(updates)), memories[stage.name + "'" * repeats]
            updates = stage.filter(updates.replace(f=f, memory=memory))
            if not isinstance(updates, Updates):
                raise TypeError(f"{stage.name} must return Updates, such as updates.select(mask)")
            set_aside += max(0, expected - len(updates))
        return updates, set_aside

    def aggregate(self, updates: Updates, set_aside: int, memories: Memories) -> Tensor | None:
        """The round's one update, or None if too few are left and the model must stay put."""
        kept, set_aside = self.filter(updates, set_aside, memories)
        if kept is None:
            return None
        if (f := self._workable_f(self.aggregator, len(kept), set_aside)) is None:
            return None

        def given_to(stage: Defense, f: int) -> Updates:
            return kept.replace(f=f, memory=memories[stage.name])

        rule, like = self.aggregator, updates.matrix[0]
        if self.wrapper:
            change = checked(self.wrapper.wrap(rule, given_to(self.wrapper, f)), like, self.wrapper)
        else:
            change = checked(rule.aggregate(given_to(rule, f)), like, rule)
        for stage in self.steps:
            if (f := self._workable_f(stage, len(kept), set_aside)) is None:
                return None
            change = checked(stage.step(change, given_to(stage, f)), like, stage)
        return change

    def _at(self, point: type[Defense]) -> list[Any]:
        return [stage for stage in self._chain if isinstance(stage, point)]

    def _only(self, point: type[Defense]) -> Any:
        if len(stages := self._at(point)) > 1:
            role, names = point.__name__.lower(), listing(stage.name for stage in stages)
            raise InputError(f"a chain takes one {role}, not {names}. Give each its own label.")
        return stages[0] if stages else None

    def _f(self, stage: Defense) -> int:
        if not isinstance(stage, Robust):
            return 0
        return self.f if stage.f is None else stage.f

    def _workable_f(self, stage: Defense, clients: int, set_aside: int) -> int | None:
        """If the precondition fails, count those who were set aside among the attackers."""
        choices = (self._f(stage), max(0, self._f(stage) - set_aside))
        return next((f for f in choices if clients and not stage.objection(clients, f)), None)


def checked(update: object, like: Tensor, stage: Defense) -> Tensor:
    if not isinstance(update, Tensor) or update.shape != like.shape:
        raise TypeError(f"{stage.name} must return a tensor of shape {tuple(like.shape)}")
    return update.detach().to(like.dtype)


def _points(stage: Defense) -> list[int]:
    return [position for position, point in enumerate(POINTS) if isinstance(stage, point)]


def _with_parts(chain: Sequence[Defense], present: set[str]) -> Iterator[Defense]:
    for stage in chain:
        parts = stage.brings()
        if not parts and not _points(stage):
            raise InputError(f"{stage.name} does nothing. Subclass Aggregator, Filter or the like.")
        missing = [part for part in parts if part.name not in present]
        present.update(part.name for part in missing)
        yield from _with_parts(missing, present)
        yield stage


def _refuse_repeats(chain: list[Defense]) -> None:
    """A stage's name is the key to its reports and its memory. Only a plain filter may recur."""
    names = Counter(stage.name for stage in chain if _points(stage) != [POINTS.index(Filter)])
    for name, count in names.items():
        if count > 1:
            raise InputError(f"{name} occurs twice in the chain. Keep one.")
    summaries = Counter(stage.summary_name for stage in chain if isinstance(stage, Exchange))
    for name, count in summaries.items():
        if count > 1:
            raise InputError(f"two stages exchange {name}. Give each its own label.")

"""A fitted model together with its split, and all else that is known of its data."""

import dataclasses
import functools
import json
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import ArrayLike, Float
from scipy import sparse

from consistency_jax.common.errors import InputError, unknown_name
from consistency_jax.common.progress import Progress
from consistency_jax.common.results import PlottedResult

from .config.extensions import NO_EXTENSIONS, Extensions
from .config.fields import InclusionSettings
from .config.settings import TrainConfig
from .data.dataset import Dataset
from .data.features import ItemFeatures
from .data.groups import Groups
from .data.left_out import LeftOut, all_left_out
from .data.splits import PARTS, WHOLE, Split, first_items
from .evaluation.lists import Request
from .evaluation.metric_names import Metrics
from .evaluation.protocol import Evaluation, evaluate_model
from .evaluation.rankings import CUTOFF, Rankings, held_out_part, rank_items
from .inclusion.effects import inclusion_effects
from .inclusion.offsets import Inclusion, solve_inclusion, with_offsets
from .inclusion.targets import Targets
from .models.baselines import Arrays, baseline_model
from .models.encoding import ENCODERS
from .models.fitted import FittedModel, PastValidation, check_may_judge, has_read_validation
from .models.towers import Encoding, Parameters
from .provenance import versions
from .serving.moments import AtMoment, timed
from .serving.new_items import check_takes_features, new_items, with_feature_rows
from .serving.towers import TowerModel
from .serving.vectors import Whitened, all_vectors, encodings_of, fixed_vectors
from .training.loop import History

# Below any score, and far from an overflow.
_OUT_OF_SIGHT = -1e9
# Visitors are imitated by the first few items of known users.
_VISITORS_ITEMS = 5
_KEPT_MOMENTS = 4
DESCRIBED = ("groups", "titles", "artists", "user_groups", "sources")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Run(PlottedResult):
    """A fitted model with all that is needed to evaluate, serve and export it."""

    split: Split
    config: TrainConfig | None = None
    """With every setting that the model reads. None for a model from elsewhere."""
    params: Parameters | Arrays | None = None
    """As they were after `best_epoch`. A baseline has its arrays, by name."""
    given: FittedModel | None = None
    """A model from elsewhere, or the vectors that were stored in place of your code."""
    own: Extensions = NO_EXTENSIONS
    """Your own towers, terms and mask. They are never stored."""
    custom: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """What is stored of them, as plain data; or `model`, the name of a model from elsewhere."""
    seed: int = 0
    split_seed: int = 0
    best_epoch: int = 0
    history: History = dataclasses.field(default_factory=list)
    inclusion: Inclusion | None = None
    groups: Groups | None = None
    user_groups: Groups | None = None
    titles: tuple[str, ...] | None = None
    artists: Groups | None = None
    left_out: LeftOut | None = None
    features: ItemFeatures | None = None
    """Of each item. Those with no training pair have their rows from them."""
    dropped: Mapping[str, int] = dataclasses.field(default_factory=dict)
    """Input rows that are in no part of the split, by reason."""
    sources: tuple[dict[str, Any], ...] = ()
    versions: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """Of the software that trained it, and its device."""
    recorded: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """Under a split by date, figures that only training could measure: `validation`, of the model
    that had not learnt from it, `new_users`, and the count of all `later_pairs`."""

    @classmethod
    def from_training(
        cls,
        dataset: Dataset,
        split: Split,
        config: TrainConfig,
        seed: int,
        split_seed: int,
        params: Parameters | Arrays,
        best_epoch: int,
        history: History,
        own: Extensions = NO_EXTENSIONS,
    ) -> "Run":
        """A run that takes all that is known of the data from `dataset`."""
        plain = cls(
            split=split,
            config=config.for_split(split),
            params=params,
            own=own,
            custom=own.description(),
            seed=seed,
            split_seed=split_seed,
            best_epoch=best_epoch,
            history=history,
            features=dataset.features,
            **_known_of(dataset),
        )
        plain.plain_model()
        return plain.with_new_items().with_inclusion(config.inclusion)

    @classmethod
    def from_model(
        cls,
        model: FittedModel,
        data: Dataset | Split,
        *,
        name: str | None = None,
        seed: int = 0,
        split_seed: int = 0,
    ) -> "Run":
        """Any `FittedModel` that was fitted on the training part of a split.

        A `Dataset` stands for its `split(split_seed)`, and brings its groups and titles.
        """
        split = data if isinstance(data, Split) else data.split(split_seed)
        name = name or type(model).__name__
        _check_scores(model, split, name)
        seeds: dict[str, Any] = {"seed": seed, "split_seed": split_seed}
        return cls(split=split, given=model, custom={"model": name}, **seeds | _known_of(data))

    @classmethod
    def from_vectors(
        cls,
        user_vectors: Float[ArrayLike, "users width"],
        item_vectors: Float[ArrayLike, "items width"],
        data: Dataset | Split,
        *,
        name: str = "vectors",
        seed: int = 0,
        split_seed: int = 0,
    ) -> "Run":
        """`from_model` for vectors whose inner product is the score. Rows follow the data's ids.

        >>> from protomf_jax import synthetic_dataset
        >>> data = synthetic_dataset(users=200, items=150)
        >>> counts = data.split().train.sum(0)[:, None]
        >>> Run.from_vectors(np.ones((200, 1)), counts, data).evaluate().full.users
        200
        """
        split = data if isinstance(data, Split) else data.split(split_seed)
        model = fixed_vectors(user_vectors, item_vectors, split)  # type: ignore[arg-type]
        run = cls.from_model(model, split, name=name, seed=seed, split_seed=split_seed)
        return dataclasses.replace(run, **_known_of(data))

    @property
    def is_refitted(self) -> bool:
        """Whether it trained on all the data. `history` is then that of choosing the epoch."""
        return self.split.kind == WHOLE

    @property
    def is_updated(self) -> bool:
        """Whether an update has read files into it."""
        return any("update" in source for source in self.sources)

    @property
    def is_imported(self) -> bool:
        """Whether the model was fitted elsewhere."""
        return self.config is None

    @property
    def name(self) -> str:
        """The model's: as in `config`, or that of your towers' class, or the one that you gave."""
        return self.custom.get("towers", self.config.model) if self.config else self.custom["model"]

    @property
    def aims(self) -> InclusionSettings:
        """The settings of inclusion."""
        return self.inclusion.settings if self.inclusion else self.config or InclusionSettings()

    @property
    def recipe(self) -> tuple:
        """Equal for runs that can only be seeds of one model."""
        return self.config or self.aims, json.dumps(dict(self.custom), sort_keys=True)

    @property
    def parts(self) -> list[str]:
        """The held-out parts that can judge this model."""
        is_fair = not self.split.is_validation_trained and not has_read_validation(self.given)
        return [part for part in PARTS[2 - is_fair :] if getattr(self.split, part).nnz]

    def model(self, part: str = "test") -> FittedModel:
        """As it is evaluated on `part`, and exported."""
        return self.finished(self.timed_model(part), self.offsets_for(part), part)

    def finished(self, model: Any, offsets: np.ndarray | None, part: str = "test") -> FittedModel:
        """With offsets. After the consistency term, in the basis that whitens the items."""
        is_whitened = self.config is not None and self.config.consistency
        return with_offsets(Whitened(model) if is_whitened else model, offsets, part)

    def timed_model(self, part: str = "test") -> FittedModel:
        """Before inclusion. If `part` lies in the future, at the end of the parts before it."""
        if part not in PARTS[1:]:
            raise unknown_name("part", part, PARTS[1:])
        check_may_judge(part, self.given)
        return self._timed(part)

    def served_model(self, moment: float | None = None) -> FittedModel:
        """Before inclusion, at a moment in seconds since 1970. The default is the log's end."""
        stored = getattr(self.given, "for_lists", None)
        if moment is None:
            return stored or self._timed(None)
        if stored:
            raise InputError("`at` needs this run's own `towers` or `mask`. Pass them to load_run.")
        if isinstance(last := self._timed(None), AtMoment) and moment > last.forecast.moment:
            return last.changed(moment=moment)
        return self._timed(moment)

    def _timed(self, when: str | float | None) -> FittedModel:
        """For a part, at a moment, or at the log's end. A forecast is slow, so a few are kept."""
        kept = vars(self).setdefault("_moments", {})
        if (model := kept.get(when)) is None:
            if len(kept) == _KEPT_MOMENTS:
                kept.clear()
            model = kept[when] = timed(self.plain_model(), self.split, when)
        return model

    def not_to_list(self) -> sparse.csr_array:
        """Every pair that the run has read, whatever kept it from training."""
        known = self.split.known()
        return (
            known
            if self.left_out is None
            else known + self.left_out.among(self.split.user_ids, self.split.item_ids)
        )

    def plain_model(self) -> FittedModel:
        """The model in its own basis, within a visit and before inclusion."""
        return self._fitted if self.given is None else self.given

    @functools.cached_property
    def _fitted(self) -> FittedModel:
        config, params = self.config, self.params
        assert config is not None and params is not None
        if not isinstance(params, Parameters):
            return baseline_model(config, params)
        towers, hyper = self.own.trainer(config).model, self.own.hyperparameters(config)
        return TowerModel(
            towers, params, hyper, self.split.as_trained(), ENCODERS[config.filled("users")]
        )

    @property
    def offsets(self) -> np.ndarray | None:
        """What inclusion adds to each item's score on the test part."""
        return self.inclusion.offsets if self.inclusion else None

    def with_new_items(self) -> "Run":
        """With rows from `features` for the items that have no training pair."""
        if self.features is None:
            return self
        check_takes_features(self.name, self.features, split := self.split.as_trained())
        params = with_feature_rows(self.plain_model(), self.params, self.features, split)
        return dataclasses.replace(self, params=params)

    def new_item_rankings(self, part: str = "test", depth: int = CUTOFF) -> Rankings | None:
        """`rankings` of the items that are known by their features alone, among themselves.

        It is None if `part` holds none of them.
        """
        is_new, held = new_items(self.features, self.split), held_out_part(self.split, part).copy()
        held.data &= is_new[held.indices]
        held.eliminate_zeros()
        if not held.nnz:
            return None
        model = with_offsets(self.model(part), np.where(is_new, 0, _OUT_OF_SIGHT), part)
        return rank_items(
            model, dataclasses.replace(self.split, **{part: held}), part=part, depth=depth
        )

    def with_inclusion(
        self,
        strength: float,
        *,
        target: str | Mapping[str, float] | None = None,
        by: str | None = None,
        floors: str | Sequence[str] | Mapping[str, float | None] | None = None,
        ungrouped: str | None = None,
    ) -> "Run":
        """The run that training with these inclusion settings gives, at no cost in training.

        A setting that is not given stays as it is. `floors=()` removes the floors.
        """
        aims = self.aims.turned(strength, target, by, floors, ungrouped)
        config = self.config and dataclasses.replace(self.config, **vars(aims))
        plain = dataclasses.replace(self, config=config, inclusion=None)
        if (targets := inclusion_targets(self.split, self.groups, aims)) is None:
            return plain
        solved = solve_inclusion(plain._lists_of("test"), targets, aims.inclusion)
        return dataclasses.replace(plain, inclusion=Inclusion(*solved, aims, self.groups))

    def offsets_for(self, lists: str | Request) -> np.ndarray | None:
        """The offsets that meet inclusion's aims in other lists.

        These are a part's, those served to `known` users or to `visitors`, or a request's.
        """
        if self.inclusion is None or (isinstance(lists, str) and lists == "test"):
            return self.offsets
        if isinstance(lists, Request):
            return solve_inclusion(lists, self._targets, self.aims.inclusion)[0]
        if lists not in self.inclusion.others:
            self.inclusion.others[lists] = self.offsets_for(self._lists_of(lists))  # type: ignore[assignment]
        return self.inclusion.others[lists]

    @functools.cached_property
    def _targets(self) -> Any:
        assert self.inclusion is not None
        with warnings.catch_warnings(action="ignore"):  # Training has given them.
            return inclusion_targets(self.split, self.inclusion.groups, self.aims)

    def _lists_of(self, whom: str) -> Request:
        users, top = np.arange(len(self.split.user_ids)), min(CUTOFF, len(self.split.item_ids))
        if whom in PARTS:
            histories = self.split.history(whom)
            return Request(self.timed_model(whom), users, histories, histories, top)
        histories = self.split.whole_history()
        if whom == "known":
            return Request(self.served_model(), users, histories, self.not_to_list(), top)
        histories = first_items(
            histories, 1 + users % _VISITORS_ITEMS, self.split.train_age is not None
        )
        return Request(self.plain_model(), None, histories, histories, top)

    def inclusion_effects(
        self, part: str = "test", *, progress: Progress | None = None
    ) -> pd.DataFrame:
        """Who gained and who paid: each group's figures without inclusion and with it.

        docs/guide/inclusion.md defines the columns. The row of ungrouped items has no name.
        """
        if self.offsets is None:
            raise InputError("This run has no inclusion. Give it some by `with_inclusion(1)`.")
        offsets, groups = self.offsets_for(part), self._targets.groups
        return inclusion_effects(
            self.timed_model(part), offsets, self.split, groups, part, progress
        )

    def vectors(self, part: str = "test") -> tuple[np.ndarray, np.ndarray]:
        """User and item vectors, whose inner product is the score that is served.

        Inclusion adds a last entry to each. If the model only scores, users are their scores.
        Users who are histories have read the parts before `part`.
        """
        users, items = all_vectors(self.model(part), self.split, part)
        has_no_table = self.params is not None and getattr(self.params, "users", None) is None
        has_earlier = getattr(self.given, "validation_users", None) is not None
        is_past = part == "test" and (self.inclusion or has_no_table or has_earlier)
        return users.view(PastValidation) if is_past else users, items

    def encodings(self) -> tuple[Encoding, Encoding]:
        """`vectors`, with each side's prototypes and the similarities to them."""
        return encodings_of(self.plain_model(), *self.vectors())

    def evaluate(
        self,
        part: str = "test",
        *,
        cutoffs: Sequence[int] | None = None,
        metrics: Metrics = (),
        progress: Progress | None = None,
    ) -> Evaluation:
        """Accuracy and group figures on `test` or `validation`; see `evaluate_model`."""
        self.check_testable()
        return evaluate_model(
            self.model(part),
            self.split,
            groups=self.groups,
            user_groups=self.user_groups,
            cutoffs=cutoffs,
            metrics=metrics,
            part=part,
            seed=self.split_seed,
            progress=progress,
        )

    def rankings(
        self, part: str = "test", depth: int = CUTOFF, *, progress: Progress | None = None
    ) -> Rankings:
        """Each user's top list and the ranks of their held-out items, which metrics take."""
        self.check_testable()
        return rank_items(self.model(part), self.split, part=part, depth=depth, progress=progress)

    def check_testable(self) -> None:
        if not self.is_refitted:
            return
        cause = "This run was refitted on all the data"
        remedy = " Train without `refit=True` for its figures."
        if self.is_imported:
            cause, remedy = f"The split of this {self.name} has no row whose part is test", ""
        elif self.is_updated:
            cause = "Since its update, all of this run's pairs train"
            remedy = " An update with `test_file` gives it a new test part."
        raise InputError(f"{cause}, so nothing is left to evaluate it on.{remedy}")


def inclusion_targets(
    split: Split, groups: Groups | None, aims: InclusionSettings
) -> Targets | None:
    if not aims.inclusion:
        return None
    choices = aims.inclusion_target, aims.inclusion_by, aims.inclusion_floors
    return Targets.for_split(split, groups, *choices, aims.inclusion_ungrouped)


def _known_of(data: Dataset | Split) -> dict[str, Any]:
    if isinstance(data, Split):
        return {}
    shared = {name: getattr(data, name) for name in DESCRIBED}
    shared["left_out"] = all_left_out(data.left_out)
    return shared | {"dropped": data.interactions.dropped, "versions": versions()}


def _check_scores(model: FittedModel, split: Split, name: str) -> None:
    if not isinstance(model, FittedModel):
        raise InputError(f"{name} is no fitted model: it has no method scores(users, histories).")
    users = np.arange(min(2, len(split.user_ids)))
    scores = np.asarray(model.scores(users, split.history()[users]))
    if scores.shape != (expected := (len(users), len(split.item_ids))):
        raise InputError(f"{name} gave scores of shape {scores.shape}, in place of {expected}.")
    if np.isnan(scores).any():
        raise InputError(f"{name} gave scores that are NaN.")

"""The values that open settings take. All but the published ones were chosen on validation."""

from typing import Any, NamedTuple


class Situation(NamedTuple):
    """What the defaults depend on, besides the model, the preset and the kind of users."""

    is_large: bool = False
    is_sampled: bool = False
    is_vast: bool = False
    has_times: bool = False
    has_few_pairs: bool = False


BASELINES = ("popularity", "trending", "knn", "ease", "als")

_SIZES = ("dim", "user_prototypes", "item_prototypes", "anchors")
_COMMON: dict[str, Any] = {
    **dict.fromkeys(_SIZES, 128),
    "score_scale": 8.0,
    "centering": 0.9,
    "prototype_init": "orthogonal",
    "loss": "softmax",
    "negatives": 10,
    "recency": 0.75,
    "activity_discount": 0.0,
    "history_keep": 1.0,
    "grounding_user": 0.01,
    "grounding_item": 0.2,
    "coverage_user": 0.005,
    "coverage_item": 0.01,
    "exclusiveness": 0.01,
    "inclusiveness": 0.1,
    "epochs": 20,
    "stop_on": "full-ndcg",
    "batch": "users",
    "optimizer": "adam",
    "schedule": "cosine",
    "learning_rate": 0.04,
    "tower_rate_factor": 0.03,
    "tower_l2_factor": 0.3,
    "embedding_std": 0.03,
    "prototype_std": 0.1,
    "shared_negatives": 4096,
    "row_learning_rate": 0.3,
    "row_l2_power": 0.5,
}

MODELS: dict[str, dict[str, Any]] = {
    "protomf": {"user_prototypes": 64, "item_prototypes": 64, "l2_total": 200.0, "l2_growth": 0.4},
    "u-protomf": {"l2_total": 210.0, "l2_growth": 0.27},
    "i-protomf": {"l2_total": 100.0, "l2_growth": 0.27},
    "mf": {"l2_total": 6.5, "l2_growth": 0.6, "score_scale": 1.0},
    "acf": {"l2_total": 20.0, "l2_growth": 0.4, "score_scale": 4000.0, "tower_rate_factor": 0.01},
}

_LARGE: dict[str, dict[str, Any]] = {
    "protomf": {"user_prototypes": 128, "item_prototypes": 128, "l2_total": 80.0},
    "u-protomf": {"l2_total": 100.0},
    "i-protomf": {"l2_total": 60.0},
}
_LARGE_COMMON = {**dict.fromkeys(_SIZES, 256), "tower_rate_factor": 0.01}

_HISTORY: dict[str, Any] = {
    "centering": 0.0,
    "recency": 0.0,
    # On histories these make the prototypes less readable, and gain no accuracy.
    **dict.fromkeys(("grounding_user", "grounding_item", "coverage_user", "coverage_item"), 0.0),
    **dict.fromkeys(("exclusiveness", "inclusiveness"), 0.0),
    "learning_rate": 0.01,
    "embedding_std": 0.1,
}
_WITH_TIMES = {
    "score_scale": 12.0,
    "history_keep": 1.0,
    "shared_negatives": 512,
    "tower_rate_factor": 0.2,
}
_WITHOUT_TIMES = {
    "score_scale": 10.0,
    "history_keep": 0.8,
    "shared_negatives": 2048,
    "tower_rate_factor": 0.1,
}

_AS_IN_THE_PAPER = {"score_scale": 1.0, "centering": 0.0, "prototype_init": "normal"}
_PUBLISHED = {
    **_AS_IN_THE_PAPER,
    "loss": "sampled-softmax",
    "recency": 0.0,
    "activity_discount": 0.0,
    "epochs": 100,
    "stop_on": "hr",
    "batch": "interactions",
    "schedule": "constant",
    "tower_rate_factor": 1.0,
    "tower_l2_factor": 1.0,
    "embedding_std": 1.0,
    "prototype_std": 1.0,
}
PRESETS: dict[str, dict[str, Any]] = {
    "tuned": {},
    "plain": {
        **_AS_IN_THE_PAPER,
        "dim": 128,
        "user_prototypes": 64,
        "item_prototypes": 64,
        "epochs": 25,
        "learning_rate": 0.04,
        "tower_rate_factor": 0.3,
        "l2_total": 30.0,
        "l2_growth": 0.0,
        "tower_l2_factor": 2.0,
        "embedding_std": 0.1,
    },
    "published-ml-1m": {
        **_PUBLISHED,
        "dim": 81,
        "user_prototypes": 71,
        "item_prototypes": 43,
        "negatives": 38,
        "batch_size": 326,
        "optimizer": "adam",
        "learning_rate": 3.0358e-3,
        "l2": 1.6743e-4,
        "grounding_user": 0.086085,
        "coverage_user": 0.049638,
        "grounding_item": 1.803667,
        "coverage_item": 0.105054,
    },
    "published-lastfm": {
        **_PUBLISHED,
        "dim": 93,
        "user_prototypes": 89,
        "item_prototypes": 89,
        "negatives": 12,
        "batch_size": 313,
        "optimizer": "adagrad",
        "learning_rate": 0.04,
        "l2": 8e-4,
        "grounding_user": 0.004,
        "coverage_user": 0.04,
        "grounding_item": 1.22,
        "coverage_item": 0.002,
    },
}


def defaults(
    model: str, preset: str, users: str, situation: Situation, dim: int | None = None
) -> dict[str, Any]:
    """`dim`, if it was given, sets the number of prototypes where that follows the width."""
    if model in BASELINES:
        return {"epochs": 15} if model == "als" else {}
    values = _COMMON | MODELS[model]
    if users == "history":
        return values | _history_defaults(model, situation, dim)
    if situation.is_large:
        values |= _LARGE_COMMON | _LARGE.get(model, {})
    if situation.is_sampled:
        values |= _sizes(model, dim or (64 if situation.is_vast else 128))
        if model in _LARGE:
            values["l2_total"] *= 0.4
            # An epoch has many more steps here, and towers that follow them all overfit.
            values["tower_rate_factor"] /= 5 if situation.is_large else 1
    return values | PRESETS[preset]


def _history_defaults(model: str, situation: Situation, dim: int | None) -> dict[str, Any]:
    if situation.has_times:
        own, width, epochs = _WITH_TIMES, 128, 8 if situation.has_few_pairs else 5
    else:
        # A wider model is more accurate and overfits sooner. With few pairs it is still quick.
        own, (width, epochs) = _WITHOUT_TIMES, (256, 12) if situation.has_few_pairs else (128, 20)
    sizes = _sizes(model, dim or (64 if situation.is_vast else width))
    return _HISTORY | own | sizes | {"epochs": epochs}


def _sizes(model: str, dim: int) -> dict[str, int]:
    """As many prototypes in all as dimensions, which is the most that can start orthonormal."""
    prototypes = max(1, dim // 2) if model == "protomf" else dim
    return dict(zip(_SIZES, (dim, prototypes, prototypes, dim), strict=True))

"""Converts the state in an old file to today's format. No other module knows about old files."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from rudder_gym._util.archive import FORMAT_VERSION
from rudder_gym.auto.timing import AT_THE_END, ON_TIME
from rudder_gym.core.bound import HEADROOM
from rudder_gym.data.schema import column_name
from rudder_gym.models import DEFAULT_CANDIDATES

State = dict[str, Any]

_OLD_RESET_MAX = "decaying-max"
_UNCLIPPED = 1e6
"""Version 1 did not clip encoded values. This bound only keeps their squares finite."""
_KEY_NETWORK_ARGUMENTS = [8.0, False]
"""The inverse temperature and order of normalisation in files that do not name them."""


def migrate(kind: str, version: int, state: State) -> State:
    """The `state` of a file of this `kind` and format `version`, in today's format."""
    if version == FORMAT_VERSION:
        return state
    state = _as_version_7(kind, version, state) if version < 7 else state
    for regression in _parts_with(state, "frequencies", "phases", "by_action"):
        regression["prior"] = np.zeros(0)  # so its next refit starts from scratch
    return state


def _as_version_7(kind: str, version: int, state: State) -> State:
    if kind == "beliefs":
        return {"totals": [None] * len(state["counts"])} | state
    if kind == "model":
        return _model(state, version)
    state = _learner_from_1(state) if version == 1 else state
    # Not every version 2 file has these fields.
    state = {"guide": None, "demonstrations": [], "rest": []} | state
    state["episodes"] = [{"frames": []} | episode for episode in state["episodes"]]
    if version < 4:
        scores = state.pop("scores").reshape(-1, 4)  # last reward, error, naive error, lag gain
        state["judge"] = [scores[:, [1, 3]], []]
    if state["guide"]:
        progress, learned = state["guide"]
        progress["record"] = [[total, advance] for total, _, advance in progress["record"]]
        state["guide"][1] = _model(learned, version)
    return state | {"model": _model(state["model"], version)}


def _model(state: State, version: int) -> State:
    state = _model_from_1(state) if version == 1 else state
    if "fit" in state and version < 6:
        state.setdefault("fingerprints", np.zeros(0, np.uint32))
        state["schema"] = None if state["needs_features"] else _schema(state["fit"])
        _complete_fit(state["name"], state["fit"], max(version, 2))
    has_history = state["name"] in ("hopfield", "lstm") and version < 5
    if has_history and state["settings"].get("history") == "reset-max":
        state["settings"]["history"] = _OLD_RESET_MAX  # so that a refit uses the same formula
    if state["name"] == "auto":
        candidates = state["settings"].setdefault("candidates", list(DEFAULT_CANDIDATES))
        candidates[:] = [c if isinstance(c, str) else _model(c, version) for c in candidates]
        # Version 2 kept the layout of a version 1 auto model that was loaded and saved again.
        if "predictor" in state.get("fit", ()):
            state["fit"] = _as_blend(state)
        if "fit" in state and version < 3:
            state["fit"] |= {"weighting": state["fit"].pop("weighing"), "foresight": None}
        elif "fit" in state and version == 3:
            _blend_from_3(state["fit"])
    return state


def _schema(fit: State) -> State | None:
    """The entries that the fit's encoders read, so that a table can be matched to them by name."""
    fields = {
        (path := (encoder["root"], *entry["path"])): [
            *(path, column_name(path), entry["shape"]),
            *(entry["sizes"] if not any(entry["starts"]) else (), entry.get("labels", ()), ()),
        ]
        for encoder in _parts_with(fit, "root", "entries")
        for entry in encoder["entries"]
    }
    unknown = {"options": {}, "has_final_rows": True, "leaks": ()}
    return {"fields": list(fields.values()), **unknown} if fields else None


def _parts_with(state: Any, *keys: str) -> Iterator[State]:
    if isinstance(state, dict) and set(keys) <= state.keys():
        yield state
    elif isinstance(state, dict | list):
        for part in state.values() if isinstance(state, dict) else state:
            yield from _parts_with(part, *keys)


def _blend_from_3(fit: State) -> None:
    if value := fit["foresight"]:
        old = value["predictor"]
        basis = {name: old.pop(name) for name in ("columns", "mean", "std", "hidden")}
        old |= {"basis": basis | {"hidden_mean": np.zeros(basis["hidden"].shape[1])}, "link": None}
        fit["foresight"] = [value, None]


def _complete_regression(predictor: State) -> None:
    """Up to version 3, an additive model had Fourier terms alone. It gets a constant basis."""
    if "frequencies" in predictor and "basis" not in predictor:
        none, nothing = np.zeros(0, int), np.zeros(0)
        scaling = {"columns": none, "mean": nothing, "std": nothing}
        predictor.setdefault("constant", 0.0)
        predictor |= {
            "basis": scaling | {"hidden": np.zeros((1, 0)), "hidden_mean": nothing},
            "action_columns": none,
            "action_mean": nothing,
            "by_action": np.zeros((1, 0)),
            "change": np.zeros(1),
            "initial": np.zeros(1),
        }


def _complete_fit(name: str, fit: State, version: int) -> None:
    """Add the fields that earlier files lack."""
    if "predictor" in fit:
        for predictor in (fit["predictor"], fit["predictor"].get("inner") or {}):
            _complete_regression(predictor)
            # Up to version 4, this name stood for another formula than the paper's.
            if predictor.get("network", [None])[0] == "reset-max" and version < 5:
                predictor["network"][0] = _OLD_RESET_MAX
        fit.setdefault("summary", [])
        if name == "hopfield" and len(fit["predictor"].get("network", ())) == 4:
            fit["predictor"]["network"] += _KEY_NETWORK_ARGUMENTS
    elif name == "picture":
        fit["rest"].setdefault("summary", [])
    elif name == "auto":
        fit["members"] = {key: _model(member, version) for key, member in fit["members"].items()}
        if lags := fit["timing"][1]:
            lags.setdefault("summary", [])


def _learner_from_1(state: State) -> State:
    # Its rows were (return, mean predicted and actual reward to go, error, naive error).
    verdicts = state["verdicts"].reshape(-1, 5)
    return state | {
        "scores": np.column_stack([verdicts[:, 2:], np.zeros(len(verdicts))]),
        "steps_to_next_fit": np.inf,
        "episodes_without_say": 0,
    }


def _model_from_1(state: State) -> State:
    if fit := state.get("fit"):
        # Episode lengths were not stored, so the bound grows from the first step on.
        bound = [HEADROOM * max(map(abs, fit["return_range"])), 1]
        fit |= {"bound": bound, "dynamics": None}
        for encoder in ("observation", "action"):
            fit[encoder]["farthest"] = _UNCLIPPED
        for predictor in (fit["predictor"], fit["predictor"].get("inner") or {}):
            predictor.pop("unexplained", None)
    return state


def _as_blend(state: State) -> State:
    """The fit of an auto model that chose one predictor, as a blend of at most one member."""
    fit, chosen = state["fit"], state["fit"]["predictor"]
    members = {}
    if chosen["inner"] is not None:
        members[chosen["choice"]] = state | {
            "name": chosen["choice"],
            "settings": {name: state["settings"][name] for name in ("keys", "seed")},
            "say": 1.0,
            "fit": fit | {"predictor": chosen["inner"]},
        }
    return {name: fit[name] for name in ("episodes", "return_range", "bound")} | {
        "timing": [ON_TIME if chosen["on_time"] else AT_THE_END, None, 0],
        "weighing": [dict.fromkeys(members, 1.0), chosen["errors"], bool(members)],
        "members": members,
    }

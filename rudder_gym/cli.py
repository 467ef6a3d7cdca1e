"""The `rudder-gym` command: check recorded play, fit a model on it, explain it, relabel it."""

import argparse
import signal
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from rudder_gym._util.files import real_path, replacing
from rudder_gym.core.model import ReturnModel
from rudder_gym.core.registry import constructor_arguments, make_model, model_class, model_names
from rudder_gym.core.validation import cross_validate
from rudder_gym.data.episodes import Episodes, all_equal
from rudder_gym.data.sampling import sample_for_fit
from rudder_gym.datasets import arrays, load, save
from rudder_gym.datasets.minari import new_minari_folder
from rudder_gym.datasets.minerl import env_folder, load_plain_twin
from rudder_gym.datasets.sources import OPTIONS_OF, TABLE_SUFFIXES, files_of, kind_of
from rudder_gym.evaluation.credit import top_steps
from rudder_gym.evaluation.plots import plot_credit
from rudder_gym.models import DEFAULT_IMITATOR
from rudder_gym.saved.loading import as_model, load_model

_COLUMN_FLAGS = ("episode", "action", "reward", "order", "observation")
_FITTED_STEPS = 50_000
_MIN_FITTED_EPISODES = 256
"""`relabel` fits on a sample of about 50,000 steps, or of 256 episodes if that is more."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message}\n")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    options = _parser().parse_args(arguments)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: _report("warning", message)  # type: ignore[assignment]
        try:
            options.run(options)
        except (ValueError, OSError, ImportError) as error:
            _report("error", error)
            return 1
        except KeyboardInterrupt:
            print("rudder-gym: interrupted", file=sys.stderr)
            return 128 + signal.SIGINT
    return 0


def _report(kind: str, message: object) -> None:
    print(f"rudder-gym: {kind}: {' '.join(str(message).split())}", file=sys.stderr)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="rudder-gym", description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="{check,fit,explain,relabel}")
    check = commands.add_parser("check", help="say whether redistribution should help")
    fit = commands.add_parser("fit", help="fit a model, with a held-out score")
    explain = commands.add_parser("explain", help="print an episode's top steps, and plot it")
    explain.add_argument("model", metavar="MODEL", help="a file written by fit")
    relabel = commands.add_parser("relabel", help="write the data with redistributed rewards")
    for command, run in ((check, _check), (fit, _fit), (explain, _explain), (relabel, _relabel)):
        command.set_defaults(run=run)
        add = command.add_argument
        add("source", metavar="SOURCE", help="a table, arrays, a Minari dataset, or recordings")
        for name in _COLUMN_FLAGS:
            several = "+" if name in ("action", "observation") else None
            add(f"--{name}-column", nargs=several, metavar="NAME", help=f"tables: the {name}")
        add("--reward-per", choices=("step", "episode"), help="tables: if it is inferred wrongly")
        add("--decimal", choices=".,", help="tables: the decimal mark, if it is unclear")
        add("--encoding", help="CSV files: if it is not UTF-8")
        add(
            "--success",
            help="MineRL: the reward that is a success, or none; Crafter: the achievement",
        )
        add("--env-id", help="MineRL: which environment, if the folder holds several")
        add("--images", action="store_true", help="Crafter: observe pictures, not the inventory")
        add("--skip-damaged", action="store_true", help="warn about damaged files and go on")
    fit.add_argument("-o", "--output", metavar="MODEL", type=Path, required=True)
    fit.add_argument("--model", choices=model_names(), help="default: hopfield, or auto for logs")
    fit.add_argument("--preset", choices=("quick", "paper", "minerl"), help="the paper's method")
    explain.add_argument("-o", "--output", metavar="PICTURE", type=Path, default="credit.png")
    explain.add_argument("--episode", help="an index or a name (default: the highest return)")
    explain.add_argument("--top", type=int, default=10, help="how many steps (default: 10)")
    relabel.add_argument("-o", "--output", metavar="FILE", type=Path, required=True)
    relabel.add_argument("--model", default="auto", help="a model's name, or a file written by fit")
    for command in (check, fit):
        command.add_argument("--keys", nargs="+", help="the observation entries to use")
    for command in (check, fit, relabel):
        command.add_argument("--seed", type=int, default=0)
    return parser


def _check(options: argparse.Namespace) -> None:
    # It loads torch, which takes seconds, so it is imported where `main` catches Ctrl-C.
    from rudder_gym.evaluation.diagnosis import diagnose

    print(diagnose(_load(options), keys=options.keys, seed=options.seed))


def _check_output(options: argparse.Namespace, *model_files: str) -> None:
    """Refuse an output that is a folder, or a file that the command reads."""
    output = real_path(options.output)
    if output.is_dir():
        raise IsADirectoryError(f"{options.output} is a folder; -o needs a file name")
    if not output.exists():
        return
    inputs = [Path(name).expanduser() for name in model_files]
    with suppress(ModuleNotFoundError):  # reading then fails, with a better message
        inputs += files_of(options.source)
    for path in inputs:
        if path.exists() and output.samefile(path):
            raise ValueError(
                f"{options.output} is the input {path}, which is never overwritten; "
                "choose another -o"
            )


def _fit(options: argparse.Namespace) -> None:
    _check_output(options)
    is_log = kind_of(options.source) in ("table", "array") and not options.preset
    options.model = options.model or ("auto" if is_log else "hopfield")
    accepted = constructor_arguments(model_class(options.model))
    given = {name: value for name in ("preset", "keys") if (value := getattr(options, name))}
    if refused := given.keys() - accepted:
        raise ValueError(f"the {options.model} model takes no --{min(refused)}")
    model = make_model(options.model, seed=options.seed, **given)
    episodes = _load(options)
    returns = episodes.returns
    print(f"Read {len(episodes)} episodes, mean return {returns.mean():.3g}.", flush=True)
    imitates = model.traits(episodes.observation_space, episodes.action_space).imitates
    if all_equal(returns) and not (returns[0] and imitates):
        hint = f"; for successes alone, use --model {DEFAULT_IMITATOR}" if returns[0] else ""
        raise ValueError(f"all returns are {returns[0]:g}, so there is nothing to learn{hint}")
    print(_held_out_score(model, episodes), flush=True)
    model.fit(episodes).save(options.output)
    print(f"Fitted on all {len(episodes)} episodes, and saved {options.output}.")
    print(model.describe())


def _held_out_score(model: ReturnModel, episodes: Episodes) -> str:
    if np.count_nonzero(episodes.returns != np.median(episodes.returns)) < 2:
        return "No held-out score: there are too few episodes with different returns."
    result = cross_validate(model, episodes)
    error, naive = (np.sqrt(np.mean(m**2)) for m in (result.misses(-2), result.naive_misses))
    return (
        f"Held-out error one step before the end, on {len(result.returns)} episodes: {error:.3g} "
        f"(root mean square; guessing the mean gives {naive:.3g})."
    )


def _explain(options: argparse.Namespace) -> None:
    _check_output(options, options.model)
    model, episodes = load_model(options.model), _load(options)
    model.check_spaces(episodes.observation_space, episodes.action_space)
    episode = episodes[_episode_index(episodes, options.episode)]
    name, plain = episode.extras["name"], None
    if kind_of(options.source) == "MineRL":
        plain = load_plain_twin(env_folder(options.source, options.env_id), name, len(episode))
    steps = top_steps(model, episode, options.top, plain)
    print(f"Episode {name}: {len(episode)} steps, return {episode.total_reward:g}")
    print(f"{'step':>8}  {'credit':>9}  what happened")
    for step in steps:
        print(f"{step.step:8}  {step.credit:+9.3g}  {step.changes}")
    figure = plot_credit(model, episode, labels={step.step: step.changes for step in steps})
    with replacing(options.output) as partial:
        figure.savefig(partial, dpi=130, format=options.output.suffix[1:] or "png")
    print(f"Saved {options.output}.")


def _episode_index(episodes: Episodes, wanted: str | None) -> int:
    names = [episode.extras["name"] for episode in episodes]
    if wanted is None:
        return int(episodes.returns.argmax())
    if wanted in names:
        return names.index(wanted)
    if wanted.isdecimal() and int(wanted) < len(names):
        return int(wanted)
    raise ValueError(f"no episode {wanted!r}: give a name or an index from 0 to {len(names) - 1}")


def _relabel(options: argparse.Namespace) -> None:
    _check_output(options, *([] if options.model in model_names() else [options.model]))
    output = options.output
    if output.suffix.lower() not in (*TABLE_SUFFIXES, *arrays.SUFFIXES):
        new_minari_folder(str(output))  # a bad id fails now, and not after the fit
    model = as_model(options.model, options.seed)
    log = None
    if kind_of(options.source) == "table" and output.suffix.lower() in TABLE_SUFFIXES:
        from rudder_gym.datasets.tables.files import write_table
        from rudder_gym.datasets.tables.log import read_log

        log = read_log(options.source, **_reader_options(options))
    episodes = log.episodes if log else _load(options)
    print(f"Read {len(episodes)} episodes, mean return {episodes.returns.mean():.3g}.", flush=True)
    if not model.episodes_fitted:
        model.fit(sample_for_fit(episodes, _FITTED_STEPS, _MIN_FITTED_EPISODES, options.seed))
    print(model.describe(), flush=True)
    relabelled = model.relabel(episodes)
    if log:
        write_table(log.with_rewards(relabelled), output)
    else:
        save(relabelled, output)
    print(f"Saved {options.output}.")


def _reader_options(options: argparse.Namespace) -> dict[str, Any]:
    kind, given = kind_of(options.source), {}
    for name in sorted(set().union(*OPTIONS_OF.values())):
        flag = f"{name}_column" if name in _COLUMN_FLAGS else name
        if value := getattr(options, flag, None):
            if name not in OPTIONS_OF[kind]:
                if kind == "Minari":
                    load(options.source)  # a mistyped path is the likelier cause
                raise ValueError(f"--{flag.replace('_', '-')} does not apply to {kind} data")
            given[name] = value
    if kind == "MineRL" and (success := given.get("success", "auto").lower()) != "auto":
        given["success"] = None if success == "none" else float(success)
    return given


def _load(options: argparse.Namespace) -> Episodes:
    try:
        return load(options.source, **_reader_options(options))
    except ModuleNotFoundError as error:
        if kind_of(options.source) != "Minari":
            raise
        raise ValueError(f"{options.source} is no folder of recordings, and {error}") from None

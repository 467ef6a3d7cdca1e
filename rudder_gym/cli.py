"""The `rudder-gym` command: check, fit, explain and relabel recorded play, or compare agents."""

import argparse
import json
import signal
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from rudder_gym._util import trees
from rudder_gym._util.extras import require
from rudder_gym._util.files import real_path, replacing
from rudder_gym.core.model import ReturnModel
from rudder_gym.core.registry import constructor_arguments, make_model, model_class, model_names
from rudder_gym.core.validation import cross_validate, held_out_sentence
from rudder_gym.data.episodes import Episodes, all_equal
from rudder_gym.data.sampling import off_median, sample_of_log
from rudder_gym.datasets import load, save
from rudder_gym.datasets.kinds import ARRAY_SUFFIXES, TABLE_SUFFIXES, files_of, kind_of, suffix_of
from rudder_gym.datasets.minari import new_minari_folder
from rudder_gym.datasets.minerl import env_folder, load_plain_twin
from rudder_gym.datasets.reading import reading_of
from rudder_gym.datasets.sources import OPTIONS_OF
from rudder_gym.evaluation.credit import top_steps
from rudder_gym.evaluation.plots import plot_credit
from rudder_gym.models import DEFAULT_IMITATOR
from rudder_gym.saved.loading import as_model, load_model

_COLUMN_FLAGS = {
    "episode": "what names a row's episode",
    "action": "the action",
    "reward": "the reward",
    "order": "what orders an episode's rows",
    "observation": "the observation (default: all the others)",
    "exclude": "what to leave out",
    "categorical": "what to read as categories, even if it holds numbers",
}
_LOGS = ("table", "array", "Minari")
"""The other kinds of data are recordings of demonstrations."""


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
    commands = parser.add_subparsers(required=True, metavar="{check,fit,explain,relabel,compare}")
    check = commands.add_parser("check", help="say whether redistribution should help")
    fit = commands.add_parser("fit", help="fit a model, with a held-out score")
    explain = commands.add_parser("explain", help="which actions and steps earned the credit")
    explain.add_argument("model", metavar="MODEL", help="a file written by fit")
    relabel = commands.add_parser("relabel", help="write the data with redistributed rewards")
    for command, run in ((check, _check), (fit, _fit), (explain, _explain), (relabel, _relabel)):
        command.set_defaults(run=run)
        add = command.add_argument
        add("source", metavar="SOURCE", help="a table, arrays, a Minari dataset, or recordings")
        for name, role in _COLUMN_FLAGS.items():
            several: dict[str, Any] = {"nargs": "+", "action": "extend"}
            kind = {} if name in ("reward", "order") else several
            add(f"--{name}-column", metavar="NAME", help=f"tables: {role}", **kind)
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
    _add_compare(commands.add_parser("compare", help="train an agent with and without the wrapper"))
    return parser


def _add_compare(command: argparse.ArgumentParser) -> None:
    command.set_defaults(run=_compare)
    add = command.add_argument
    add("env", metavar="ENV_ID", help="such as CartPole-v1, or my_module:MyEnv-v0")
    add("--algorithm", default="PPO", help="of stable-baselines3 or sb3-contrib (default: PPO)")
    add("--steps", type=int, default=100_000, help="of each run (default: 100,000)")
    add("--seeds", type=int, default=4, help="default: 4")
    add("--n-envs", type=int, default=1, help="default: 1")
    add("--agent-options", type=json.loads, metavar="JSON", help="""such as '{"n_steps": 128}'""")
    add("--normalize", action="store_true", help="put VecNormalize on every arm")
    add("--folder", help="keeps finished runs, from which the same command resumes")
    add("-o", "--output", metavar="PICTURE", type=Path, help="save the curves")


def _compare(options: argparse.Namespace) -> None:
    import gymnasium as gym
    import stable_baselines3

    from rudder_gym.sb3 import compare

    library = stable_baselines3 if hasattr(stable_baselines3, options.algorithm) else None
    library = library or require("sb3_contrib", extra="benchmarks")
    if not isinstance(algorithm := getattr(library, options.algorithm, None), type):
        raise ValueError(f"stable-baselines3 and sb3-contrib have no {options.algorithm!r}")
    if options.output:
        require("matplotlib", extra="plot")
    sys.path.append("")  # as with `python -m`, an id may name a module in this folder
    names = "steps", "seeds", "n_envs", "agent_options", "normalize", "folder"
    try:
        result = compare(options.env, algorithm, **{name: getattr(options, name) for name in names})
    except (gym.error.Error, TypeError, AssertionError) as error:  # a bad id, option or space
        raise ValueError(error) from None
    print(result)
    if options.output:
        _save_picture(result.plot(), options.output)


def _save_picture(figure: Any, path: Path) -> None:
    with replacing(path) as partial:
        figure.savefig(partial, dpi=130, format=path.suffix[1:] or "png")
    print(f"Saved {path}.")


def _check(options: argparse.Namespace) -> None:
    # It loads torch, which takes seconds, so it is imported where `main` catches Ctrl-C.
    from rudder_gym.evaluation.diagnosis import diagnose

    episodes, _ = _read(options)
    _require_several(episodes)
    print(diagnose(episodes, keys=options.keys, seed=options.seed))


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
    is_log = kind_of(options.source) in _LOGS and not options.preset
    options.model = options.model or ("auto" if is_log else "hopfield")
    accepted = constructor_arguments(model_class(options.model))
    given = {name: value for name in ("preset", "keys") if (value := getattr(options, name))}
    if refused := given.keys() - accepted:
        raise ValueError(f"the {options.model} model takes no --{min(refused)}")
    model = make_model(options.model, seed=options.seed, **given)
    episodes, _ = _read(options)
    _require_several(episodes)
    returns = episodes.returns
    imitates = model.traits(episodes.observation_space, episodes.action_space).imitates
    if all_equal(returns) and not (returns[0] and imitates):
        hint = f"; for successes alone, use --model {DEFAULT_IMITATOR}" if returns[0] else ""
        raise ValueError(f"all returns are {returns[0]:g}, so there is nothing to learn{hint}")
    sample = _fit_on_sample(model, episodes, options.seed)
    model.save(options.output)
    if not hasattr(model, "explained"):  # or else it has cross-validated itself
        print(_held_out_score(model, sample))
    print(f"Saved {options.output}.")


def _require_several(episodes: Episodes) -> None:
    if len(episodes) == 1:
        raise ValueError(
            f"this is one episode of {len(episodes[0]):,} steps, and a model learns by comparing "
            "many. Check the episode column, or the flags that end episodes"
        )


def _fit_on_sample(model: ReturnModel, episodes: Episodes, seed: int) -> Episodes:
    sample = sample_of_log(episodes, seed)
    model.fit(sample)
    print(f"Fitted on {len(sample):,} of {len(episodes):,} episodes.")
    print(model.describe(), flush=True)
    return sample


def _held_out_score(model: ReturnModel, episodes: Episodes) -> str:
    if off_median(episodes.returns) < 2:
        return "No held-out score: there are too few episodes with different returns."
    return held_out_sentence(cross_validate(model, episodes).error)


def _explain(options: argparse.Namespace) -> None:
    from rudder_gym.evaluation.actions import action_credit

    _check_output(options, options.model)
    figures, model = require("matplotlib.figure", extra="plot"), load_model(options.model)
    episodes, _ = _read(options, model)
    episode = episodes[_episode_index(episodes, options.episode)]
    name, plain, figure = episode.extras["name"], None, None
    if (kind := kind_of(options.source)) != "table":  # a table is matched by name
        model.check_spaces(episodes.observation_space, episodes.action_space)
    if kind == "MineRL":
        plain = load_plain_twin(env_folder(options.source, options.env_id), name, len(episode))
    if kind in _LOGS and len(episodes) > 1:
        print(actions := action_credit(model, episodes), end="\n\n")
        if actions.rows and not any(v.ndim > 2 for _, v in trees.leaves(episode.observations)):
            heights = 1.2 + 0.25 * len(actions.rows), 4
            figure = figures.Figure((10, sum(heights)), layout="constrained")
            upper, lower = figure.subfigures(2, height_ratios=heights)
            actions.plot(upper.subplots())
    steps = top_steps(model, episode, options.top, plain)
    print(f"Episode {name}: {len(episode)} steps, return {episode.total_reward:g}")
    print(f"{'step':>8}  {'credit':>9}  what happened" if steps else "No inner step has credit.")
    for step in steps:
        print(f"{step.step:8}  {step.credit:+9.3g}  {step.changes}")
    labels = {step.step: step.changes for step in steps}
    figure = plot_credit(model, episode, labels=labels, ax=figure and lower.subplots())
    _save_picture(figure, options.output)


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
    if suffix_of(output) not in (*TABLE_SUFFIXES, *ARRAY_SUFFIXES):
        new_minari_folder(str(output))  # a bad id fails now, and not after the fit
    model = as_model(options.model, options.seed)
    episodes, log = _read(options, model)
    if keeps_table := log is not None and suffix_of(output) in TABLE_SUFFIXES:
        from rudder_gym.datasets.tables.writing import require_writable, write_with_rewards

        require_writable(log.table, output)
    if max(map(len, episodes)) == 1:
        print("Each episode has one step, so no reward can be moved.")
    elif model.episodes_fitted:
        print(model.describe(), flush=True)
    else:
        _require_several(episodes)
        _fit_on_sample(model, episodes, options.seed)
    relabelled = model.relabel(episodes)
    if keeps_table:
        write_with_rewards(log.table, log.rewards_by_row(relabelled), log.decimal, output)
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


def _read(options: argparse.Namespace, model: ReturnModel | None = None) -> tuple[Episodes, Any]:
    """The source's episodes, and its `Log` if it is a table. Prints how they were read."""
    log, kind = None, kind_of(options.source)
    if kind == "table":
        from rudder_gym.datasets.tables.log import read_log

        like = getattr(model, "schema", None)
        log = read_log(options.source, like=like, **_reader_options(options))
    try:
        episodes = log.episodes if log else load(options.source, **_reader_options(options))
    except ModuleNotFoundError as error:
        if kind != "Minari":
            raise
        raise ValueError(f"{options.source} is no folder of recordings, and {error}") from None
    print(reading_of(episodes, log.roles if log else None), flush=True)
    for note in log.notes if log else ():
        warnings.warn(note, stacklevel=1)
    return episodes, log

"""The `rudder-gym` command: fit a model on recorded play, and explain an episode with it."""

import argparse
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import numpy as np

from rudder_gym.datasets import load_crafter, load_minari, load_minerl
from rudder_gym.datasets.minari import minari_metadata
from rudder_gym.datasets.minerl import env_folder, load_plain_twin
from rudder_gym.datasets.recordings import is_hidden
from rudder_gym.episodes import Episodes, all_equal
from rudder_gym.evaluation.credit import top_steps
from rudder_gym.evaluation.plots import plot_credit
from rudder_gym.models.catalog import MODEL_CLASSES, load_model, model_class
from rudder_gym.models.encoded import BuiltInModel
from rudder_gym.models.validation import cross_validate

_OPTIONS_OF = {
    "MineRL": {"success", "env_id", "skip_damaged"},
    "Crafter": {"success", "images", "skip_damaged"},
    "Minari": set(),
}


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
    return 0


def _report(kind: str, message: object) -> None:
    print(f"rudder-gym: {kind}: {' '.join(str(message).split())}", file=sys.stderr)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="rudder-gym", description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="{fit,explain}")
    fit = commands.add_parser("fit", help="fit a model, with a held-out score")
    explain = commands.add_parser("explain", help="print an episode's top steps, and plot it")
    explain.add_argument("model", metavar="MODEL", help="a file written by fit")
    for command, run in ((fit, _fit), (explain, _explain)):
        command.set_defaults(run=run)
        add = command.add_argument
        add("source", metavar="SOURCE", help="a MineRL or Crafter folder, or a Minari dataset")
        add(
            "--success",
            help="MineRL: the reward that is a success, or none; Crafter: the achievement",
        )
        add("--env-id", help="MineRL: which environment, if the folder holds several")
        add("--images", action="store_true", help="Crafter: observe pictures, not the inventory")
        add("--skip-damaged", action="store_true", help="warn about damaged files and go on")
    fit.add_argument("-o", "--output", metavar="MODEL", type=Path, required=True)
    fit.add_argument("--model", choices=MODEL_CLASSES, default="hopfield")
    fit.add_argument("--preset", choices=("quick", "paper", "minerl"), help="the paper's method")
    fit.add_argument("--keys", nargs="+", help="the observation entries to use")
    fit.add_argument("--seed", type=int, default=0)
    explain.add_argument("-o", "--output", metavar="PICTURE", type=Path, default="credit.png")
    explain.add_argument("--episode", help="an index or a name (default: the highest return)")
    explain.add_argument("--top", type=int, default=10, help="how many steps (default: 10)")
    return parser


def _fit(options: argparse.Namespace) -> None:
    if options.preset and options.model not in ("hopfield", "lstm"):
        raise ValueError(f"the {options.model} model has no presets")
    if options.output.is_dir():
        raise IsADirectoryError(f"{options.output} is a folder; -o needs a file name")
    preset = {"preset": options.preset} if options.preset else {}
    model = model_class(options.model)(keys=options.keys, seed=options.seed, **preset)
    episodes = _load(options)
    returns = episodes.returns
    print(f"Read {len(episodes)} episodes, mean return {returns.mean():.3g}.", flush=True)
    if all_equal(returns) and not (returns[0] and options.model in ("auto", "alignment")):
        hint = "; for successes alone, use --model alignment" if returns[0] else ""
        raise ValueError(f"all returns are {returns[0]:g}, so there is nothing to learn{hint}")
    print(_held_out_score(model, episodes), flush=True)
    model.fit(episodes).save(options.output)
    print(f"Fitted on all {len(episodes)} episodes, and saved {options.output}.")
    print(model.describe())


def _held_out_score(model: BuiltInModel, episodes: Episodes) -> str:
    if np.count_nonzero(episodes.returns != np.median(episodes.returns)) < 2:
        return "No held-out score: there are too few episodes with different returns."
    result = cross_validate(model, episodes)
    error, naive = (np.sqrt(np.mean(m**2)) for m in (result.misses(-2), result.naive_misses))
    return (
        f"Held-out error one step before the end, on {len(result.returns)} episodes: {error:.3g} "
        f"(root mean square; guessing the mean gives {naive:.3g})."
    )


def _explain(options: argparse.Namespace) -> None:
    model, episodes = load_model(options.model), _load(options)
    model.check_spaces(episodes.observation_space, episodes.action_space)
    episode = episodes[_episode_index(episodes, options.episode)]
    name, plain = episode.extras["name"], None
    if _kind(options.source) == "MineRL":
        plain = load_plain_twin(env_folder(options.source, options.env_id), name, len(episode))
    steps = top_steps(model, episode, options.top, plain)
    print(f"Episode {name}: {len(episode)} steps, return {episode.total_reward:g}")
    print(f"{'step':>8}  {'credit':>9}  what changed")
    for step in steps:
        print(f"{step.step:8}  {step.credit:+9.3g}  {step.changes}")
    figure = plot_credit(model, episode, labels={step.step: step.changes for step in steps})
    options.output.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(options.output, dpi=130, format=options.output.suffix[1:] or "png")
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


def _kind(source: str) -> str:
    folder = Path(source).expanduser()
    if not folder.is_dir() or minari_metadata(folder):
        return "Minari"
    if any(folder.glob("*/rendered.npz")) or any(folder.glob("*/*/rendered.npz")):
        return "MineRL"
    if any(not is_hidden(path) for path in folder.glob("*.npz")):
        return "Crafter"
    raise ValueError(f"no episodes: {folder} holds no MineRL, Crafter or Minari recordings")


def _load(options: argparse.Namespace) -> Episodes:
    kind = _kind(options.source)
    given = {name: getattr(options, name) for name in set().union(*_OPTIONS_OF.values())}
    given = {name: value for name, value in given.items() if value}
    if kind == "Minari":
        try:
            episodes = load_minari(options.source)
        except ModuleNotFoundError as error:
            raise ValueError(f"{options.source} is no folder of recordings, and {error}") from None
    if unused := given.keys() - _OPTIONS_OF[kind]:
        raise ValueError(f"--{min(unused).replace('_', '-')} does not apply to {kind} data")
    if kind == "MineRL":
        if (success := given.get("success", "auto").lower()) != "auto":
            given["success"] = None if success == "none" else float(success)
        return load_minerl(options.source, **given)
    return load_crafter(options.source, **given) if kind == "Crafter" else episodes

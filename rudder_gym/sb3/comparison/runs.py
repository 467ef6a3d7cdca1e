"""Spreads runs over processes, and keeps each one as it finishes."""

from __future__ import annotations

import json
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle
from tqdm import tqdm

from rudder_gym._util.files import replacing
from rudder_gym.sb3.comparison.arms import Experiment

Run = tuple[str, int]
"""An arm and a seed."""


def run_all(
    experiment: Experiment, runs: Sequence[Run], executor: Any, folder: Path | None
) -> dict[Run, dict[str, Any]]:
    """The outcome of each of `runs`. Those that `folder` holds are not repeated."""
    paths = {run: folder / "{}-{}.json".format(*run) for run in runs} if folder else {}
    found = {run: json.loads(path.read_bytes()) for run, path in paths.items() if path.is_file()}
    jobs = {
        run: cloudpickle.dumps(partial(experiment.run, *run)) for run in runs if run not in found
    }
    bar = {"total": len(runs), "initial": len(found), "unit": "run", "disable": None}
    for run, outcome in tqdm(_outcomes(jobs, executor), "comparing", **bar):
        found[run] = outcome
        if folder:
            with replacing(paths[run]) as file:
                file.write_text(json.dumps(outcome), encoding="utf-8")
    return found


def claim(folder: Path, settings: dict[str, str]) -> None:
    """Note the `settings` in `folder`. One that holds runs with other settings is refused."""
    path = folder / "settings.json"
    earlier = json.loads(path.read_bytes()) if path.is_file() else settings
    if changed := [name for name in settings if earlier.get(name) != settings[name]]:
        raise ValueError(
            f"{folder} holds runs with {changed[0]} {earlier.get(changed[0])}, not "
            f"{settings[changed[0]]}; choose another folder"
        )
    with replacing(path) as file:
        file.write_text(json.dumps(settings, indent=1), encoding="utf-8")


def _outcomes(jobs: dict[Run, bytes], executor: Any) -> Iterator[tuple[Run, dict[str, Any]]]:
    children: list[subprocess.Popen] = []
    with ExitStack() as stack:
        if executor is None:
            executor = stack.enter_context(ThreadPoolExecutor(os.cpu_count()))
            start = partial(_in_a_child, children)
        else:  # a Dask client's futures are not those of the standard library
            executor, start = getattr(executor, "get_executor", lambda: executor)(), partial(_here)
        futures = {executor.submit(start, job): run for run, job in jobs.items()}
        try:
            yield from ((futures[future], future.result()) for future in as_completed(futures))
        finally:
            for future in futures:
                future.cancel()
            for child in children:
                child.kill()


def _here(job: bytes) -> dict[str, Any]:
    return pickle.loads(job)()


def _in_a_child(children: list[subprocess.Popen], job: bytes) -> dict[str, Any]:
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "outcome.json")
        command = [sys.executable, "-m", "rudder_gym.sb3.comparison.worker", str(path)]
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(command, env=variables, **pipes) as child:
            children.append(child)
            printed = child.communicate(job)[1].decode(errors="replace")
        died = {"error": f"its process ended with status {child.returncode}"}
        outcome = json.loads(path.read_bytes()) if path.is_file() else died
    if "error" in outcome:
        raise ValueError(f"a run failed: {outcome['error']}") from ChildProcessError(printed)
    return outcome

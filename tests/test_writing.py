"""Writing loses nothing: not an input, a file's permissions, or a cell's meaning."""

import csv
import os
import stat
import subprocess
import sys
from pathlib import Path

import minari
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import rudder_gym as rg
from rudder_gym import datasets
from rudder_gym._util.files import replacing
from rudder_gym.cli import main
from rudder_gym.data.categories import Enum
from tests.recordings import OBFUSCATED, PLAIN, write_crafter, write_minerl

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs links, modes and signals")


@pytest.fixture(autouse=True)
def log(tmp_path, monkeypatch):
    """Episodes that are also v.csv in the working folder, beside their model m."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    actions = np.random.default_rng(0).integers(2, size=(16, 4))
    columns = {"action": actions.ravel(), "reward": actions.sum(axis=1).repeat(4)}
    pd.DataFrame({"episode": np.arange(64) // 4, **columns}).to_csv("v.csv", index=False)
    episodes = datasets.load("v.csv")
    rg.AdditiveModel().fit(episodes).save("m")
    umask = os.umask(0o022)
    yield episodes
    os.umask(umask)


def everything():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def assert_refused(command, capsys):
    before, _ = everything(), capsys.readouterr()
    assert main(command.split()) == 1
    assert everything() == before
    printed = capsys.readouterr()
    assert not printed.out and "never overwritten" in printed.err


@pytest.mark.parametrize("output", ["{}", "nope/../{}", "~/{}", "soft.csv", "hard.csv", "here/{}"])
@pytest.mark.parametrize(
    ("command", "read"),
    [
        ("fit v.csv", "v.csv"),
        ("relabel ~/v.csv", "v.csv"),
        ("relabel v.csv --model m.npz", "m.npz"),
        ("explain m v.csv", "v.csv"),
        ("explain m v.csv", "m"),
    ],
)
def test_no_command_writes_over_a_file_that_it_reads(command, read, output, capsys):
    Path("m.npz").write_bytes(Path("m").read_bytes())
    Path("soft.csv").symlink_to(read)
    Path("hard.csv").hardlink_to(read)
    Path("here").symlink_to(".")
    assert_refused(f"{command} -o {output.format(read)}", capsys)


@pytest.mark.parametrize(
    "command",
    [
        "fit crafter -o crafter/03.npz",
        "relabel crafter -o crafter/03.npz",
        f"fit minerl --env-id {PLAIN} -o minerl/{PLAIN}/run-01/rendered.npz",
        f"explain m minerl/{OBFUSCATED} -o minerl/{PLAIN}/run-01/rendered.npz",
        "fit log-v0 -o minari/log-v0/data/metadata.json",
        "relabel minari/log-v0 -o minari/log-v0/data/main_data.hdf5",
        "relabel log-v0 -o log-v0",
    ],
)
def test_no_command_writes_over_a_file_in_its_source(command, log, capsys):
    write_crafter(Path("crafter"))
    write_minerl(Path("minerl"), 4, obfuscated=True)
    datasets.save(log, "log-v0")
    assert_refused(command, capsys)


def test_a_model_may_be_kept_and_replaced_in_its_source_folder():
    write_crafter(Path("crafter"))
    for _ in range(2):
        assert main(["fit", "crafter", "--model", "additive", "-o", "crafter/m"]) == 0


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def write(name, log):
    if name == "out.png":
        assert main(["explain", "m", "v.csv", "-o", name]) == 0
    elif name == "out.model":
        rg.load_model("m").save(name)
    else:
        datasets.save(log, name)


@pytest.mark.parametrize("suffix", ["model", "csv", "parquet", "npz", "hdf5", "png"])
def test_a_replaced_file_keeps_its_mode_and_its_link(suffix, log):
    name = f"out.{suffix}"
    write(name, log)
    assert mode(name) == 0o644
    for wanted in (0o600, 0o664, 0o444):
        Path(name).chmod(wanted)
        write(name, log)
        assert mode(name) == wanted
    target = Path(name).rename("target")
    target.chmod(0o600)
    target.write_bytes(b"")
    Path(name).symlink_to(target)
    write(name, log)
    assert Path(name).is_symlink() and target.read_bytes() and mode(target) == 0o600


def test_a_partial_file_is_as_private_as_the_file_that_it_replaces():
    Path("m").chmod(0o600)
    with replacing("m") as partial:
        partial.write_text("private")
        assert mode(partial) == 0o600


def test_a_replaced_file_keeps_its_owner_and_group(log):
    if os.geteuid():
        pytest.skip("only root may give a file away")
    os.chown("v.csv", 1234, 5678)
    datasets.save(log, "v.csv")
    assert (Path("v.csv").stat().st_uid, Path("v.csv").stat().st_gid) == (1234, 5678)


def test_a_pipe_is_written_to_and_not_replaced(log):
    os.mkfifo("pipe.csv")
    reader = os.open("pipe.csv", os.O_RDONLY | os.O_NONBLOCK)
    datasets.save(log, "pipe.csv")
    assert os.read(reader, 7) == b"episode"
    os.close(reader)


def test_a_failed_plot_leaves_the_earlier_picture(monkeypatch):
    def fail(figure, path, **options):
        Path(path).write_text("half")
        raise OSError(28, "No space left on device")

    Path("credit.png").write_text("earlier")
    monkeypatch.setattr(Figure, "savefig", fail)
    before = everything()
    assert main(["explain", "m", "v.csv"]) == 1
    assert everything() == before


def test_an_interrupted_minari_dataset_does_not_keep_its_id(log, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(minari.MinariDataset, "__init__", interrupt)
        datasets.save(log, "log-v0")
    datasets.save(log, "log-v0")
    assert len(datasets.load("log-v0")) == 16


@pytest.mark.parametrize(
    ("command", "event", "name"),
    [("check v.csv", "import", "torch"), ("relabel v.csv --model m -o o.csv", "open", ".partial")],
)
def test_ctrl_c_ends_a_command_with_one_line(command, event, name):
    script = f"""
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
def press(event, arguments):
    if event == {event!r} and str(arguments[0]).endswith({name!r}):
        signal.raise_signal(signal.SIGINT)
sys.addaudithook(press)
from rudder_gym.cli import main
sys.exit(main())
"""
    before, root = everything(), Path(rg.__file__).parents[1]
    result = subprocess.run(
        [sys.executable, "-c", script, *command.split()],
        capture_output=True,
        text=True,
        env=os.environ | {"PYTHONPATH": str(root)},
    )
    assert (result.returncode, result.stderr) == (130, "rudder-gym: interrupted\n")
    assert everything() == before


FORMULAS = ["+1e3+sum(a1:a9)", "-1e-1+a1", "-1e5-2", "-1e", "=1", "@a", "--1", "-1.2.3", "\t=a1"]
OTHERS = ["-1e-1", "+5", "-.5", "-3,5", "-1,250.25", "-7 ", "-", "a=b", "'a", "'-2"]


def test_formulas_are_escaped_and_read_back():
    names = [*FORMULAS, *OTHERS, *(f"word {index}" for index in range(8))]
    episode = rg.Episode(np.zeros(len(names) + 1, int), np.arange(len(names)), np.ones(len(names)))
    datasets.save(rg.Episodes([episode], Enum(["seen"]), Enum(names)), "out.csv")
    with Path("out.csv").open(newline="") as file:
        cells = [row["action"] for row in csv.DictReader(file)]
    assert cells[:-9] == [*(f"'{name}" for name in FORMULAS), *OTHERS]
    loaded = datasets.load("out.csv")
    assert [loaded.action_space.names[a] for a in loaded[0].actions] == [n.strip() for n in names]


@pytest.mark.parametrize("source", ["in.csv", "in.parquet"])
def test_headers_are_escaped_and_read_back(source, log):
    table = pd.read_csv("v.csv").rename(columns={"reward": "+1e3+a1"})
    (table.to_csv if source == "in.csv" else table.to_parquet)(source, index=False)
    assert main(["relabel", source, "--reward-column=+1e3+a1", "-o", "out.csv"]) == 0
    assert Path("out.csv").read_text().startswith("episode,action,'+1e3+a1,")
    assert datasets.load("out.csv", reward="+1e3+a1").returns.tolist() == log.returns.tolist()

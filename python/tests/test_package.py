"""The package as a whole: its wheel, its names, and the example that needs no PyTorch."""

import os
import re
import shutil
import subprocess
import sys

import pytest
import shstore
from support import BUILD, ROOT, python, run, start

HEADER = (ROOT / "csrc/include/shstore.h").read_text()
VERSION = re.search(r'#define SHSTORE_VERSION "(.*)"', HEADER)[1]


def test_the_version_and_the_types_are_the_headers():
    types = re.findall(r"SHSTORE_(\w+)", re.search(r"(?s)enum shstore_type \{(.*?)\}", HEADER)[1])
    assert shstore.__version__ == VERSION
    assert shstore._types.NAMES == tuple(name.lower() for name in types)


def test_the_reference_and_the_stub_have_every_public_name():
    reference = (ROOT / "docs/reference/python.md").read_text()
    stub = (ROOT / "python/shstore/_native.pyi").read_text()
    assert [name for name in shstore.__all__ if f"`shstore.{name}" not in reference] == []
    for kind in shstore.Channel, shstore.Topic, shstore.Loader:
        for method in (name for name in dir(kind) if not name.startswith("_")):
            assert re.search(rf"`({kind.__name__.lower()}|x)\.{method}\(", reference), method
            assert kind is shstore.Loader or f"def {method}(" in stub


def test_importing_starts_nothing_and_leaves_pytorch_alone():
    source = 'print("torch" in sys.modules, len(os.listdir("/proc/self/fd")))'
    assert python(source) == "False 4\n"


@pytest.mark.slow
def test_a_wheel_works_with_its_checkout_gone(tmp_path, script, name):
    checkout, site = tmp_path / "a checkout", tmp_path / "the site"
    shutil.copytree(ROOT, checkout, ignore=shutil.ignore_patterns("build", ".git"))
    # The library's objects would only be compiled the same again.
    shutil.copytree(BUILD / "csrc", checkout / "build/csrc")
    clean = {key: os.environ[key] for key in ("PATH", "HOME") if key in os.environ}

    def do(*words, **options):
        return subprocess.run(
            [sys.executable, *words], cwd=tmp_path, text=True, capture_output=True, **options
        )

    def pip(verb, *words):
        done = do("-m", "pip", verb, "--no-index", "--no-deps", *words, env=clean)
        assert done.returncode == 0, done.stdout + done.stderr

    sources = set((checkout / "python").rglob("*"))
    pip("wheel", "--no-build-isolation", checkout / "python")
    assert set((checkout / "python").rglob("*")) == sources
    shutil.rmtree(checkout)
    (wheel,) = tmp_path.glob(f"shstore-{VERSION}-cp311-abi3-linux_*.whl")
    pip("install", "--target", site, wheel)
    assert (site / "shstore/py.typed").exists() and (site / "shstore/_native.pyi").exists()
    assert os.access(site / "shstore/lib/bin/shstore", os.X_OK)

    source = """import sys, shstore
array = shstore.new("int8", 1, sys.argv[2])
print([len(batch["index"]) for batch in shstore.Loader(sys.argv[1], sys.argv[2])], array)"""
    before = "require 'shstore.data' require 'shstore.image' shstore.open(...):fill(7)"
    env = clean | {"PYTHONPATH": str(site)}
    done = do("-c", source, script("start = 'spawn'", before), name, env=env)
    assert (done.stdout, done.stderr) == ("[4, 4, 2] [7]\n", "")

    (site / "shstore/lib/libshstore.so.0").unlink()
    assert "pip install ./python" in do("-c", "import shstore", env=env).stderr


@pytest.mark.slow
def test_the_plotting_example_draws_the_running_simulation(tmp_path, name):
    pytest.importorskip("matplotlib")
    host = BUILD / "examples/simulation/host"
    plot = [sys.executable, ROOT / "examples/python/plot.py", name, "--save", tmp_path / "a.png"]
    with start([host, ROOT / "examples/simulation", name]):
        assert re.fullmatch(r"Saved step \d+, with 100000 stars\n", run(plot))
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")

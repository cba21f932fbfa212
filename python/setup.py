"""Builds the package with the checkout's Makefile, so that a wheel carries the whole library."""

import os
import re
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent.parent
HEADER = ROOT / "csrc/include/shstore.h"
WORK = ROOT / "build/python-wheel"

if sys.platform != "linux":
    sys.exit("shstore's Python package is only for Linux at present.")
if not HEADER.exists():
    sys.exit("This folder builds only inside a checkout of shstore, whose C library it carries.")


class Make(build_ext):
    def run(self) -> None:
        package = Path(self.get_ext_fullpath("shstore._native")).resolve().parent
        command = ["make", f"-j{len(os.sched_getaffinity(0))}", "python-package", "WERROR="]
        try:
            made = subprocess.run(
                [*command, f"PYTHON={sys.executable}", f"PACKAGE={package}"], cwd=ROOT
            )
        except FileNotFoundError:
            sys.exit("make was not found. On Debian: apt-get install make")
        if made.returncode != 0:
            sys.exit("shstore could not be built. The lines above say what is missing.")


WORK.mkdir(parents=True, exist_ok=True)
setup(
    version=re.findall(r'#define SHSTORE_VERSION "(.*)"', HEADER.read_text())[0],
    packages=["shstore"],
    package_data={"shstore": ["*.lua", "*.pyi", "py.typed"]},
    ext_modules=[Extension("shstore._native", [], py_limited_api=True)],
    cmdclass={"build_ext": Make},
    options={
        "bdist_wheel": {"py_limited_api": "cp311"},
        "build": {"build_base": str(WORK)},
        "egg_info": {"egg_base": str(WORK)},
    },
)

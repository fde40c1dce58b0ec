"""The fingerprint of a user's class covers all the user's code that it runs, and nothing else."""

import os
import shutil
import sys
from importlib import import_module, reload

import numpy as np
import pytest

from csilink.codecs import load
from support import run_process

FILES = {
    "mine.py": """
import os
from csilink.codecs.scheme import Scheme
from own_base import Base

HERE = os.path.dirname(__file__)
CACHE = {}
CALL_COUNT = 0

class Plain(Base):
    bits = 6

    def encode(self, h_dl):
        global CALL_COUNT
        from own_tools import lazy

        CALL_COUNT += 1
        return CACHE.setdefault(len(h_dl), lazy.make_payload(len(h_dl)))

class Full(Base, Scheme):
    bits = 7
    identity = "weights"

    def __init__(self, name, cell, rank):
        Scheme.__init__(self, name, cell, rank)
        self.identity = "assigned"

    def encode(self, measured, state):
        pass
""",
    "own_base.py": """
import numpy as np
from own_constants import SIGN

class Base:
    uses_uplink = False
    scale = 10

    def __init__(self, cell):
        self.beam = np.exp(SIGN * 1j * np.arange(cell.ports))

    def decode(self, payload, h_ul):
        return np.tile(self.beam[:, None], (len(payload), 13, 1, 1))
""",
    "own_constants.py": "SIGN = 1\n",
    "own_tools/__init__.py": "",
    "own_tools/lazy.py": "from .deep import make_payload\n",
    "own_tools/deep.py": """
import numpy as np

def make_payload(count):
    return np.zeros((count, 1), np.uint8)
""",
    "own_tools/unused.py": "",
}
NOTEBOOK = """
import dataclasses, functools, threading
import numpy as np

SIGN = 1
CONFIG = {"taps": [1, 2], "modes": {"a", "b", "c"}}
WEIGHTS = np.arange(3000.0)
LOCK = threading.Lock()
unrelated = 1

@dataclasses.dataclass
class Options:
    gain: float = 0.5

OPTIONS = Options(0.25)

@functools.cache
def get_phase(depth=3):
    return get_phase(depth - 1) if depth else SIGN * 2j

def make_offset(offset):
    return lambda: offset

get_offset = make_offset(7)

class Base:
    uses_uplink = False

    @property
    def scale(self):
        return 10

    def decode(self, payload, h_ul):
        with LOCK:
            return [get_phase() * weight for weight in WEIGHTS], CONFIG, OPTIONS, get_offset()

class Mine(Base):
    bits = 6

    def __init__(self, cell):
        super().__init__()

    def encode(self, h_dl):
        return self.unrelated, h_dl.argmax()
"""


@pytest.fixture
def directory(tmp_path, monkeypatch):
    """A directory with `FILES`, whose modules are unloaded after the test."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for name, source in FILES.items():
        path = tmp_path / "first" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source)
    yield tmp_path / "first"
    for name in [name for name in sys.modules if name.startswith(("own_", "mine"))]:
        del sys.modules[name]


def edit_file(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def get_notebook_fingerprint(source):
    namespace = {}
    exec(source, namespace)
    return load(namespace["Mine"]).fingerprint


@pytest.mark.parametrize("class_name", ["Plain", "Full"])
@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("mine.py", "+= 1", "+= 2"),
        ("own_base.py", "1j", "2j"),
        ("own_constants.py", "1", "-1"),
        ("own_tools/deep.py", "zeros", "ones"),
    ],
)
def test_edit_to_any_imported_file_changes_fingerprint(directory, class_name, name, old, new):
    import_path = f"{directory}/mine.py:{class_name}"
    original = load(import_path).fingerprint
    edit_file(directory / name, old, new)
    assert load(import_path).fingerprint != original
    edit_file(directory / name, new, old)
    assert load(import_path).fingerprint == original


def test_fingerprint_ignores_runtime_state_and_the_way_of_loading(directory, pairs):
    expected = load(f"{directory}/mine.py:Plain").fingerprint
    kind = import_module("mine").Plain
    codec = load(kind)
    codec.encode(pairs.h_dl[:2])
    import_module("own_tools.unused")
    assert codec.fingerprint == load(kind).fingerprint == expected


def test_fingerprints_are_equal_in_another_process_and_directory(directory):
    copy = shutil.copytree(directory, directory.with_name("second"))
    (copy / "own_base.py").write_text(FILES["own_base.py"], newline="\r\n")
    script = f"""
from csilink.codecs import load
namespace = {{}}
exec({NOTEBOOK!r}, namespace)
for source in ("mine.py:Plain", "mine.py:Full", namespace["Mine"]):
    print(load(source).fingerprint)
"""
    environment = os.environ | {"PYTHONHASHSEED": "1"}
    actual = run_process(sys.executable, "-c", script, cwd=copy, env=environment).stdout.split()
    expected = [load(f"{directory}/mine.py:{name}").fingerprint for name in ("Plain", "Full")]
    assert actual == [*expected, get_notebook_fingerprint(NOTEBOOK)]


def test_each_file_runs_its_own_neighbours(directory):
    copy = shutil.copytree(directory, directory.with_name("second"))
    edit_file(copy / "own_constants.py", "1", "-1")
    first, second, again = (load(f"{each}/mine.py:Plain") for each in (directory, copy, directory))
    payload = np.zeros((1, 1), np.uint8)
    assert first.fingerprint == again.fingerprint != second.fingerprint
    np.testing.assert_allclose(second.decode(payload), first.decode(payload).conj(), atol=1e-6)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [("own_base", "1j", "2j"), ("own_base", "= 10", "= 20"), ("own_constants", "1", "-1")],
)
def test_module_that_is_edited_but_not_reloaded_differs_from_new_code(directory, name, old, new):
    sys.path.append(str(directory))
    kind = import_module("mine").Plain
    edit_file(directory / f"{name}.py", old, new)
    stale = load(kind).fingerprint
    for module_name in ("own_constants", "own_base", "mine"):
        module = reload(sys.modules[module_name])
    assert load(module.Plain).fingerprint != stale


def test_scheme_identity_enters_fingerprint(directory):
    sys.path.append(str(directory))
    kind = import_module("mine").Full
    weights = []

    def load_weights(self, name, cell, rank):
        kind.__init__(self, name, cell, rank)
        self.identity = os.environ["OWN_WEIGHTS"]

    subclass = type("Trained", (kind,), {"__init__": load_weights})
    with pytest.MonkeyPatch.context() as patch:
        for name in "aab":
            patch.setenv("OWN_WEIGHTS", name)
            weights.append(load(subclass).fingerprint)
    assert weights[0] == weights[1] != weights[2]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("argmax", "argmin"),
        ("bits = 6", "bits = 7"),
        ("return 10", "return 11"),
        ("SIGN = 1", "SIGN = -1"),
        ("2j", "3j"),
        ("depth=3", "depth=4"),
        ("[1, 2]", "[1, 3]"),
        ("arange(3000.0)", "arange(3000.0); WEIGHTS[1500] = 0"),
        ("Options(0.25)", "Options(0.75)"),
        ("make_offset(7)", "make_offset(8)"),
    ],
)
def test_edit_in_notebook_changes_fingerprint(old, new):
    edited = NOTEBOOK.replace(old, new)
    assert get_notebook_fingerprint(edited) != get_notebook_fingerprint(NOTEBOOK)


def test_notebook_fingerprint_ignores_line_numbers_and_unused_variables():
    edited = "\n\n# A comment" + NOTEBOOK.replace("unrelated = 1", "unrelated = 2")
    assert get_notebook_fingerprint(edited) == get_notebook_fingerprint(NOTEBOOK)

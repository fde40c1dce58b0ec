"""Helpers that tests in several directories use."""

import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from csilink.channel.cell import PRESETS
from csilink.channel.motion import PERIOD_S, MovingUsers
from csilink.channel.paths import shipped_paths
from csilink.cli.main import main

ROOT = Path(__file__).parent.parent
CSILINK = Path(sys.executable).parent / "csilink"
_PROCESS_TIMEOUT_S = 600


def require_executable(name):
    """Return a program's path. If it is missing, skip the test, or fail where CI requires it."""
    path = shutil.which(name)
    if path is None:
        skip_or_fail(f"{name} is not on PATH")
    return path


def skip_or_fail(reason, required_variable="REQUIRE_TOOLS"):
    """Skip the test, or fail it if the environment variable `required_variable` is set."""
    if os.environ.get(required_variable):
        pytest.fail(reason)
    pytest.skip(reason)


def run_process(*command, expect_success=True, **options):
    """Run a command, assert that it succeeds or fails as expected, and return the process."""
    completed = subprocess.run(
        [str(argument) for argument in command],
        capture_output=True,
        text=True,
        timeout=_PROCESS_TIMEOUT_S,
        **options,
    )
    assert (completed.returncode == 0) == expect_success, completed.stdout + completed.stderr
    assert "Traceback" not in completed.stderr or not expect_success
    return completed


def invoke_cli(*arguments, expect_success=True):
    """Run a csilink command in this process, which is faster, and return its output."""
    completed = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert (completed.exit_code == 0) == expect_success, completed.output
    return completed.output


def run_failing_cli(*arguments):
    """Run a csilink command that must fail without a traceback, and return its stderr."""
    message = run_process(CSILINK, *arguments, expect_success=False).stderr
    assert "Traceback" not in message
    return message


def parse_table_row(output, name):
    """Return the other cells of the table row that starts with `name`."""
    (line,) = [line for line in output.splitlines() if line.startswith(f"{name} ")]
    return line.removeprefix(name).split()


def find_free_port():
    """Return a TCP port on 127.0.0.1 that is currently unused."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(predicate, timeout_s=30, interval_s=0.1):
    """Poll `predicate`, which may raise until the timeout, and return its first true result."""
    deadline = time.monotonic() + timeout_s
    while True:
        try:
            result = predicate()
            assert result
        except Exception:
            if time.monotonic() > deadline:
                raise
            time.sleep(interval_s)
        else:
            return result


def draw_gaussian(rng, *shape):
    """Return complex64 values whose real and imaginary parts are standard normal."""
    return (rng.normal(size=shape) + 1j * rng.normal(size=shape)).astype(np.complex64)


def assert_feedback_equal(actual, expected, max_mismatches=0):
    """Assert that two results have the same reports, precoders and scores.

    Up to `max_mismatches` valid samples may differ, for inputs within rounding of a quantiser's
    decision boundary. Their status must still agree, and their precoders must be orthonormal.
    """
    assert (actual.bits, actual.fingerprint) == (expected.bits, expected.fingerprint)
    assert (actual.cqi is None) == (expected.cqi is None)
    for name in ("payload", "lengths", "cqi", "precoder", "sgcs"):
        assert np.shape(getattr(actual, name)) == np.shape(getattr(expected, name)), name
    np.testing.assert_array_equal(actual.status, expected.status)
    for result in (actual, expected):
        assert_orthonormal_or_zero(result.precoder)

    matches = {
        "payload": actual.payload == expected.payload,
        "lengths": actual.lengths == expected.lengths,
        "precoder": np.isclose(actual.precoder, expected.precoder, rtol=0, atol=2e-3),
        "sgcs": np.isclose(actual.sgcs, expected.sgcs, rtol=0, atol=1e-3, equal_nan=True),
    }
    if actual.cqi is not None:
        matches["cqi"] = actual.cqi == expected.cqi
    mismatches = {
        name: ~match.all(axis=tuple(range(1, match.ndim))) for name, match in matches.items()
    }
    is_mismatch = np.any(list(mismatches.values()), axis=0)
    indices = {name: np.flatnonzero(mask).tolist() for name, mask in mismatches.items()}
    assert not (is_mismatch & ~expected.ok).any(), indices
    assert np.count_nonzero(is_mismatch) <= max_mismatches, indices


def assert_orthonormal_or_zero(precoder):
    """Assert that the non-zero layers of `[..., bs_antenna, layer]` are finite and orthonormal."""
    assert np.isfinite(precoder).all()
    gram = precoder.conj().swapaxes(-1, -2) @ precoder
    expected = np.eye(precoder.shape[-1]) * precoder.any(axis=-2)[..., None, :]
    np.testing.assert_allclose(gram, expected, rtol=0, atol=1e-3)


def generate_trajectory(user_count, period_count, speed_kmh=3):
    """Return a `Dataset` on `panel8x2` for each period of users who move at `speed_kmh`."""
    rng = np.random.default_rng(0)
    cell = PRESETS["panel8x2"]
    paths = shipped_paths("validation")
    users = MovingUsers.on(paths[rng.choice(len(paths), user_count)], cell, rng)
    return [users.compute_true_channels(step * PERIOD_S, speed_kmh) for step in range(period_count)]

"""Warm-up of codecs before the first call.

`python -m csilink.serving.warmup ROLE` compiles all the kernels that the UE or the BS uses.
"""

import logging
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import version

import numpy as np

from csilink.codecs.catalog import Catalog, list_shipped_names
from csilink.codecs.payload import count_bytes
from csilink.codecs.pipeline.codec import Codec
from csilink.errors import InvalidInputError
from csilink.jit import digest_all_kernels, get_cache_directory
from csilink.phy.prediction import HISTORY_LENGTH

_log = logging.getLogger(__name__)


def warm_up_codec(codec: Codec, role: str) -> None:
    """Run the encoder if `role` is "UE", or else the decoder, so that its code is loaded."""
    for sample_count in (1, 2):
        shape = sample_count, codec.cell.subbands, 2, codec.cell.ports
        h = np.random.default_rng(0).normal(size=shape).astype(np.complex64)
        if role == "UE":
            codec.encode(h, pilots=codec.pilots(h))
        else:
            codec.decode(np.zeros((sample_count, count_bytes(codec.bits)), np.uint8), h)


def fill_kernel_cache(role: str) -> None:
    """After an install or an edit, compile every codec's kernels, so that no call waits for that.

    A child process does it, as the compiler's memory would otherwise stay with the service.
    """
    cache_directory = get_cache_directory()
    if cache_directory is None:
        return
    cache_key = f"{sys.implementation.cache_tag}-{version('numba')}-{digest_all_kernels()}"
    marker = cache_directory / f"{role}-{cache_key}.compiled"
    if marker.exists():
        return
    _log.warning("This is the %s's first start: compiling, for about 20 s", role)
    child = subprocess.run([sys.executable, "-P", "-m", __name__, role], check=False)
    if child.returncode == 0:
        marker.touch()


def _compile_all_kernels(role: str) -> None:
    """Run one shipped codec of each scheme class, and at the UE a stream with prediction."""
    catalog = Catalog(threads=1)
    name_by_type = {type(catalog.get_codec(name).scheme): name for name in list_shipped_names()}
    for name in name_by_type.values():
        for rank in (1, 2):
            with suppress(InvalidInputError):
                warm_up_codec(catalog.get_codec(name, None, rank), role)
    if role == "UE":
        stream = catalog.get_codec("pursuit-30", None, "auto").stream(ahead=1)
        h = np.ones((1, stream.cell.subbands, 2, stream.cell.ports), np.complex64)
        for _ in range(HISTORY_LENGTH):
            stream.feedback(h, snr_db=0, check=False)


if __name__ == "__main__":
    _compile_all_kernels(sys.argv[1])

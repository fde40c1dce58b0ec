"""Convert WAIR-D environments to a csilink paths file.

    python examples/waird.py scenario_2/000* --out waird.npz
    csilink evaluate waird.npz

Each directory holds Path.npy and H_2_6_G.npy. This follows WAIR-D's published layout, and has been
tested only on files made to that layout, not on the data set itself.
"""

import pickle
from pathlib import Path
from typing import Any

import click
import numpy as np
from numpy.lib import format as npy

from csilink.channel.paths import Paths


class ArrayUnpickler(pickle.Unpickler):
    """An unpickler that loads only NumPy arrays, as a pickle could otherwise run any code."""

    def find_class(self, module: str, name: str) -> Any:
        """Return a global that NumPy's pickles need, and reject any other."""
        module = module.replace("numpy.core", "numpy._core")
        allowed = {
            "numpy": ("ndarray", "dtype"),
            "numpy._core.multiarray": ("_reconstruct", "scalar"),
            "_codecs": ("encode",),
        }
        if name not in allowed.get(module, ()):
            raise click.ClickException(f"a file must hold only NumPy arrays, got {module}.{name}")
        return super().find_class(module, name)


def read_pickled_dict(file: Path) -> dict[str, Any]:
    """Read an .npy file that holds one pickled dict."""
    with file.open("rb") as stream:
        if npy.read_magic(stream) == (1, 0):
            npy.read_array_header_1_0(stream)
        else:
            npy.read_array_header_2_0(stream)
        return dict(ArrayUnpickler(stream, encoding="latin1").load().item())


def read_links(directory: Path) -> list[Paths]:
    """Read an environment's links that have a path. WAIR-D has no LOS labels, so all are NLOS."""
    gains = read_pickled_dict(directory / "H_2_6_G.npy")
    links = []
    for key, rays in read_pickled_dict(directory / "Path.npy").items():
        gain = np.ravel(gains[key])
        if gain.any():
            angles = np.hstack([np.reshape(rays[name], (-1, 2)) for name in ("dod", "doa")])
            delay_s = 1e-9 * np.ravel(rays["taud"])
            link = Paths.scalar(delay_s[None], angles[None], gain[None], np.array([False]))
            links.append(link.labelled(f"waird-{directory.name}", "train"))
    return links


@click.command(help=__doc__)
@click.argument(
    "directories", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path)
)
@click.option("--out", required=True, type=click.Path(dir_okay=False, path_type=Path))
def main(directories: tuple[Path, ...], out: Path) -> None:
    """Convert the environments, and save them with an eighth held out for validation."""
    if out.exists():
        raise click.ClickException(f"{out} exists; choose another name")
    paths = Paths.concatenate([link for directory in directories for link in read_links(directory)])
    paths.strongest(dynamic_range_db=60).holding_out(0.125).save(out)
    click.echo(f"Saved {out}: {len(paths)} links")


if __name__ == "__main__":
    main()

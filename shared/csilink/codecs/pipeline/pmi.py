"""A 3GPP codebook's payloads as PMI under the standard's index names, and the PMI's matrix W."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from csilink.arrays import Bytes, Complex
from csilink.codecs.nr.pmi import Pmi
from csilink.codecs.payload import count_bytes
from csilink.codecs.pipeline.arguments import pad_payload, parse_payload
from csilink.codecs.pipeline.facade import Facade
from csilink.codecs.pipeline.rank_formats import RankFormats, prefix_errors_with_sample
from csilink.errors import InvalidInputError

__all__ = ["Pmi", "build_precoding_matrix", "pack_pmi", "unpack_pmi"]


def unpack_pmi(codec: Facade, payload: ArrayLike) -> list[Pmi]:
    """Return the rank and the codebook indices of each of `payload[sample, byte]`.

    The payloads may be cut after the longest report's last byte.
    """
    formats = RankFormats.from_codebook(codec)
    given = np.asarray(parse_payload(payload, formats.bits))
    padded = pad_payload(given, formats.bits)
    byte_count = given.shape[1]
    bit_count = codec.scheme.count_payload_bits(padded, {}).max()
    if bit_count > 8 * byte_count:
        raise InvalidInputError(
            f"a payload must hold its whole report, {bit_count} bits, got {byte_count} bytes"
        )
    return [
        formats.pmi_formats[ri].unpack_payload(formats.remove_ri(ri, row))
        for ri, row in zip(formats.read_ri(padded).tolist(), padded, strict=True)
    ]


def pack_pmi(codec: Facade, pmi: Pmi | Iterable[Pmi]) -> Bytes:
    """Return the payloads of PMIs, as `[sample, byte]`. An invalid index raises `ValueError`."""
    formats = RankFormats.from_codebook(codec)
    records = _list_records(pmi)
    payload = np.zeros((len(records), count_bytes(formats.bits)), np.uint8)
    for sample, record in enumerate(records):
        with prefix_errors_with_sample(sample):
            ri = _select_ri(formats, record)
            payload[sample] = formats.prepend_ri(ri, formats.pmi_formats[ri].pack_payload(record))
    return payload


def build_precoding_matrix(codec: Facade, pmi: Pmi | Iterable[Pmi]) -> Complex:
    """Return W of TS 38.214, clause 5.2.2.2, for each PMI, as `[sample, subband, port, layer]`.

    The layers share unit power, and are not orthonormalised. Those above a sample's rank are zeros.
    The ports are the clause's, which for Rel-17 are those of the precoded CSI-RS.
    """
    formats = RankFormats.from_codebook(codec)
    records = _list_records(pmi)
    port_count = codec.pilot_ports or codec.cell.ports
    shape = len(records), codec.cell.subbands, port_count, formats.schemes[-1].rank
    matrices = np.zeros(shape, np.complex64)
    for sample, record in enumerate(records):
        with prefix_errors_with_sample(sample):
            matrix = formats.pmi_formats[_select_ri(formats, record)].build_matrix(record)
        matrices[sample, ..., : matrix.shape[-1]] = matrix
    return matrices


def _list_records(pmi: Pmi | Iterable[Pmi]) -> list[Pmi]:
    records = list(pmi) if isinstance(pmi, Iterable) else [pmi]
    for record in records:
        if not isinstance(record, Pmi):
            raise InvalidInputError(f"pmi must be Pmi records, got {type(record).__name__}")
    return records


def _select_ri(formats: RankFormats, pmi: Pmi) -> int:
    """Return the RI field of a PMI, if the codec has its rank and all of its indices."""
    ranks = [scheme.rank for scheme in formats.schemes]
    rank = ranks[0] if pmi.rank is None and len(ranks) == 1 else pmi.rank
    if rank is None or rank not in ranks:
        allowed = " or ".join(map(str, ranks))
        raise InvalidInputError(f"rank must be {allowed} for this codec, got {rank!r}")
    ri = ranks.index(rank)
    index_names = formats.pmi_formats[ri].index_names
    for name, value in pmi.to_dict().items():
        if name not in ("rank", *index_names):
            raise InvalidInputError(
                f"{name} must be absent, as {formats.schemes[ri].name} has only "
                f"{', '.join(index_names)}, got {value!r:.40}"
            )
    return ri

"""`csilink pmi`: convert a 3GPP report between its PMI indices, its payload and its UCI bits."""

import json
import re
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import IO, Any

import click
import numpy as np

from csilink.arrays import Bytes
from csilink.channel.cell import Cell
from csilink.channel.layers import Rank
from csilink.cli import options
from csilink.codecs import load
from csilink.codecs.pipeline.codec import Codec
from csilink.codecs.pipeline.pmi import Pmi, build_precoding_matrix, pack_pmi, unpack_pmi
from csilink.codecs.pipeline.rank_formats import RankFormats
from csilink.codecs.pipeline.uci import Uci, pack_uci, unpack_uci
from csilink.errors import InvalidInputError
from csilink.files.writing import save_arrays

_PMI_KEYS = tuple(field.name for field in fields(Pmi))
_KEYS = (*_PMI_KEYS, "payload", "cqi", "part1", "part2")


@click.command()
@click.argument("file", required=False, type=click.File(encoding="utf-8-sig"))
@click.option("--codec", "codec_name", required=True, help="A type1, etype2 or fetype2 codec.")
@options.new_cell
@options.rank
@click.option("--indices", metavar="JSON", help='A PMI, such as \'{"i1_1": 5, "i2": 1}\'.')
@click.option("--payload", metavar="HEX", help="A payload.")
@click.option("--part1", metavar="BITS", help="CSI Part 1, as 0 and 1.")
@click.option("--part2", metavar="BITS", help="CSI Part 2, as 0 and 1.")
@click.option("--cqi", type=click.IntRange(0, 15), help="The wideband CQI, to get the UCI bits.")
@click.option("--out", type=options.NEW_FILE, help="Save w, as [report, subband, port, layer].")
@options.force
def pmi(
    file: IO[str] | None,
    codec_name: str,
    cell: Cell,
    rank: Rank,
    indices: str | None,
    out: Path | None,
    force: bool,
    **report_options: str | int | None,
) -> None:
    """Convert 3GPP reports between PMI indices, payloads and UCI bits, and build their matrices.

    Give one report in the options, or several in FILE (- for standard input): JSON objects, in a
    list or one on each line. Each is printed as a line of JSON with all of its forms. Forms that
    you give together must agree. Indices count from 0, as in TS 38.214.
    """
    if out:
        options.check_output_path(out, force)
    shared_values = {name: value for name, value in report_options.items() if value is not None}
    if file:
        options.reject_options(["indices", "payload", "part1", "part2"], "cannot go with FILE")
        records = _parse_records(_read_text(file), "FILE")
    elif indices:
        records = _parse_records(indices, "--indices")
    elif shared_values.keys() - {"cqi"}:
        records = [{}]
    else:
        raise click.UsageError("give FILE, --indices, --payload, or --part1 and --part2")

    codec = load(codec_name, cell, rank=rank)
    RankFormats.from_codebook(codec)  # Rejects any other codec before its first report.
    pmis = []
    lines = []
    for number, record in enumerate(records, start=1):
        try:
            report_pmi, cqi = _read_report(codec, shared_values | record)
            lines.append(json.dumps(_describe_report(codec, report_pmi, cqi)))
        except InvalidInputError as error:
            message = str(error).removeprefix("sample 0: ")
            raise click.ClickException(f"report {number}: {message}") from error
        pmis.append(report_pmi)
    click.echo("\n".join(lines))
    if out:
        save_arrays(out, {"w": build_precoding_matrix(codec, pmis)})


def _read_text(file: IO[str]) -> str:
    try:
        return file.read()
    except UnicodeDecodeError as error:
        raise InvalidInputError(f"FILE must be JSON in UTF-8, got other bytes: {error}") from error


def _parse_records(text: str, source_name: str) -> list[dict[str, Any]]:
    """Return the objects of a JSON list, or of JSON objects that follow each other."""
    decoder = json.JSONDecoder()
    records = []
    position = len(text) - len(text.lstrip())
    while position < len(text):
        try:
            value, position = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            raise InvalidInputError(f"{source_name} must be JSON: {error}") from error
        records += value if isinstance(value, list) else [value]
        while text[position : position + 1].isspace():
            position += 1
    if not records or not all(isinstance(record, dict) for record in records):
        raise InvalidInputError(
            f"{source_name} must hold one or more JSON objects, got {text.strip()[:40]!r}"
        )
    return records


def _read_report(codec: Codec, record: Mapping[str, Any]) -> tuple[Pmi, Any]:
    """Return a report's PMI, on which all of its forms must agree, and its CQI or None."""
    unknown_keys = [key for key in record if key not in _KEYS]
    if unknown_keys:
        raise InvalidInputError(f"a key must be one of {', '.join(_KEYS)}, got {unknown_keys[0]!r}")
    payloads = {}
    cqi = record.get("cqi")
    if "part1" in record or "part2" in record:
        uci = Uci(part1=_parse_bits(record, "part1"), part2=_parse_bits(record, "part2"))
        received = unpack_uci(codec, uci)
        payloads["the UCI"] = received.payload
        received_cqi = int(received.cqi[0])
        if cqi not in (None, received_cqi):
            raise InvalidInputError(f"cqi must be {received_cqi} as in part1, got {cqi!r}")
        cqi = received_cqi
    if "payload" in record:
        payloads["the payload"] = _parse_payload(record["payload"])
    given_pmi = Pmi(**{key: record[key] for key in _PMI_KEYS if key in record})
    if given_pmi.to_dict().keys() - {"rank"}:
        payloads["the indices"] = pack_pmi(codec, given_pmi)
    if not payloads:
        raise InvalidInputError(
            "a report must have indices, a payload, or part1 and part2, got none"
        )

    pmis = {form: unpack_pmi(codec, payload)[0] for form, payload in payloads.items()}
    first_form, first_pmi = next(iter(pmis.items()))
    if given_pmi.rank not in (None, first_pmi.rank):
        raise InvalidInputError(
            f"rank must be {first_pmi.rank} as in {first_form}, got {given_pmi.rank!r}"
        )
    for form, other_pmi in pmis.items():
        for key in _PMI_KEYS:
            expected = getattr(first_pmi, key)
            actual = getattr(other_pmi, key)
            if actual != expected:
                raise InvalidInputError(
                    f"{key} must be {json.dumps(expected)} as in {first_form}, "
                    f"got {json.dumps(actual)} in {form}"
                )
    return first_pmi, cqi


def _describe_report(codec: Codec, report_pmi: Pmi, cqi: Any) -> dict[str, Any]:
    """Return a report's indices and payload; and with a CQI, its UCI bits."""
    payload = pack_pmi(codec, report_pmi)
    description = report_pmi.to_dict() | {"payload": payload.tobytes().hex()}
    if cqi is None:
        return description
    report = codec.label_payload(payload, codec.fingerprint)
    report = replace(report, lengths=codec.lengths(payload), cqi=cqi)
    (uci,) = pack_uci(codec, report)
    return description | {
        "cqi": cqi,
        "part1": "".join(map(str, uci.part1)),
        "part2": "".join(map(str, uci.part2)),
    }


def _parse_bits(record: Mapping[str, Any], key: str) -> Bytes:
    """Return the bits of a string of 0 and 1, which may have spaces."""
    text = record.get(key)
    if not isinstance(text, str) or not re.fullmatch(r"[01\s]*", text):
        raise InvalidInputError(f"{key} must be a string of 0 and 1, got {text!r:.40}")
    return np.array([int(digit) for digit in "".join(text.split())], np.uint8)


def _parse_payload(text: Any) -> Bytes:
    """Return hexadecimal bytes as one payload, `[1, byte]`."""
    try:
        return np.frombuffer(bytearray.fromhex(text), np.uint8)[None]
    except (TypeError, ValueError) as error:
        raise InvalidInputError(f"payload must be hexadecimal bytes, got {text!r:.40}") from error

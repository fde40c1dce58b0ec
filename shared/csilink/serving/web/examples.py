"""The requests that `/docs` offers, on a cell so small that its channels fit on a screen."""

from base64 import b64encode
from typing import Any

from fastapi.openapi.models import Example

from csilink.channel.cell import as_cell
from csilink.codecs.catalog import ZERO_BIT_CODEC, Catalog
from csilink.codecs.payload import count_bytes

_CELL = {"columns": 2, "polarisations": 2, "subband_hz": [0]}
_CHANNEL = {
    "shape": [1, 1, 2, 4],
    "real": [1, 0.1, 0.9, 0, 0.5, 0, -0.5, 0.1],
    "imag": [0, 1, 0.1, 1, 0, 0.5, 0, -0.5],
}
_EXAMPLE_ID = b64encode(b"16 random bytes!").decode()
_SOUND_FIRST_NOTE = "First run the example of the BS's /v1/sound, and paste its sounding_id here."


def build_examples(catalog: Catalog) -> dict[str, dict[str, Example]]:
    """Return the examples of each method by title, with the fingerprints of `catalog`."""

    def build_payload(name: str) -> dict[str, Any]:
        codec = catalog.get_codec(name, as_cell(_CELL), 1)
        data = b64encode(bytes(count_bytes(codec.bits))).decode()
        codec_fields = {"codec": name, "cell": _CELL, "fingerprint": codec.fingerprint}
        return {"payload": codec_fields | {"samples": 1, "data": data}}

    downlink = {"codec": "type1", "cell": _CELL, "downlink": _CHANNEL}
    reports = {
        "One layer": downlink,
        "Two layers": {"rank": 2} | downlink,
        "Rank and CQI": {"rank": "auto", "snr_db": 20} | downlink,
        "In a stream": {"stream": {"id": _EXAMPLE_ID, "ahead": 1}} | downlink,
    }
    sounding_fields = {"sounding_id": _EXAMPLE_ID}
    bodies: dict[str, dict[str, Any]] = {
        "Describe": {"All": {}, "One": {"codec": "etype2-pc4", "cell": "panel8x2", "rank": 2}},
        "Encode": reports,
        "Report": reports
        | {"After /v1/sound": sounding_fields | downlink | {"codec": ZERO_BIT_CODEC}},
        "Check": {"Downlink and uplink": {"cell": _CELL, "downlink": _CHANNEL, "uplink": _CHANNEL}},
        "Sound": {"An uplink": {"codec": ZERO_BIT_CODEC, "cell": _CELL, "uplink": _CHANNEL}},
        "Feedback": {
            "Without an uplink": build_payload("type1"),
            "After /v1/sound": sounding_fields | build_payload(ZERO_BIT_CODEC),
        },
        "Decode": {
            "Without an uplink": build_payload("type1"),
            "With an uplink": build_payload(ZERO_BIT_CODEC) | {"uplink": _CHANNEL},
        },
        "Release": {"One sounding": {"sounding_ids": [_EXAMPLE_ID]}},
        "ReleaseUsers": {"One user": {"stream_id": _EXAMPLE_ID, "user_ids": [0]}},
        "CloseStream": {"One stream": {"stream_id": _EXAMPLE_ID}},
    }
    return {
        method: {
            title: Example(
                value=body, description=_SOUND_FIRST_NOTE if "sounding_id" in body else None
            )
            for title, body in bodies_by_title.items()
        }
        for method, bodies_by_title in bodies.items()
    }

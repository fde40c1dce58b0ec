import numpy as np
import pytest

from csilink.codecs import load


class Plain:
    bits = 3
    uses_uplink = True

    def __init__(self, cell):
        self.last_downlink = None

    def encode(self, h_dl):
        self.last_downlink = h_dl
        return np.zeros((len(h_dl), 1), np.uint8)

    def decode(self, payload, h_ul):
        assert self.last_downlink is None
        h_ul *= 1e6
        return h_ul[:, :, :1].conj().swapaxes(2, 3)


def test_plain_class_gets_copies_and_separate_ue_and_bs_instances(pairs):
    result = load(Plain).feedback(pairs.h_dl, pairs.h_ul)
    assert (result.codec, result.bits) == ("Plain", 3)
    np.testing.assert_allclose(np.linalg.norm(result.precoder, axis=2), 1, atol=1e-5)


def test_decoding_for_the_cqi_does_not_leak_the_downlink_to_the_bs(pairs):
    class CachingCodec(Plain):
        def decode(self, payload, h_ul):
            self.first_uplink = getattr(self, "first_uplink", h_ul)
            return self.first_uplink[:, :, :1].conj().swapaxes(2, 3)

    h_dl = pairs.h_dl[:8]
    h_ul = pairs.h_ul[:8]
    with_cqi, without_cqi = (
        load(CachingCodec).feedback(h_dl, h_ul, snr_db=snr) for snr in (10, None)
    )
    np.testing.assert_array_equal(with_cqi.precoder, without_cqi.precoder)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"bits": 2.5}, "bits must be a non-negative integer, got 2.5"),
        ({"encode": lambda _, h: np.ones((len(h), 1), np.uint8)}, "last 5 bits .* must be zero"),
        ({"encode": lambda _, h: np.zeros((len(h), 9), np.uint8)}, r"shape \[sample, 1\]"),
        (
            {"encode": lambda _, h: np.zeros((1, 1), np.uint8)},
            "must return 32 payloads, one for each sample, got 1",
        ),
        ({"decode": lambda _, payload, h: h[:, :, 0]}, r"shape \[32, 13, 32, 1\]"),
        ({"decode": lambda _, payload, h: np.zeros((len(h), 13, 32, 1))}, "zero or non-finite"),
    ],
)
def test_feedback_rejects_invalid_results_of_a_plain_class(pairs, changes, cause):
    with pytest.raises(ValueError, match=cause):
        load(type("Faulty", (Plain,), changes)).feedback(pairs.h_dl, pairs.h_ul)

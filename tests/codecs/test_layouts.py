import itertools

import numpy as np

from csilink.codecs.pathcode.layouts import LayoutPacker

LAYOUTS = [[5, 1, 3], [2, 4, 2], [1, 1, 1]]


def test_pack_numbers_the_reports_of_all_layouts_consecutively():
    reports = [
        [*fields, layout]
        for layout, sizes in enumerate(LAYOUTS)
        for fields in itertools.product(*map(range, sizes))
    ]
    packer = LayoutPacker(LAYOUTS, 5)
    payload = packer.pack(np.array(reports))
    np.testing.assert_array_equal(payload[:, 0] >> 3, np.arange(32))
    np.testing.assert_array_equal(packer.unpack(payload), reports)


def test_unpack_returns_valid_fields_for_arbitrary_bits():
    fields = LayoutPacker(LAYOUTS, 8).unpack(np.arange(256, dtype=np.uint8)[:, None])
    assert (fields[:, :-1] < np.array(LAYOUTS)[fields[:, -1]]).all()

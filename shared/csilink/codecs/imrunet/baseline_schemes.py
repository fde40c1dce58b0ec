"""The schemes of two well-known autoencoders that use no uplink."""

from csilink.codecs.imrunet.custom_schemes import RawFrontEnd
from csilink.codecs.imrunet.schemes import TransNetFrontEnd


class CsiNetFrontEnd(TransNetFrontEnd):
    """CsiNet, on the eigenvectors' 2D DFT."""

    method = family = "csinet"


class SubbandTransformerFrontEnd(RawFrontEnd):
    """A transformer like EVCsiNet-T, on the eigenvectors themselves."""

    method = family = "subband-transformer"

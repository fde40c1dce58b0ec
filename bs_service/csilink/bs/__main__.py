"""The entry point of `python -m csilink.bs`."""

from csilink.bs.service import BsService, BsSettings
from csilink.serving.lifecycle import main

main(BsSettings, BsService)

"""The entry point of `python -m csilink.ue`."""

from csilink.serving.lifecycle import main
from csilink.ue.service import UeService, UeSettings

main(UeSettings, UeService)

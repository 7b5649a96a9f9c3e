"""Visual question answering with stacked attention."""

from simnet.vqa.command import main

__all__ = ["main"]

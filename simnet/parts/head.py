"""The layers that pretraining put on top of the towers."""

from simnet.parts.roles import Part


class Head(Part):
    """Its weights are kept for reports. Fine-tuning leaves them behind."""

    KIND = "head"
    IS_INHERITED = False

    def shareable(self, is_read_by_decoder: bool) -> "Head":
        return self

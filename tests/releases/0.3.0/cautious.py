# cautious.py
import rbi


class Cautious(rbi.Algorithm):
    base = "ape"

    class Settings:
        caution: float = 0.01
        """The weight of the penalty."""

    def loss(self, steps):
        excess = steps.outputs["q"].logsumexp(dim=-1) - steps.value
        return {"loss": steps.loss + self.settings.caution * excess, "excess": excess}

"""A training run's budget, and its progress through that budget."""

from dataclasses import dataclass

from csilink.errors import CsilinkError


class StoppedError(CsilinkError):
    """A run was asked to stop. Its last checkpoint is intact."""


@dataclass(frozen=True)
class Budget:
    """The length of a run, in exactly one unit. A budget in samples gives repeatable weights."""

    minutes: float | None = None
    samples: int | None = None


@dataclass
class Progress:
    """The rounds, samples and time that a run has used, and its highest validation score."""

    rounds: int = 0
    samples: int = 0
    seconds: float = 0.0
    best_sgcs: float = -1.0

    def compute_fraction(self, budget: Budget) -> float:
        """Return the fraction of the budget that is used, at most 1."""
        if budget.minutes:
            return min(self.seconds / (60 * budget.minutes), 1.0)
        return min(self.samples / (budget.samples or 1), 1.0)

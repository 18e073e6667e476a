"""What a fit tells of how far it has come. This class tells nobody; `_api.progress_bar` has the one that does."""

from collections.abc import Callable


class Progress:
    """Attributes:
    tick: To be told of each iteration of a descent, with the number of rows that moved.
    """

    tick: Callable[[int], object] | None = None

    def begin(self, stage: str) -> None:
        """One of "sampling", "seeding", "searching" and "finishing"."""

    def reach(self, share: float) -> None:
        """That much of the stage is done."""

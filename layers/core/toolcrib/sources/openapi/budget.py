"""References can make a small document cost any amount of work, so the work is counted."""

from toolcrib.errors import TooLarge

# A step stands for about a microsecond. Counting steps, not time, gives every machine one answer.
MAX_STEPS = 8_000_000


class Budget:
    def __init__(self) -> None:
        self.spent = 0

    def spend(self, steps: int) -> None:
        self.spent += steps
        if self.spent > MAX_STEPS:
            raise TooLarge("The document's references expand too far. Split it into smaller ones.")

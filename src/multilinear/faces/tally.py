"""Whether this process has searched enough pictures to repay loading the compiled loops.

Either kind of loop gives the same faces, so the change shows only in the time.
"""

from dataclasses import dataclass

#: The compiled loops save about as much on so many pictures as they take to load.
REPAID_AFTER = 40


@dataclass
class Tally:
    pictures: int = 0

    @property
    def repays_compiling(self) -> bool:
        return self.pictures > REPAID_AFTER


searched = Tally()

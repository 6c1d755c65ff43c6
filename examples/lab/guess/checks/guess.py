"""An interactive environment: find a number in as few guesses as halving takes."""

import math
import random


class Guess:
    def __init__(self, folder, seed, highest):
        self.instructions = f"`await act(n)` guesses a number from 1 to {highest}."
        self.secret = random.Random(seed * 1000 + highest).randint(1, highest)
        self.enough = math.ceil(math.log2(highest + 1))
        self.hints = []

    def observe(self):
        return self.hints

    def act(self, number):
        if not isinstance(number, int):
            raise ValueError("a guess is a whole number")
        hint = "found" if number == self.secret else "higher" if number < self.secret else "lower"
        self.hints.append(hint)
        return hint

    def score(self):
        if "found" not in self.hints:
            return 0.0
        return min(1.0, self.enough / (self.hints.index("found") + 1))

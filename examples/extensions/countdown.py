"""A source of lab tasks, and the game that they play. `tasks = "countdowns:20"` makes twenty."""


class Countdown:
    instructions = "`await act(n)` takes away 1, 2 or 3. `await observe()` gives what is left."

    def __init__(self, folder, seed, start):
        self.left = start

    def observe(self):
        return self.left

    def act(self, n):
        if n not in (1, 2, 3):
            raise ValueError("take 1, 2 or 3")
        self.left -= n
        return self.left

    def score(self):
        return float(self.left == 0)


def setup(hames):
    hames.environment(Countdown, "countdown")

    @hames.task_reader
    def countdowns(text, folder):
        for start in range(5, 5 + int(text or 10)):
            yield {
                "id": f"from-{start}",
                "prompt": "Bring the number down to exactly 0.",
                "environment": "countdown",
                "options": {"start": start},
            }

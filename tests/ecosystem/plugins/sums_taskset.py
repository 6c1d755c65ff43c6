"""A taskset for verifiers, with a tool server. It runs in verifiers' own environment."""

import verifiers.v1 as vf

__all__ = ["Sums"]


class Adder(vf.Toolset[vf.ToolsetConfig]):
    TOOL_PREFIX = None  # so that its server has no name

    @vf.tool
    def add(self, a: int, b: int) -> str:
        return str(a + b)


class SumData(vf.TaskData):
    answer: str


class SumTask(vf.Task[SumData]):
    @classmethod
    def toolsets(cls, config):
        return [Adder(vf.ToolsetConfig())]

    @vf.reward
    async def correct(self, trace: vf.Trace) -> float:
        return float(trace.last_reply == self.data.answer)


class Sums(vf.Taskset[SumTask, vf.TasksetConfig]):
    def load(self):
        for prompt, answer in (("Add 40 and 2.", "42"), ("Add 1 and 1.", "2")):
            data = SumData(prompt=prompt, answer=answer, system_prompt='Say "digits" only.')
            yield SumTask(data, self.config.task)


if __name__ == "__main__":
    Adder.run()

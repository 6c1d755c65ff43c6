"""The host's side of a kernel: start one in its sandbox, run a cell within limits, end it.

`Launcher` also runs plain commands, such as gates, under the same watch.
"""

from hames.kernel.kernel import Kernel, KernelError, Outcome
from hames.kernel.launcher import Launcher, Process, can_watch
from hames.kernel.output import Capture

__all__ = ["Capture", "Kernel", "KernelError", "Launcher", "Outcome", "Process", "can_watch"]

"""The host's side of a kernel: start one in its sandbox, run a cell within limits, end it.

`Launcher` also runs plain commands, such as gates, under the same watch.
"""

from hames.kernel.kernel import Kernel, KernelError, Outcome
from hames.kernel.launcher import Launcher, Process, can_watch
from hames.kernel.output import Capture
from hames.kernel.packages import STORES_VARIABLE, InstallFailed, PackageStore, stores_folder

__all__ = [
    "STORES_VARIABLE",
    "Capture",
    "InstallFailed",
    "Kernel",
    "KernelError",
    "Launcher",
    "Outcome",
    "PackageStore",
    "Process",
    "can_watch",
    "stores_folder",
]

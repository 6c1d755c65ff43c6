"""The host's side of a kernel: start one in its sandbox, run a cell within limits, end it.

`Launcher` also runs plain commands, such as gates, under the same watch.
"""

from hames.base.imports import on_first_use

TYPE_CHECKING = False  # `starting` is imported first of all, and needs no `typing`
if TYPE_CHECKING:
    from hames.kernel.kernel import Kernel, KernelError, Outcome
    from hames.kernel.launcher import Launcher, Process, can_watch
    from hames.kernel.output import Capture
    from hames.kernel.packages import STORES_VARIABLE, InstallFailed, PackageStore, stores_folder
else:
    __getattr__ = on_first_use(
        __name__,
        {
            "kernel": ["Kernel", "KernelError", "Outcome"],
            "launcher": ["Launcher", "Process", "can_watch"],
            "output": ["Capture"],
            "packages": ["InstallFailed", "PackageStore", "STORES_VARIABLE", "stores_folder"],
        },
    )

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

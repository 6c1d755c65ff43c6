"""hames: an agent harness whose one tool is a persistent IPython kernel.

    result = await hames.run("Fix the failing test", gates=["pytest -q"])

The names below load on first use: kernels and the command line import this package too.
"""

from hames.version import __version__

TYPE_CHECKING = False  # spares importing `typing`
if TYPE_CHECKING:
    from hames.api.session import Run, Session, run
    from hames.api.types import Cell, EditedPlan, Event, NotDone, Result
    from hames.config import HamesError, UsageError

__all__ = [
    "Cell",
    "EditedPlan",
    "Event",
    "HamesError",
    "NotDone",
    "Result",
    "Run",
    "Session",
    "UsageError",
    "__version__",
    "run",
]

if not TYPE_CHECKING:  # so that a type checker still finds a misspelt name

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'hames' has no attribute {name!r}")
        from hames.api import session

        return getattr(session, name)

    def __dir__():
        return __all__

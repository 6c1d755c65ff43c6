"""Find sessions by name (`finding`), list them (`rows`) and search their text (`searching`).

The indexes are SQLite files in the cache, which any query rebuilds from the journals. `presence`
knows which trees are open, and which have background work; `seen`, when the user last looked.
"""

from typing import TYPE_CHECKING

from hames.base.imports import on_first_use

if TYPE_CHECKING:
    from hames.journal.catalog.database import discard
    from hames.journal.catalog.finding import (
        Found,
        find,
        find_or_latest,
        latest,
        namesakes,
        require_free_name,
    )
    from hames.journal.catalog.presence import (
        WakeRecord,
        amend_wake_record,
        is_held,
        is_open,
        set_wake_record,
        wake_record_of,
        wake_record_path,
        wake_records,
    )
    from hames.journal.catalog.rows import Row, catalog_path, sessions
    from hames.journal.catalog.searching import Hit, index_path, search
    from hames.journal.catalog.seen import mark_seen, seen_at
else:
    __getattr__ = on_first_use(
        __name__,
        {
            "database": ["discard"],
            "finding": [
                "Found",
                "find",
                "find_or_latest",
                "latest",
                "namesakes",
                "require_free_name",
            ],
            "presence": [
                "WakeRecord",
                "amend_wake_record",
                "is_held",
                "is_open",
                "set_wake_record",
                "wake_record_of",
                "wake_record_path",
                "wake_records",
            ],
            "rows": ["Row", "catalog_path", "sessions"],
            "searching": ["Hit", "index_path", "search"],
            "seen": ["mark_seen", "seen_at"],
        },
    )

__all__ = [
    "Found",
    "Hit",
    "Row",
    "WakeRecord",
    "amend_wake_record",
    "catalog_path",
    "discard",
    "find",
    "find_or_latest",
    "index_path",
    "is_held",
    "is_open",
    "latest",
    "mark_seen",
    "namesakes",
    "require_free_name",
    "search",
    "seen_at",
    "sessions",
    "set_wake_record",
    "wake_record_of",
    "wake_record_path",
    "wake_records",
]

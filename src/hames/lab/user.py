"""The user whose keys, settings and harness an experiment starts from."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from hames.agent import Hames
from hames.config import Home, Settings, load_settings, saved_keys
from hames.features.extensions import read_all
from hames.harness import Harness
from hames.lab import benchmarks
from hames.lab.experiment import Experiment
from hames.lab.extensions import offered
from hames.lab.tasks.readers import Readers
from hames.models import Models, default_model


@dataclass(frozen=True)
class User:
    home: Home
    cwd: Path
    env: Mapping[str, str]

    def settings(self, table: Mapping[str, Any]) -> dict[str, Any]:
        """Resolve a table's settings over the user's own file, as flags would be.

        No project's applies.
        """
        flags = {key: value for key, value in table.items() if key in Settings.__struct_fields__}
        settings = load_settings(self.home, Path("/"), flags)[0]
        model = default_model(settings, self.env, saved_keys(self.home))
        return as_plain(settings) | {"model": model, "notify": None}

    def extensions(self, names: Iterable[str]) -> dict[str, bytes]:
        """Read the extensions' code. Raises if one is missing, or needs `hames trust`."""
        return read_all(self.home, self.cwd, names) if names else {}

    def task_readers(self, experiment: Experiment) -> Readers:
        names = self.settings(experiment.baseline)["extensions"]
        benchmarks.setup(ours := Hames())
        return ours.task_readers | offered(self.extensions(names)).task_readers

    def harness(self) -> Harness:
        return Harness(self.home, self.cwd, env=self.env)

    def models(self, settings: Settings) -> Models:
        providers = offered(self.extensions(settings.extensions)).providers
        return Models(self.home, self.env, lambda _: None, providers)


def as_plain(settings: Settings) -> dict[str, Any]:
    return dict(msgspec.json.decode(msgspec.json.encode(settings)))


def not_default(values: Mapping[str, Any], among: Iterable[str] = ()) -> dict[str, Any]:
    """Keep the plain settings that differ from the defaults. `among` names the only ones wanted."""
    usual = as_plain(Settings())
    return {key: values[key] for key in among or values if values[key] != usual[key]}

"""The verbs that an agent has in Factorio, and the translation of their arguments and results.

No text of an agent's may reach the package. It writes arguments into Lua for the server's console,
and does not escape backslashes. So every argument becomes a number or one of the package's own
constants. Its `eval`, its administrator's tools and its free-text verbs are not offered.
"""

import enum
from collections.abc import Mapping
from typing import Any

from hames.wire.text import did_you_mean

# verb: its parameters as the package names them, each as NAME:KIND. "?" marks an optional one.
_SIGNATURES = {
    "move_to": "position:position",
    "nearest": "type:findable",
    "get_resource_patch": "resource:resource position:position radius:distance?",
    "harvest_resource": "position:position quantity:count? radius:distance?",
    "craft_item": "entity:item quantity:count?",
    "get_prototype_recipe": "prototype:recipe",
    "can_place_entity": "entity:item position:position direction:direction?",
    "place_entity": "entity:item position:position direction:direction?",
    "place_entity_next_to": "entity:item reference_position:position direction:direction? "
    "spacing:distance?",
    "pickup_entity": "entity:building",
    "rotate_entity": "entity:building direction:direction",
    "set_entity_recipe": "entity:building prototype:recipe",
    "insert_item": "entity:item target:building quantity:count?",
    "extract_item": "entity:item source:building quantity:count?",
    "connect_entities": "source:place target:place connection_type:item",
    "inspect_inventory": "entity:building?",
    "get_entities": "entities:item? position:position? radius:distance?",
    "set_research": "technology:technology",
    "get_research_progress": "technology:technology?",
    "launch_rocket": "silo:building",
    "sleep": "seconds:seconds",
}
VERBS = {
    verb: dict(each.split(":") for each in parameters.split())
    for verb, parameters in _SIGNATURES.items()
}
_RANGES = {"count": (1, 10_000), "distance": (0, 1000), "seconds": (1, 60)}
_EDGE = 1_000_000  # of the map, in tiles
_NOT_SHOWN = {"game", "prototype"}  # the connection, and what `name` says already

GUIDE = "\n".join(
    [
        "The verbs, with the kind of each argument; ? marks an optional one:",
        *(f"{verb} {parameters}" for verb, parameters in _SIGNATURES.items()),
        'An item, recipe, resource or technology is its name in the game, such as "iron-plate". '
        "A findable is a resource or an item. A position is [x, y]. A building is a dict with "
        "`name` and `position`, as the game returns it. A place is either. A direction is up, "
        "down, left or right.",
    ]
)


class Translator:
    def __init__(self) -> None:
        from fle.env import entities, game_types

        self._position = entities.Position
        items = game_types.prototype_by_name
        resources = {r[0]: r for r in vars(game_types.Resource).values() if isinstance(r, tuple)}
        sides = ("up", "down", "left", "right")
        self._constants: dict[str, Mapping[str, Any]] = {
            "item": items,
            "resource": resources,
            "findable": items | resources,
            "recipe": items | {recipe.value: recipe for recipe in game_types.RecipeName},
            "technology": game_types.technology_by_name,
            "direction": {side: entities.Direction[side.upper()] for side in sides},
        }

    def arguments(self, verb: object, given: Mapping[str, Any], character: Any) -> dict[str, Any]:
        """Return a verb's arguments as the package takes them. Raises ValueError."""
        if not isinstance(verb, str) or verb not in VERBS:
            raise ValueError(f"the verbs are {', '.join(VERBS)}")
        kinds = VERBS[verb]
        needed = {name for name, kind in kinds.items() if not kind.endswith("?")}
        if not needed <= given.keys() <= kinds.keys():
            raise ValueError(f"{verb} takes {_SIGNATURES[verb]}")
        return {
            name: self._value(kinds[name].removesuffix("?"), value, character)
            for name, value in given.items()
        }

    def _value(self, kind: str, value: Any, character: Any) -> Any:
        if kind in self._constants:
            known = self._constants[kind]
            if not isinstance(value, str) or value not in known:
                hint = did_you_mean(str(value)[:80], list(known))
                raise ValueError(f"there is no {kind} {value!r:.80}.{hint}")
            return known[value]
        if kind in _RANGES:
            low, high = _RANGES[kind]
            if type(value) is not int or not low <= value <= high:
                raise ValueError(f"{value!r:.80} is not a whole number from {low} to {high:,}")
            return value
        if kind == "building" or (kind == "place" and isinstance(value, dict) and "name" in value):
            return self._building(value, character)
        match value:
            case [x, y] | {"x": x, "y": y} if _is_coordinate(x) and _is_coordinate(y):
                return self._position(x=x, y=y)
        raise ValueError(f"a position is [x, y], not {value!r:.80}")

    def _building(self, value: Any, character: Any) -> Any:
        """Look the building up in the game, so that nothing else in the agent's dict is used."""
        if not (isinstance(value, dict) and {"name", "position"} <= value.keys()):
            raise ValueError("a building is a dict with `name` and `position`")
        item = self._value("item", value["name"], character)
        position = self._value("position", value["position"], character)
        if (found := character.get_entity(item, position)) is None:
            raise ValueError(f"there is no {value['name']} at [{position.x}, {position.y}]")
        return found


def plain(value: Any) -> Any:
    """Turn one of the package's results into plain data."""
    if isinstance(value, enum.Enum):
        return value.name.lower()
    if isinstance(value, list | tuple | set):
        return [plain(each) for each in value]
    if hasattr(value, "model_extra"):  # `model_dump` fails on the connection that some hold
        value = vars(value) | (value.model_extra or {})
    if isinstance(value, dict):
        return {str(key): plain(each) for key, each in value.items() if key not in _NOT_SHOWN}
    return value if isinstance(value, str | int | float) else None


def _is_coordinate(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= _EDGE  # which NaN is not

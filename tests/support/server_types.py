"""Check JSON against an SDK's TypedDicts, eagerly and with no unknown key allowed."""

import collections.abc
import functools
import types
import typing

import typing_extensions as te

_fields = functools.cache(functools.partial(te.get_type_hints, include_extras=True))


def mismatch(value, kind, at="body"):
    """None if `value` has the type `kind`; else where and how it does not."""
    origin, args = te.get_origin(kind), te.get_args(kind)
    if kind in (object, typing.Any):
        return None
    if origin in (te.Required, te.NotRequired, te.Annotated):
        return mismatch(value, args[0], at)
    if origin in (typing.Union, types.UnionType):
        faults = [mismatch(value, arg, at) for arg in args]
        return None if None in faults else " | ".join(dict.fromkeys(faults))
    if origin in (typing.Literal, te.Literal):
        return None if value in args else f"{at}: {value!r} is not in {args}"
    if te.is_typeddict(kind) and isinstance(value, dict):
        fields = _fields(kind)
        required = {key for key, field in fields.items() if te.get_origin(field) is te.Required}
        if wrong := (value.keys() - fields.keys()) | (required - value.keys()):
            return f"{at}: {kind.__name__} has missing or unknown keys {sorted(wrong)}"
        inner = [(item, fields[key], f"{at}.{key}") for key, item in value.items()]
    elif origin is dict and isinstance(value, dict):
        inner = [(item, args[1], f"{at}.{key}") for key, item in value.items()]
    elif origin in (list, collections.abc.Iterable) and isinstance(value, list):
        inner = [(item, args[0], f"{at}[{index}]") for index, item in enumerate(value)]
    else:
        return None if type(value) is kind else f"{at}: not {getattr(kind, '__name__', kind)}"
    return next(filter(None, (mismatch(*item) for item in inner)), None)

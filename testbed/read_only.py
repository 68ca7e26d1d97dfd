"""Containers that reject writes, for values that runs share and plugins can reach."""

from typing import Any, NoReturn

from numpy.typing import NDArray


def _reject_write(*_: Any, **__: Any) -> NoReturn:
    raise TypeError("this value is read-only, because all runs share it. Modify a copy.")


class ReadOnlyList[Item](list[Item]):
    """Unlike a tuple, it compares and concatenates with lists."""

    append = clear = extend = insert = pop = remove = reverse = sort = _reject_write
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _reject_write

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (list(self),)


class ReadOnlyDict[Key, Value](dict[Key, Value]):
    """Unlike a `MappingProxyType`, it can be pickled."""

    clear = pop = popitem = setdefault = update = _reject_write
    __setitem__ = __delitem__ = __ior__ = _reject_write

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)


def freeze_fields(instance: object) -> None:
    """Replace the list and dict fields of a frozen dataclass with read-only ones."""
    for name, value in vars(instance).items():
        if isinstance(value, list | dict):
            frozen = ReadOnlyList(value) if isinstance(value, list) else ReadOnlyDict(value)
            object.__setattr__(instance, name, frozen)


def freeze_array[Array: NDArray[Any]](array: Array) -> Array:
    array.flags.writeable = False
    return array

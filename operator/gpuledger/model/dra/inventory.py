"""A cluster's DRA devices and classes, and which of them are GPUs."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TypeVar

from gpuledger.model.dra.devices import Device, DeviceClass, Slice, with_devices
from gpuledger.model.dra.selectors import Condition, Selector, values_of
from gpuledger.model.nodes.node import Node

Key = TypeVar("Key")

CLASS_PREFIX = "deviceclass.resource.kubernetes.io/"
MOST_IN_A_CLAIM = 32
"""The API server takes no larger allocation."""

_NVIDIA, _AMD = "gpu.nvidia.com", "gpu.amd.com"
_BUILT_IN = {_NVIDIA: _NVIDIA, "mig.nvidia.com": _NVIDIA, "vfio.gpu.nvidia.com": _NVIDIA, _AMD: _AMD}
"""Each class, and its driver. These drivers offer nothing but GPUs."""


class Inventory:
    def __init__(self, gpu_classes: Iterable[str] = ()) -> None:
        self._listed = frozenset(gpu_classes)
        self._classes: dict[str, DeviceClass] = {}
        self._slices: dict[str, Slice] = {}
        self._in_pool: dict[tuple[str, str], set[str]] = {}
        self._on_node: dict[str, set[str]] = {}
        self._most: dict[Selector, int] = {}

    def set_class(self, name: str, device_class: DeviceClass | None) -> None:
        self._classes.pop(name, None)
        if device_class:
            self._classes[name] = device_class
        self._most.clear()

    def set_slice(self, name: str, new: Slice | None) -> set[str]:
        """Returns the nodes whose devices this may have changed."""
        old = self._slices.pop(name, None)
        if old:
            _unlist(self._in_pool, [old.pool], name)
            _unlist(self._on_node, _nodes_of(old), name)
        if new:
            self._slices[name] = new
            self._in_pool.setdefault(new.pool, set()).add(name)
            for node in _nodes_of(new):
                self._on_node.setdefault(node, set()).add(name)
        self._most.clear()
        changed = [each for each in (old, new) if each]
        fellows = [self._slices[fellow] for each in changed for fellow in self._in_pool.get(each.pool, ())]
        return {node for each in (*changed, *fellows) for node in _nodes_of(each)}

    def gpu_selector(self, class_name: str, own: Selector = ()) -> Selector | None:
        """All that a request demands of a device, or None if it is not for GPUs.

        A site's own class for one model needs no setting, since its selector names the driver.
        """
        selector = (*self._classes.get(class_name, DeviceClass()).selector, *own)
        drivers = values_of(selector, "driver")
        if class_name in _BUILT_IN and not drivers:
            return (Condition("driver", (_BUILT_IN[class_name],)), *selector)
        is_gpu = class_name in _BUILT_IN or class_name in self._listed or not {_NVIDIA, _AMD}.isdisjoint(drivers)
        return selector if is_gpu else None

    def extended_resources(self) -> set[str]:
        """The names by which a container can ask for the GPUs of a class, with no claim."""
        classes = {name: each for name, each in self._classes.items() if self.gpu_selector(name) is not None}
        given = {each.extended_resource for each in classes.values() if each.extended_resource}
        return given | {CLASS_PREFIX + name for name in {*classes, *self._listed} - _BUILT_IN.keys()}

    def device(self, driver: str, pool: str, name: str) -> Device | None:
        slices = (self._slices[each] for each in self._in_pool.get((driver, pool), ()))
        return next((each.devices[name] for each in slices if name in each.devices), None)

    def is_gpu_driver(self, driver: str) -> bool:
        return driver in (_NVIDIA, _AMD)

    def most(self, selector: Selector) -> int:
        """The most GPUs that any one node has for it. With none in sight, the next node may have any number."""
        if selector not in self._most:
            places = Counter(
                device.node_name or each.pool
                for each in self._current(self._slices)
                for device in each.devices.values()
                if _allows(selector, device) and self._is_gpu(device)
            )
            self._most[selector] = min(max(places.values(), default=MOST_IN_A_CLAIM), MOST_IN_A_CLAIM)
        return self._most[selector]

    def completed(self, node: Node, changed_at: int = 0) -> Node:
        """With its GPUs. Its version rises with theirs, so that the ledger can tell its states apart."""
        slices = list(self._current(sorted(self._on_node.get(node.name, ()))))
        found = [
            (each.version, device)
            for each in slices
            for device in each.devices.values()
            if device.node_name == node.name and self._is_gpu(device)
        ]
        version = max([changed_at, *(version for version, _ in found)])
        return with_devices(node, [device for _, device in found], version) if version else node

    def _current(self, names: Iterable[str]) -> Iterator[Slice]:
        """While a driver rewrites a pool, slices of its last generation are still about."""
        newest: dict[tuple[str, str], int] = {}
        for each in map(self._slices.__getitem__, names):
            if each.pool not in newest:
                newest[each.pool] = max(self._slices[fellow].generation for fellow in self._in_pool[each.pool])
            if each.generation == newest[each.pool]:
                yield each

    def _is_gpu(self, device: Device) -> bool:
        driver = device.traits["driver"]
        return self.is_gpu_driver(driver) or any(self._is_of_class(device, name) for name in self._listed)

    def _is_of_class(self, device: Device, name: str) -> bool:
        """Where no driver can be read from its selector, a class is taken to be named after its driver."""
        selector = self._classes.get(name, DeviceClass()).selector
        return bool(values_of(selector, "driver") or device.traits["driver"] == name) and _allows(selector, device)


def _allows(selector: Selector, device: Device) -> bool:
    return all(condition.allows(device.traits) for condition in selector)


def _nodes_of(one: Slice) -> set[str]:
    return {device.node_name for device in one.devices.values() if device.node_name}


def _unlist(index: dict[Key, set[str]], keys: Iterable[Key], name: str) -> None:
    for key in keys:
        index[key].remove(name)
        if not index[key]:
            del index[key]

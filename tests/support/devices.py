"""What NVIDIA's DRA driver would publish, for simulated nodes. The real scheduler allocates from it."""

import secrets

from gpuledger.model.values import Json

DRIVER = "gpu.nvidia.com"
_VERSION = "resource.k8s.io/v1"


def device_class(name: str = DRIVER, *, driver: str = DRIVER, kind: str = "gpu", extended: str | None = None) -> Json:
    """For the devices of `driver` whose attribute `type` is `kind`."""
    expression = f"device.driver == '{driver}' && device.attributes['{driver}'].type == '{kind}'"
    spec: Json = {"selectors": [{"cel": {"expression": expression}}]}
    return _object("DeviceClass", name, spec | ({"extendedResourceName": extended} if extended else {}))


def device(name: str, kind: str = "gpu", **attributes: str) -> Json:
    texts = {"type": kind, "uuid": f"GPU-{secrets.token_hex(8)}", **attributes}
    return {"name": name, "attributes": {key: {"string": text} for key, text in texts.items()}}


def shareable(body: Json, **capacity: str) -> Json:
    return body | {
        "allowMultipleAllocations": True,
        "capacity": {key: {"value": size} for key, size in capacity.items()},
    }


def gpus(count: int, product: str = "NVIDIA H100 80GB HBM3") -> list[Json]:
    return [device(f"gpu-{minor}", productName=product) for minor in range(count)]


def resource_slice(node_name: str, devices: list[Json], *, driver: str = DRIVER, generation: int = 1) -> Json:
    """A node's whole pool. Create the node itself with `gpus=0`, as it is without the device plugin."""
    pool = {"name": node_name, "generation": generation, "resourceSliceCount": 1}
    spec = {"driver": driver, "nodeName": node_name, "pool": pool, "devices": devices}
    return _object("ResourceSlice", f"{node_name}-{driver}-{generation}", spec)


def _object(kind: str, name: str, spec: Json) -> Json:
    return {"apiVersion": _VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}

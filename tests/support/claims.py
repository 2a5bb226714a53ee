"""DRA's claims in one line each.

template("four", exactly(4))
claiming("train", template="four")
"""

from tests.support.builders import pod
from tests.support.devices import DRIVER

ALL = None


def exactly(count, device_class=DRIVER, *, where=None, **more):
    how_many = {"allocationMode": "All"} if count is ALL else {"allocationMode": "ExactCount", "count": count}
    selectors = {"selectors": [{"cel": {"expression": where}}]} if where else {}
    return {"exactly": {"deviceClassName": device_class, **how_many, **selectors, **more}}


def first_available(*requests):
    return {"firstAvailable": [{"name": f"a{index}", **each["exactly"]} for index, each in enumerate(requests)]}


def claim(name, *requests):
    return _object("ResourceClaim", name, _spec(requests))


def template(name, *requests):
    return _object("ResourceClaimTemplate", name, {"spec": _spec(requests)})


def claiming(name, *claims, template=None, gpus=0, **options):
    """A pod that uses these claims, and one made from the template."""
    entries = [{"name": f"c{index}", "resourceClaimName": each} for index, each in enumerate(claims)]
    entries += [{"name": "own", "resourceClaimTemplateName": template}] if template else []
    body = pod(name, gpus, resourceClaims=entries, **options)
    body["spec"]["containers"][0]["resources"]["claims"] = [{"name": each["name"]} for each in entries]
    return body


def _spec(requests):
    return {"devices": {"requests": [{"name": f"r{index}", **each} for index, each in enumerate(requests)]}}


def _object(kind, name, spec):
    return {"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}

"""Every call to AWS: paged, in batches of the sizes that AWS allows, and with failures that read as one line."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import boto3
import botocore.session
from botocore import exceptions
from botocore.config import Config
from botocore.parsers import ResponseParserError

from gpuledger.errors import UserError
from gpuledger.model.values import Json

IDS_IN_A_CALL = 100
# The account's own submits draw on the same rate limit, so the SDK's three tries are too few.
TRIES = 8

_DENIED = ("AccessDenied", "AccessDeniedException", "UnauthorizedOperation", "403")
_BAD_CREDENTIALS = (
    "AuthFailure",
    "ExpiredToken",
    "ExpiredTokenException",
    "InvalidClientTokenId",
    "InvalidSignatureException",
    "UnrecognizedClientException",
)
_NOT_THIS_CLUSTER = ("ClusterNotFoundException", "InvalidParameterException")


class AwsError(UserError):
    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(" ".join(message.split()))
        self.code = code


class SettingsError(AwsError):
    """Credentials, a region or a permission are missing, so trying again will not help."""


def chunks(ids: Collection[str]) -> Iterator[list[str]]:
    ordered = list(ids)
    return (ordered[start : start + IDS_IN_A_CALL] for start in range(0, len(ordered), IDS_IN_A_CALL))


class Aws:
    def __init__(self) -> None:
        with _explained("AWS"):
            settings = botocore.session.get_session()
            tries = settings.get_config_variable("max_attempts") or TRIES
            config = Config(connect_timeout=10, retries={"mode": "standard", "total_max_attempts": tries})
            session = boto3.Session(botocore_session=settings, region_name=_region(settings))
            self.clients = {service: session.client(service, config=config) for service in ("batch", "ecs", "ec2")}
        self.region: str = session.region_name

    def job_queues(self) -> list[Json]:
        return list(self._paged("batch:DescribeJobQueues", "jobQueues[]"))

    def compute_environments(self) -> list[Json]:
        return list(self._paged("batch:DescribeComputeEnvironments", "computeEnvironments[]"))

    def jobs_created_after(self, queue: str, milliseconds: int) -> Iterator[Json]:
        """Summaries in every status. Children of array and multi-node jobs are not among them."""
        after = {"name": "AFTER_CREATED_AT", "values": [str(milliseconds)]}
        return self._paged("batch:ListJobs", "jobSummaryList[]", jobQueue=queue, filters=[after])

    def jobs(self, ids: Collection[str]) -> Iterator[Json]:
        for some in chunks(ids):
            yield from self._paged("batch:DescribeJobs", "jobs", jobs=some)

    def registered_in(self, cluster: str) -> list[str]:
        """The ARNs of its container instances."""
        return list(map(str, self._paged("ecs:ListContainerInstances", "containerInstanceArns", cluster=cluster)))

    def container_instances(self, cluster: str, arns: Sequence[str]) -> Iterator[Json]:
        for some in chunks(arns):
            try:
                yield from self._paged(
                    "ecs:DescribeContainerInstances", "containerInstances", cluster=cluster, containerInstances=some
                )
            except AwsError as error:
                if error.code not in _NOT_THIS_CLUSTER:
                    raise

    def instances(self, ids: Collection[str]) -> Iterator[Json]:
        # By filter: one forgotten id in `InstanceIds` would fail the whole call.
        # An account can hide the instances that ECS manages, and an instance that is not listed counts as gone.
        for some in chunks(ids):
            wanted = {"Name": "instance-id", "Values": some}
            yield from self._paged(
                "ec2:DescribeInstances", "Reservations[].Instances[]", Filters=[wanted], IncludeManagedResources=True
            )

    def instance_type(self, name: str) -> Json:
        return next(self._paged("ec2:DescribeInstanceTypes", "InstanceTypes[]", InstanceTypes=[name]), {})

    def _paged(self, action: str, path: str, **parameters: Any) -> Iterator[Json]:
        service, _, operation = action.partition(":")
        client, method = self.clients[service], botocore.xform_name(operation)
        with _explained(action):
            if client.can_paginate(method):
                yield from filter(None, client.get_paginator(method).paginate(**parameters).search(path))
            else:
                yield from getattr(client, method)(**parameters).get(path) or ()


def _region(settings: Any) -> str | None:
    # boto3 itself does not read AWS_REGION, which is the one that ECS and the other SDKs use.
    return os.environ.get("AWS_REGION") or settings.get_config_variable("region") or None


@contextmanager
def _explained(action: str) -> Iterator[None]:
    try:
        yield
    except exceptions.NoCredentialsError:
        raise SettingsError(
            "No AWS credentials were found. Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY,"
            " or run with an IAM role."
        ) from None
    except exceptions.NoRegionError:
        raise SettingsError("No AWS region is set. Set AWS_REGION, for example to us-east-1.") from None
    except exceptions.ClientError as error:
        raise _refusal(action, error) from None
    except (exceptions.ConnectionError, exceptions.HTTPClientError, ResponseParserError) as error:
        raise AwsError(f"{action} got no answer: {str(error)[:300]}") from None
    except (exceptions.BotoCoreError, ValueError) as error:
        raise SettingsError(f"The AWS settings cannot be used: {error}") from None


def _refusal(action: str, error: Any) -> AwsError:
    code, message = (str(error.response.get("Error", {}).get(key) or "") for key in ("Code", "Message"))
    # AWS's own text is left out of these two: it can quote the signed request, session token and all.
    if code in _BAD_CREDENTIALS:
        return SettingsError(f"AWS rejected the credentials ({code}). Renew them, or check AWS_PROFILE.", code)
    if code in _DENIED and error.operation_name != action.partition(":")[2]:
        return SettingsError(f"AWS denied {error.operation_name} ({code}), so the credentials cannot be used.", code)
    if code in _DENIED:
        return SettingsError(f"AWS denied {action} ({code}). Add that permission to this role's IAM policy.", code)
    return AwsError(f"{action} failed ({code}): {message[:300]}", code)

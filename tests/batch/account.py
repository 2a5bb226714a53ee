"""An AWS account on loopback: moto's ECS and EC2, and a Batch of our own, since moto's links no job to a machine."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import boto3
import botocore.session
from botocore.validate import validate_parameters

REGION = "us-east-1"
BATCH = f"arn:aws:batch:{REGION}:123456789012"
SECRET = "NEVER-STORE"
T0 = int(time.time()) - 6 * 3600
_JOB_SHAPE = botocore.session.get_session().get_service_model("batch").shape_for("JobDetail")


def ms(seconds):
    """Times in these tests are seconds after T0."""
    return (T0 + seconds) * 1000


def request(gpus=1, cpus=4, mebibytes=16000):
    amounts = {"GPU": gpus, "VCPU": cpus, "MEMORY": mebibytes}
    return [{"type": kind, "value": str(amount)} for kind, amount in amounts.items() if amount]


def attempt(on, start, stop, exit_code=0, why="Essential container in task exited", **container):
    facts = {"containerInstanceArn": on, "taskArn": f"task-{stop}", "exitCode": exit_code, **container}
    times = {"stoppedAt": ms(stop)} | ({} if start is None else {"startedAt": ms(start)})
    return {"container": {key: fact for key, fact in facts.items() if fact is not None}, "statusReason": why, **times}


def metaflow(**more):
    said = {"user": "user-a", "flow_name": "TrainFlow", "step_name": "train", "run_id": "1842", "task_id": "7"}
    said |= {"retry_count": "0", "production_token": SECRET, **more}
    return {f"metaflow.{key}": value for key, value in said.items()}


def job(job_id, status="SUCCEEDED", *attempts, queue="gpu", created=0, started=None, container=None, **more):
    secrets = {"environment": [{"name": "METAFLOW_SERVICE_HEADERS", "value": SECRET}], "command": ["run", SECRET]}
    body = {
        "jobId": job_id,
        "jobName": "a-job",
        "jobQueue": f"{BATCH}:job-queue/{queue}",
        "jobDefinition": "definition",
        "status": status,
        "createdAt": ms(created),
        "attempts": list(attempts),
        "container": {"resourceRequirements": request(), **secrets, **(container or {})},
        **({} if started is None else {"startedAt": ms(started)}),
        **more,
    }
    validate_parameters({"startedAt": 0} | body, _JOB_SHAPE)
    return body


def running(job_id, on, *earlier, started=60, **more):
    container = {"containerInstanceArn": on or "", "taskArn": "current-task"}
    return job(job_id, "RUNNING", *earlier, started=started, container=container, **more)


class Batch(ThreadingHTTPServer):
    """Keeps to Batch's page and batch sizes. `faults` maps a call to the (status, code) of its next replies."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.queues = {"gpu": "ECS"}
        self.environments = []
        self.jobs = {}
        self.faults = {}
        self.described = []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def put(self, *jobs):
        self.jobs |= {each["jobId"]: each for each in jobs}

    def describejobqueues(self, asked):
        queues = [
            {"jobQueueName": name, "jobQueueArn": f"{BATCH}:job-queue/{name}", "jobQueueType": kind}
            for name, kind in self.queues.items()
        ]
        return _page("jobQueues", queues, asked, 1)

    def describecomputeenvironments(self, asked):
        return _page("computeEnvironments", self.environments, asked, 1)

    def listjobs(self, asked):
        [after] = asked["filters"]
        assert after["name"] == "AFTER_CREATED_AT"
        found = [
            {key: each[key] for key in ("jobId", "jobName", "createdAt", "status")}
            for each in self.jobs.values()
            if each["jobQueue"] == asked["jobQueue"]
            and each["createdAt"] > int(after["values"][0])
            and not {":", "#"} & set(each["jobId"])
        ]
        return _page("jobSummaryList", sorted(found, key=lambda each: -each["createdAt"]), asked, 100)

    def describejobs(self, asked):
        assert 0 < len(asked["jobs"]) <= 100
        self.described += asked["jobs"]
        return {"jobs": [self.jobs[each] for each in asked["jobs"] if each in self.jobs]}


def _page(key, items, asked, size):
    start = int(asked.get("nextToken", 0))
    return {key: items[start : start + size]} | ({"nextToken": str(start + size)} if items[start + size :] else {})


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        call = self.path.rpartition("/")[2]
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        status, code = (self.server.faults.get(call) or [(200, None)]).pop(0)
        self.send_response(status)
        if code:
            self.send_header("x-amzn-ErrorType", code)
        self.end_headers()
        reply = {"message": "No.\nReally."} if code else getattr(self.server, call)(asked)
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass


class Machines:
    def __init__(self, batch, cluster):
        self.ec2, self.ecs = (boto3.Session().client(service, REGION) for service in ("ec2", "ecs"))
        self.cluster = self.ecs.create_cluster(clusterName=cluster)["cluster"]["clusterArn"]
        batch.environments += [
            {"computeEnvironmentName": "eks"},
            {"computeEnvironmentName": "pool", "ecsClusterArn": self.cluster, "computeResources": {"type": "SPOT"}},
        ]

    def launch(self, instance_type="g5.2xlarge", zone="us-east-1b", spot=False):
        """The instance's id, and the ARN of its container instance."""
        market = {"InstanceMarketOptions": {"MarketType": "spot"}} if spot else {}
        [instance] = self.ec2.run_instances(
            ImageId="ami-12345678",
            InstanceType=instance_type,
            Placement={"AvailabilityZone": zone},
            MinCount=1,
            MaxCount=1,
            **market,
        )["Instances"]
        document = json.dumps({"instanceId": instance["InstanceId"]})
        registered = self.ecs.register_container_instance(cluster=self.cluster, instanceIdentityDocument=document)
        return instance["InstanceId"], registered["containerInstance"]["containerInstanceArn"]

    def deregister(self, arn):
        self.ecs.deregister_container_instance(cluster=self.cluster, containerInstance=arn, force=True)

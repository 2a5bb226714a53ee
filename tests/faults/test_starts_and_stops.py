"""An operator that starts on a slow cluster, and one that is stopped at a busy moment."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from gpuledger.kube.api import PODS, QUOTAS
from gpuledger.kube.lease import LEASE
from tests.support.builders import node, pod, quota
from tests.support.ledger import states
from tests.support.proxy import Proxy
from tests.support.queue import leads
from tests.support.waiting import eventually


class SlowPages(Proxy):
    """Each page of pods has one pod, and takes 7 s."""

    async def _handle(self, request):
        if request.path == PODS and not {"watch", "fieldSelector"} & request.query.keys():
            await asyncio.sleep(7)
            request = request.clone(rel_url=request.rel_url.update_query(limit=1))
        return await super()._handle(request)


def test_the_lease_is_renewed_through_a_first_list_of_more_than_40_seconds(cluster):
    cluster.create(*(pod(f"p{index}", 0) for index in range(7)))
    with SlowPages(cluster.plane) as proxy:
        operator = cluster.start_operator(kubeconfig=proxy.kubeconfig(), wait=False)
        eventually(lambda: operator.status("/readyz") == 200 and leads(operator), timeout=120)
        assert cluster.api.get(LEASE)["spec"]["holderIdentity"]
        assert operator.log().count("This replica has the lease.") == 1
        operator.kill()


def test_a_sigterm_while_quotas_are_deleted_ends_it_with_its_rows_written(cluster, database_url):
    operator = cluster.start_operator(database_url=database_url)
    cluster.create(node("n"), *(quota(f"q{index}", 1) for index in range(150)), pod("a"))
    cluster.wait_bound("a")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(cluster.api.delete, QUOTAS)
        eventually(lambda: len(cluster.api.list(QUOTAS)) < 140)
        assert operator.terminate() == 0
    assert "Stopped." in operator.log()
    assert states(database_url, cluster.namespace).keys() == {"a"}

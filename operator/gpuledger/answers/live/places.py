"""Each waiting pod's position in the quotas that hold it."""

from collections import Counter
from collections.abc import Iterable, Iterator

from gpuledger.queue import Explainer, Queue, Spot


def positions(state: Queue, explainer: Explainer, spots: Iterable[Spot]) -> Iterator[tuple[Spot, dict[str, int]]]:
    """A pod that is not in line has none, and takes none from the others."""
    in_line: Counter[str] = Counter()
    for spot in spots:
        waits = explainer.verdict(spot.place.id).waits
        if waits and not waits[0].in_line:
            yield spot, {}
        else:
            in_line.update(state.entries[spot.place.id].quotas)
            yield spot, {wait.account.quota: in_line[wait.account.quota] for wait in waits if wait.account}

"""Nothing in it knows gpuledger. Run with no command, it prints each task's metadata from the latest run."""

import json
import sys

from metaflow import Flow, FlowSpec, resources, step


class PlainFlow(FlowSpec):
    @step
    def start(self):
        self.next(self.end)

    @resources(gpu=1)
    @step
    def end(self):
        pass


if __name__ == "__main__" and sys.argv[1:]:
    PlainFlow()
elif __name__ == "__main__":
    print(json.dumps({each.id: each.task.metadata_dict for each in Flow("PlainFlow").latest_run}))

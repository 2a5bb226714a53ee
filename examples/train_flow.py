"""A Metaflow flow that trains with four learning rates, each in a pod with one GPU. Nothing in it knows gpuledger."""

import time

from metaflow import FlowSpec, kubernetes, project, step


@project(name="vision")
class TrainFlow(FlowSpec):
    @step
    def start(self):
        self.rates = [0.001, 0.01, 0.1, 1.0]
        self.next(self.train, foreach="rates")

    @kubernetes(gpu=1)
    @step
    def train(self):
        """Gradient descent on (weight - 3) squared, slowed down so that there is a queue to look at."""
        self.rate, weight = self.input, 0.0
        for _ in range(50):
            weight -= self.rate * 2 * (weight - 3)
            time.sleep(0.05)
        self.loss = (weight - 3) ** 2
        self.next(self.choose)

    @step
    def choose(self, inputs):
        self.best_rate = min(inputs, key=lambda each: each.loss).rate
        self.next(self.end)

    @step
    def end(self):
        print(f"The best learning rate is {self.best_rate}")


if __name__ == "__main__":
    TrainFlow()

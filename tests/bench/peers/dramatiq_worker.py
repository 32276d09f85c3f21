"""A Dramatiq actor that does the benchmark plugin's work, in memory, on a quorum queue."""

import os
from collections import Counter
from typing import Any

import dramatiq
from dramatiq.brokers.rabbitmq import RabbitmqBroker


class QuorumBroker(RabbitmqBroker):
    def _declare_queue(self, queue_name: str) -> Any:
        """The benchmark has declared it."""
        return self.channel.queue_declare(queue=queue_name, passive=True)


dramatiq.set_broker(QuorumBroker(url=os.environ["AMQP_URL"]))
counts: Counter[str] = Counter()


@dramatiq.actor(queue_name=os.environ["QUEUE"])
def count(event: dict[str, Any]) -> None:
    counts[event["key"]] += 1

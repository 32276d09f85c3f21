"""An outside producer: publishes each line of standard input with pika.

A line is a queue's name, a tab, and the body. With --binary, every message
carries bytes that are not UTF-8 wherever AMQP allows them.
"""

import sys

import pika


def properties(binary: bool, number: int) -> pika.BasicProperties:
    if not binary:
        return pika.BasicProperties(delivery_mode=2, content_type="application/json")
    return pika.BasicProperties(
        delivery_mode=2,
        correlation_id=b"\xff\xfe",
        message_id=b"\xff" + number.to_bytes(4),
        headers={b"\xfe": 1},
    )


def main() -> None:
    url, binary = sys.argv[1], "--binary" in sys.argv
    with pika.BlockingConnection(pika.URLParameters(url)) as connection:
        channel = connection.channel()
        # A transaction now and then is much quicker than pika's confirm for each message.
        channel.tx_select()
        for number, line in enumerate(sys.stdin.buffer):
            queue, body = line.rstrip(b"\n").split(b"\t", 1)
            channel.basic_publish("", queue.decode(), body, properties(binary, number))
            if number % 1000 == 999:
                channel.tx_commit()
        channel.tx_commit()


if __name__ == "__main__":
    main()

// @ts-check
// An amqplib consumer that does the benchmark plugin's work, in memory, and acks each message.
const amqp = require("amqplib");

/**
 * @param {string} url
 * @param {string} queue
 */
async function consume(url, queue) {
  const channel = await (await amqp.connect(url, { noDelay: true })).createChannel();
  /** @type {Map<string, number>} */
  const counts = new Map();
  await channel.prefetch(2000);
  await channel.consume(queue, (message) => {
    if (message === null) return;
    const { key } = JSON.parse(message.content.toString());
    counts.set(key, (counts.get(key) ?? 0) + 1);
    channel.ack(message);
  });
}

consume(process.env.AMQP_URL ?? "", process.env.QUEUE ?? "");

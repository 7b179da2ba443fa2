//! Kafka, through the binary and librdkafka's mock cluster, which listens on loopback.

mod real;
mod sink;
mod source;

use rdkafka::ClientConfig;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};

use crate::running::{LIMIT, Running};

/// A cluster, whose brokers count from 1, and a producer for it.
struct Cluster {
    producer: BaseProducer,
    mock: MockCluster<'static, DefaultProducerContext>,
}

impl Cluster {
    /// A cluster of one broker with these topics, each with that many partitions.
    fn with(topics: &[(&str, i32)]) -> Self {
        Self::of(MockCluster::new(1).unwrap(), topics)
    }

    fn of(mock: MockCluster<'static, DefaultProducerContext>, topics: &[(&str, i32)]) -> Self {
        topics.iter().for_each(|(name, count)| mock.create_topic(name, *count, 1).unwrap());
        Self { producer: client(&mock.bootstrap_servers()).create().unwrap(), mock }
    }

    /// The start of a client's configuration.
    fn client(&self) -> ClientConfig {
        client(&self.mock.bootstrap_servers())
    }

    /// The option that names the cluster.
    fn servers(&self) -> String {
        format!("kafka.bootstrap.servers '{}'", self.mock.bootstrap_servers())
    }

    /// Appends records with these values, and waits until the broker has them.
    fn send(&self, topic: &str, partition: i32, values: impl IntoIterator<Item: AsRef<[u8]>>) {
        for value in values {
            let record = BaseRecord::<(), _>::to(topic).partition(partition);
            self.producer.send(record.payload(value.as_ref())).map_err(|it| it.0).unwrap();
        }
        self.producer.flush(LIMIT).unwrap();
    }

    fn send_record(&self, record: BaseRecord<str, str>) {
        self.producer.send(record).map_err(|it| it.0).unwrap();
        self.producer.flush(LIMIT).unwrap();
    }
}

fn client(servers: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", servers).set("reconnect.backoff.max.ms", "100");
    config.set("enable.idempotence", "true");
    config
}

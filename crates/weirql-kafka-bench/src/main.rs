//! A broker and a bare consumer, which `bench/run.py kafka` starts.

use std::error::Error;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const USAGE: &str = "usage: serve FILE PARTITIONS [SETTING=VALUE...]
       consume SERVERS PARTITIONS RECORDS [SETTING=VALUE...]";
const TOPIC: &str = "views";
const PATIENCE: Duration = Duration::from_secs(60);

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match &Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["serve", file, partitions, settings @ ..] => serve(file, partitions.parse()?, settings),
        ["consume", servers, partitions, records, settings @ ..] => {
            consume(config(servers, settings)?, partitions.parse()?, records.parse()?)
        }
        _ => Err(USAGE.into()),
    }
}

fn config(servers: &str, settings: &[&str]) -> Result<ClientConfig> {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", servers);
    for setting in settings {
        let (name, value) = setting.split_once('=').ok_or(USAGE)?;
        config.set(name, value);
    }
    Ok(config)
}

/// Deals the file's lines out to a mock cluster on loopback, prints its address, and serves until
/// stdin is closed.
fn serve(file: &str, partitions: i32, settings: &[&str]) -> Result<()> {
    let cluster = MockCluster::new(1)?;
    cluster.create_topic(TOPIC, partitions, 1)?;
    let producer: BaseProducer = config(&cluster.bootstrap_servers(), settings)?.create()?;
    for (line, partition) in BufReader::new(File::open(file)?).lines().zip((0..partitions).cycle())
    {
        let line = line?;
        let record = || BaseRecord::<(), _>::to(TOPIC).partition(partition).payload(&line);
        if producer.send(record()).is_err() {
            producer.flush(PATIENCE)?;
            producer.send(record()).map_err(|(error, _)| error)?;
        }
    }
    producer.flush(PATIENCE)?;
    for partition in 0..partitions {
        if producer.client().fetch_watermarks(TOPIC, partition, PATIENCE)?.0 > 0 {
            return Err("the mock has dropped records, since it keeps 5 MiB a partition".into());
        }
    }
    drop(producer);
    println!("{}", cluster.bootstrap_servers());
    std::io::stdin().read_to_end(&mut Vec::new())?;
    Ok(())
}

/// Polls for this many records, and prints the size of their values.
fn consume(mut config: ClientConfig, partitions: i32, records: u64) -> Result<()> {
    config.set("group.id", "bare").set("enable.auto.commit", "false");
    let consumer: BaseConsumer = config.set("enable.auto.offset.store", "false").create()?;
    let mut all = TopicPartitionList::new();
    for partition in 0..partitions {
        all.add_partition_offset(TOPIC, partition, Offset::Offset(0))?;
    }
    consumer.assign(&all)?;
    let mut bytes = 0;
    for _ in 0..records {
        bytes += consumer.poll(PATIENCE).ok_or("no record came")??.payload_len();
    }
    println!("{bytes}");
    // Leaving the group is no part of reading.
    std::process::exit(0)
}

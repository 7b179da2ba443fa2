//! Asks the brokers which partitions there are, and where each begins and ends.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::metadata::Metadata;
use rdkafka::{Offset, TopicPartitionList};
use weirql_types::outage::Fault;
use weirql_types::{Error, Result};

use super::{Definition, Partition, native};
use crate::client::Probe;

/// How often all but the ends are asked for. A pattern needs a list of all the cluster's topics.
const REFRESH: Duration = Duration::from_secs(1);
const REFRESH_OF_PATTERN: Duration = Duration::from_secs(3);

/// What Kafka has of a partition.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Extent {
    pub(super) partition: Partition,
    /// It tells a topic from an earlier one of its name. Brokers before Kafka 2.8 have none.
    pub(super) topic_id: Option<Arc<str>>,
    pub(super) earliest: i64,
    /// The offset after the last record, or the first of a transaction that is still open.
    pub(super) end: i64,
}

pub(super) struct Surveyor {
    definition: Arc<Definition>,
    probe: Probe,
    /// In order of partition.
    extents: Vec<Extent>,
    /// When the partitions were last listed, unless something has failed since.
    listed: Option<Instant>,
    has_answered: bool,
}

impl Surveyor {
    pub(super) fn new(definition: Arc<Definition>) -> Result<Self> {
        let probe = Probe::new(&definition.settings)?;
        Ok(Self { definition, probe, extents: Vec::new(), listed: None, has_answered: false })
    }

    /// The partitions that are read. Unless it `is_thorough`, a new one may be missing as yet.
    pub(super) fn survey(&mut self, is_thorough: bool) -> Result<Vec<Extent>, Fault> {
        let is_named = self.definition.subscription.names().is_some();
        let refresh = if is_named { REFRESH } else { REFRESH_OF_PATTERN };
        let mut listed = self.listed.take().filter(|at| !is_thorough && at.elapsed() < refresh);
        let is_fresh = listed.is_none();
        if is_fresh {
            self.extents = self.list()?;
            let earliest = self.offsets(Offset::Beginning)?;
            self.extents.iter_mut().zip(earliest).for_each(|(it, offset)| it.earliest = offset);
            listed = Some(Instant::now());
        }
        let ends = self.offsets(Offset::End)?;
        // A topic that has shrunk may be a new one, whose id has to come with its end.
        if !is_fresh && self.extents.iter().zip(&ends).any(|(it, end)| *end < it.end) {
            return self.survey(true);
        }
        self.extents.iter_mut().zip(ends).for_each(|(it, end)| it.end = end);
        (self.listed, self.has_answered) = (listed, true);
        // A topic that has just been made again ends before the old one began.
        self.extents.iter_mut().for_each(|it| it.earliest = it.earliest.min(it.end));
        Ok(self.extents.clone())
    }

    fn list(&self) -> Result<Vec<Extent>, Fault> {
        let subscription = &self.definition.subscription;
        let (mut partitions, mut broker) = (Vec::new(), None);
        let names = subscription.names();
        for name in names.map_or(vec![None], |names| names.into_iter().map(Some).collect()) {
            let metadata = self.metadata(name)?;
            let topics = metadata.topics().iter().filter(|it| subscription.has_topic(it.name()));
            for topic in topics {
                let name: Arc<str> = topic.name().into();
                let own = |number| Partition { topic: name.clone(), number };
                partitions.extend(topic.partitions().iter().map(|it| own(it.id())));
                broker =
                    broker.or(topic.partitions().iter().map(|it| it.leader()).find(|id| *id >= 0));
            }
        }
        partitions.retain(|partition| subscription.has(partition));
        partitions.sort();
        let is_absent = |it: &Partition| partitions.binary_search(it).is_err();
        if let Some(absent) = subscription.assigned().into_iter().find(is_absent)
            && !self.has_answered
        {
            let error = Error::query(format!("there is no {absent}"));
            return Err(error
                .with_help("correct the option `assign`; partitions count from 0")
                .into());
        }
        let mut topics: Vec<_> = partitions.iter().map(|it| &*it.topic).collect();
        topics.dedup();
        let ids =
            broker.map_or_else(HashMap::new, |it| native::topic_ids(&self.probe, it, &topics));
        let extent = |partition: Partition| {
            let topic_id = ids.get(&*partition.topic).cloned();
            Extent { partition, topic_id, earliest: 0, end: 0 }
        };
        Ok(partitions.into_iter().map(extent).collect())
    }

    /// Describes one topic, or all.
    fn metadata(&self, name: Option<&str>) -> Result<Metadata, Fault> {
        let Definition { subscription, settings, fails_on_loss, .. } = &*self.definition;
        let action = match name {
            Some(name) => format!("cannot read the topic `{name}` from {}", settings.peer()),
            None => format!("cannot list the topics of {}", settings.peer()),
        };
        let may_vanish = name.is_none() || self.has_answered && !fails_on_loss;
        self.probe.ask(&action, |client, wait| {
            let metadata = client.fetch_metadata(name, wait)?;
            let topics = metadata.topics().iter().filter(|it| subscription.has_topic(it.name()));
            let mut codes = topics.filter_map(|topic| topic.error().map(Code::from));
            match codes.find(|code| !(may_vanish && *code == Code::UnknownTopicOrPartition)) {
                Some(code) => Err(KafkaError::MetadataFetch(code)),
                None => Ok(metadata),
            }
        })
    }

    /// The first or last offset of each partition, with one request to each leader.
    fn offsets(&self, which: Offset) -> Result<Vec<i64>, Fault> {
        if self.extents.is_empty() {
            return Ok(Vec::new());
        }
        let Definition { subscription, settings, .. } = &*self.definition;
        let action = format!("cannot get the offsets of {subscription} from {}", settings.peer());
        self.probe.ask(&action, |client, wait| {
            let mut list = TopicPartitionList::with_capacity(self.extents.len());
            for Extent { partition, .. } in &self.extents {
                list.add_partition(&partition.topic, partition.number).set_offset(which)?;
            }
            let answers = client.offsets_for_times(list, wait)?;
            let answers = answers.elements();
            // Asking sorts nothing, but that is not promised.
            let by_name: HashMap<_, _> =
                answers.iter().map(|it| ((it.topic(), it.partition()), it)).collect();
            let offset = |Extent { partition, .. }: &Extent| -> KafkaResult<i64> {
                let answer = by_name.get(&(&*partition.topic, partition.number));
                match answer.map(|it| it.error().map(|()| it.offset())).transpose()? {
                    Some(Offset::Offset(offset)) => Ok(offset),
                    _ => Err(KafkaError::OffsetFetch(Code::LeaderNotAvailable)),
                }
            };
            self.extents.iter().map(offset).collect()
        })
    }
}

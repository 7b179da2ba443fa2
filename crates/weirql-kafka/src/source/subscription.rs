//! The options that say which partitions to read, and from where.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use regex::Regex;
use weirql_types::{Error, Options, Result};

use super::Partition;
use super::survey::Extent;
use crate::topic::is_topic;

/// In the JSON of `startingOffsets`, as in Kafka's protocol.
const LATEST: i64 = -1;
const EARLIEST: i64 = -2;

/// The partitions to read.
#[derive(Debug)]
pub(super) enum Subscription {
    Topics(BTreeSet<String>),
    /// The pattern as given, and as it matches whole names.
    Pattern(String, Regex),
    Partitions(BTreeMap<String, BTreeSet<i32>>),
}

impl Subscription {
    pub(super) fn read(options: &Options) -> Result<Self> {
        let names = "names of topics, with commas between; subscribePattern takes a pattern";
        let topics = options.parse("subscribe", names, |value| {
            let topics = value.split(',').map(str::trim).filter(|topic| !topic.is_empty());
            let topics: BTreeSet<_> = topics.map(str::to_owned).collect();
            (!topics.is_empty() && topics.iter().all(|topic| is_topic(topic)))
                .then_some(Self::Topics(topics))
        })?;
        let pattern = options.parse("subscribePattern", "a regular expression", |value| {
            let whole = Regex::new(value).and_then(|_| Regex::new(&format!("^(?:{value})$")));
            Some(Self::Pattern(value.to_owned(), whole.ok().filter(|_| !value.is_empty())?))
        })?;
        let assigned = options.parse("assign", r#"JSON such as {"orders":[0,1]}"#, |value| {
            let all: BTreeMap<String, BTreeSet<i32>> = serde_json::from_str(value).ok()?;
            let is_valid = |(topic, numbers): (&String, &BTreeSet<i32>)| {
                is_topic(topic) && numbers.first().is_some_and(|least| *least >= 0)
            };
            (!all.is_empty() && all.iter().all(is_valid)).then_some(Self::Partitions(all))
        })?;
        let mut given = [topics, pattern, assigned].into_iter().flatten();
        match (given.next(), given.next()) {
            (Some(only), None) => Ok(only),
            (None, _) => Err(Error::query("the kafka source needs to know its topics")
                .with_help("add an option such as subscribe 'orders', subscribePattern or assign")),
            _ => Err(Error::query("subscribe, subscribePattern and assign exclude each other")
                .with_help("keep one of them")),
        }
    }

    /// The topics, unless a pattern stands for them.
    pub(super) fn names(&self) -> Option<Vec<&str>> {
        match self {
            Self::Topics(topics) => Some(topics.iter().map(String::as_str).collect()),
            Self::Partitions(topics) => Some(topics.keys().map(String::as_str).collect()),
            Self::Pattern(..) => None,
        }
    }

    pub(super) fn has_topic(&self, topic: &str) -> bool {
        match self {
            Self::Topics(topics) => topics.contains(topic),
            Self::Partitions(topics) => topics.contains_key(topic),
            Self::Pattern(_, whole) => whole.is_match(topic) && !is_internal(topic),
        }
    }

    pub(super) fn has(&self, partition: &Partition) -> bool {
        match self {
            Self::Partitions(topics) => {
                topics.get(&*partition.topic).is_some_and(|all| all.contains(&partition.number))
            }
            _ => self.has_topic(&partition.topic),
        }
    }

    /// The partitions that are named one by one.
    pub(super) fn assigned(&self) -> Vec<Partition> {
        let Self::Partitions(topics) = self else { return Vec::new() };
        let all = topics.iter().flat_map(|(topic, all)| all.iter().map(move |it| (topic, *it)));
        all.map(|(topic, number)| Partition { topic: topic.as_str().into(), number }).collect()
    }
}

impl fmt::Display for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Topics(_) => write!(f, "'{}'", self.names().unwrap_or_default().join(",")),
            Self::Pattern(pattern, _) => write!(f, "topics like '{pattern}'"),
            Self::Partitions(topics) => write!(f, "{}", serde_json::json!(topics)),
        }
    }
}

fn is_internal(topic: &str) -> bool {
    ["__consumer_offsets", "__transaction_state", "__share_group_state"].contains(&topic)
}

/// Where a query with no position begins.
#[derive(Debug, PartialEq)]
pub(super) enum Start {
    Earliest,
    Latest,
    At(BTreeMap<Partition, i64>),
}

impl Start {
    pub(super) fn read(options: &Options, is_table: bool) -> Result<Self> {
        let expected = r#"'earliest', 'latest', or JSON such as {"orders":{"0":23,"1":-2}}, where -2 is the earliest offset and -1 the latest"#;
        let start = options.parse("startingOffsets", expected, |value| {
            match value.trim().to_lowercase().as_str() {
                "earliest" => Some(Self::Earliest),
                "latest" => Some(Self::Latest),
                _ => offsets(value).map(Self::At),
            }
        })?;
        match start {
            Some(Self::Latest) if is_table => {
                Err(Error::query("a table that starts at the latest offsets is empty")
                    .with_help("remove the option, or use CREATE STREAM")
                    .at(options.span("startingOffsets")))
            }
            Some(start) => Ok(start),
            None => Ok(if is_table { Self::Earliest } else { Self::Latest }),
        }
    }

    /// The first offset to read of each partition.
    pub(super) fn offsets(&self, extents: &[Extent]) -> Result<Vec<i64>> {
        let refuse = |fault: String| {
            Error::query(format!("the option `startingOffsets` {fault}")).with_help(
                "name each partition that is read; -2 is its earliest offset, -1 its latest",
            )
        };
        if let Self::At(offsets) = self
            && let Some(other) =
                offsets.keys().find(|it| extents.iter().all(|e| e.partition != **it))
        {
            return Err(refuse(format!("names {other}, which is not read")));
        }
        let offset = |Extent { partition, earliest, end, .. }: &Extent| {
            let given = match self {
                Self::Earliest => EARLIEST,
                Self::Latest => LATEST,
                Self::At(all) => {
                    *all.get(partition).ok_or_else(|| refuse(format!("lacks {partition}")))?
                }
            };
            Ok(match given {
                EARLIEST => *earliest,
                LATEST => *end,
                offset => offset,
            })
        };
        extents.iter().map(offset).collect()
    }
}

fn offsets(json: &str) -> Option<BTreeMap<Partition, i64>> {
    let topics: BTreeMap<String, BTreeMap<i32, i64>> = serde_json::from_str(json).ok()?;
    let mut all = BTreeMap::new();
    for (topic, offsets) in topics {
        let partition = |number| Partition { topic: topic.as_str().into(), number };
        all.extend(offsets.into_iter().map(|(number, offset)| (partition(number), offset)));
    }
    all.values().all(|offset| *offset >= EARLIEST).then_some(all)
}

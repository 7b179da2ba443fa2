//! A range of one partition's offsets, whose records are fetched when it is decoded.

use std::sync::Arc;

use serde_json::json;
use weirql_connectors::source::{Address, Scan, Split, SplitReport};
use weirql_formats::read::{LocatedOutput, MessageDecoder, Output};
use weirql_types::Result;

use super::columns::Projection;
use super::definition::Definition;
use super::fetch::{FetchRange, Fetcher, Reservation};
use super::locator::{Fetched, RecordLocator};
use super::partition::Partition;
use super::records::Records;

/// What an offset counts for when splits are shared out among processes.
const NOMINAL_BYTES: u64 = 256;

/// What the splits of one query share in one process. It connects when the first is decoded.
pub(super) struct SplitFactory {
    pub(super) fetcher: Fetcher,
    projection: Projection,
    values: Option<MessageDecoder>,
}

impl SplitFactory {
    pub(super) fn new(definition: &Definition, scan: &Scan) -> Result<Self> {
        let projection = definition.columns.project(&scan.columns)?;
        let (values, context) = (definition.values.as_ref(), &scan.context);
        let values =
            values.map(|it| it.decoder(projection.decoded.clone(), scan.keep_rejects, context));
        let fetcher = Fetcher::new(definition, context);
        Ok(Self { fetcher, projection, values: values.transpose()? })
    }

    /// The split of these offsets. Those of a partition are fetched fastest in the order made.
    pub(super) fn split(self: &Arc<Self>, range: FetchRange) -> Box<dyn Split> {
        Box::new(Offsets { reservation: self.fetcher.reserve(range), splits: self.clone() })
    }

    pub(super) fn take_warnings(&self) -> Vec<String> {
        let of_values = self.values.iter().flat_map(MessageDecoder::take_warnings);
        of_values.chain(self.fetcher.losses.take_warnings()).collect()
    }

    fn decode(
        &self,
        mut records: Records,
        report: &mut SplitReport,
        out: LocatedOutput,
    ) -> Result<()> {
        report.bytes += records.bytes as u64;
        report.tombstones += records.tombstones;
        let decoded = self.values.as_ref().zip(records.values.as_ref());
        let decoded =
            decoded.map(|(decoder, values)| decoder.decode(values, report)).transpose()?;
        if decoded.is_none() {
            report.rows += records.len as u64;
        }
        let fetched = Arc::new(match records.values.take().zip(decoded.as_ref()) {
            Some((values, rows)) => Fetched::Decoded(values, rows.origins.clone()),
            None => Fetched::Raw(std::mem::take(&mut records.offsets)),
        });
        let (partition, mut before) = (records.partition.clone(), 0);
        self.projection.assemble(records, decoded, &mut |rows| {
            let (partition, fetched) = (partition.clone(), fetched.clone());
            let locator = RecordLocator { partition, fetched, before };
            before += rows.num_rows();
            out(rows, Some(Arc::new(locator)))
        })
    }
}

struct Offsets {
    reservation: Reservation,
    splits: Arc<SplitFactory>,
}

impl Split for Offsets {
    fn address(&self) -> Option<Address> {
        let FetchRange { partition, version, offsets, catches_up } = &self.reservation.range;
        let (Partition { topic, number }, partitions) = (partition, self.splits.fetcher.expected());
        let (id, epoch) = (version.topic_id.as_deref(), version.leader_epoch);
        let first = Partition { topic: topic.clone(), number: 0 }.stable_id() >> 1;
        Some(Address {
            place: json!((&**topic, number, id, epoch, offsets, catches_up, partitions)),
            group: Some(first + u64::from(number.unsigned_abs())),
            bytes: offsets.start.abs_diff(offsets.end) * NOMINAL_BYTES,
        })
    }

    fn decode(self: Box<Self>, out: Output) -> Result<SplitReport> {
        self.decode_located(&mut |rows, _| out(rows))
    }

    fn decode_located(self: Box<Self>, out: LocatedOutput) -> Result<SplitReport> {
        let Self { reservation, splits } = *self;
        let partition = reservation.range.partition.clone();
        let mut report =
            SplitReport { source_partition: Some(partition.stable_id()), ..SplitReport::default() };
        let new = || {
            let values = splits.values.as_ref();
            let mut new = Records::new(&partition, &splits.projection.metadata, values.is_some());
            new.max_len = values.map_or(usize::MAX, MessageDecoder::max_messages);
            new
        };
        let (mut records, mut reader) = (new(), reservation.wait(&splits.fetcher));
        while !reader.fetch(&mut records)? {
            splits.decode(std::mem::replace(&mut records, new()), &mut report, out)?;
        }
        // The next split of the partition is fetched while this one is decoded.
        drop(reader);
        drop(reservation);
        splits.decode(records, &mut report, out)?;
        Ok(report)
    }
}

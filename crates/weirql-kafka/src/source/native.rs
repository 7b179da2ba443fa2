//! The calls to librdkafka that the `rdkafka` crate does not wrap.
//!
//! Its consumer needs a consumer group even to read given partitions, gives one record to a call,
//! and does not say at which offset a partition ends.

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_void};
use std::ptr::{NonNull, null, null_mut};
use std::sync::Arc;
use std::time::Duration;

use rdkafka::bindings as c;
use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::types::{RDKafkaAdminOp, RDKafkaRespErr};
use weirql_types::{Error, Result};

use super::Partition;
use crate::client::Probe;

const NO_ERROR: RDKafkaRespErr = RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR;
const MESSAGES_PER_CALL: usize = 512;
const ID_WAIT_MILLIS: i32 = 2000;

// A broker may send a code that the bindings' enum lacks, so such codes are taken as numbers.
unsafe extern "C" {
    fn rd_kafka_event_error(event: *mut c::rd_kafka_event_t) -> i32;
}

fn handle(probe: &Probe) -> *mut c::rd_kafka_t {
    probe.client().client().native_ptr()
}

/// A record, or the news of an error or of the partition's end.
#[repr(transparent)]
pub(super) struct Message(NonNull<c::rd_kafka_message_t>);

impl Message {
    /// It is valid, since its stream destroys a message only when nothing borrows it. It is no
    /// reference, since its `err` may be no value of that field's type.
    fn raw(&self) -> *const c::rd_kafka_message_t {
        self.0.as_ptr()
    }

    /// # Safety
    /// `start` is null, or the start of `len` bytes that belong to this message.
    unsafe fn bytes(&self, start: *const c_void, len: usize) -> Option<&[u8]> {
        // SAFETY: by the caller's promise.
        (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start.cast(), len) })
    }

    pub(super) fn error(&self) -> Option<Code> {
        // SAFETY: the message is alive, and the enum is laid out as an `i32`.
        let number = unsafe { (&raw const (*self.raw()).err).cast::<i32>().read() };
        (number != 0).then(|| match RDKafkaRespErr::try_from(number).map(Code::from) {
            // Only the text tells a truncation from an offset that is out of range.
            Ok(Code::AutoOffsetReset) if self.mentions("log truncation") => Code::LogTruncation,
            code => code.unwrap_or(Code::Unknown),
        })
    }

    /// Whether the text of an error has these words.
    fn mentions(&self, words: &str) -> bool {
        self.value().is_some_and(|text| String::from_utf8_lossy(text).contains(words))
    }

    pub(super) fn offset(&self) -> i64 {
        // SAFETY: the message is alive.
        unsafe { (*self.raw()).offset }
    }

    pub(super) fn key(&self) -> Option<&[u8]> {
        // SAFETY: the message is alive, and the two fields go together.
        unsafe { self.bytes((*self.raw()).key, (*self.raw()).key_len) }
    }

    pub(super) fn value(&self) -> Option<&[u8]> {
        // SAFETY: the message is alive, and the two fields go together.
        unsafe { self.bytes((*self.raw()).payload, (*self.raw()).len) }
    }

    /// Its time in milliseconds, and Kafka's number for the kind: -1 none, 0 made, 1 appended.
    pub(super) fn timestamp(&self) -> (i64, i32) {
        let mut kind = c::rd_kafka_timestamp_type_t::RD_KAFKA_TIMESTAMP_NOT_AVAILABLE;
        // SAFETY: the message is alive.
        let millis = unsafe { c::rd_kafka_message_timestamp(self.raw(), &mut kind) };
        (millis, kind as i32 - 1)
    }

    pub(super) fn headers(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        let mut headers = null_mut();
        // SAFETY: the message is alive, and keeps the headers that this parses.
        let has_some = unsafe { c::rd_kafka_message_headers(self.raw(), &mut headers) } == NO_ERROR;
        (0..).map_while(move |index| {
            let (mut name, mut value, mut len) = (null(), null(), 0);
            // SAFETY: an index past the end is refused, and a name ends with a NUL.
            unsafe {
                let is_found = has_some
                    && c::rd_kafka_header_get_all(headers, index, &mut name, &mut value, &mut len)
                        == NO_ERROR;
                is_found.then(|| (CStr::from_ptr(name).to_bytes(), self.bytes(value, len)))
            }
        })
    }
}

/// A partition that is being fetched. A client may have only one for each.
pub(super) struct Stream {
    topic: NonNull<c::rd_kafka_topic_t>,
    number: i32,
    /// The messages taken from librdkafka's queue. Those before `first` have been destroyed.
    taken: Vec<Message>,
    first: usize,
    client: Arc<Probe>,
}

// SAFETY: librdkafka's topics and messages may be used from any thread, one at a time.
unsafe impl Send for Stream {}

impl Stream {
    pub(super) fn start(client: &Arc<Probe>, partition: &Partition, offset: i64) -> Result<Self> {
        let refusal = || Error::data(format!("{partition} cannot be read from offset {offset}"));
        let name = CString::new(&*partition.topic).map_err(|_| refusal())?;
        // SAFETY: the client is alive, and a null configuration stands for its own.
        let topic = unsafe { c::rd_kafka_topic_new(handle(client), name.as_ptr(), null_mut()) };
        let (topic, number) = (NonNull::new(topic).ok_or_else(refusal)?, partition.number);
        // SAFETY: the topic is alive until it is destroyed here or by the stream.
        unsafe {
            if offset < 0 || c::rd_kafka_consume_start(topic.as_ptr(), number, offset) != 0 {
                c::rd_kafka_topic_destroy(topic.as_ptr());
                return Err(refusal());
            }
        }
        let taken = Vec::with_capacity(MESSAGES_PER_CALL);
        Ok(Self { topic, number, taken, first: 0, client: client.clone() })
    }

    /// Waits at most this long for there to be a [`Self::front`].
    pub(super) fn refill(&mut self, wait: Duration) {
        // A call waits until it has all that it asks for, so one that waits asks for one.
        for (millis, count) in [(0, MESSAGES_PER_CALL), (wait.as_millis() as i32, 1)] {
            if self.front().is_none() {
                let (topic, room) = (self.topic.as_ptr(), self.taken.as_mut_ptr().cast());
                self.first = 0;
                // SAFETY: there is room for `count` pointers, and it says how many it has written.
                unsafe {
                    let len = c::rd_kafka_consume_batch(topic, self.number, millis, room, count);
                    self.taken.set_len(len.try_into().unwrap_or(0));
                    if len < 0 {
                        std::thread::sleep(Duration::from_millis(millis as u64));
                    }
                }
            }
        }
    }

    pub(super) fn front(&self) -> Option<&Message> {
        self.taken.get(self.first)
    }

    pub(super) fn pop(&mut self) {
        if let Some(message) = self.front() {
            // SAFETY: it is ours, and is never looked at again.
            unsafe { c::rd_kafka_message_destroy(message.0.as_ptr()) };
            self.first += 1;
        }
    }

    /// Where the partition ended at the last fetch. It is negative before the first.
    pub(super) fn end(&self) -> i64 {
        let (mut earliest, mut end) = (-1, -1);
        // SAFETY: the client and the topic are alive.
        unsafe {
            let (client, name) =
                (handle(&self.client), c::rd_kafka_topic_name(self.topic.as_ptr()));
            c::rd_kafka_get_watermark_offsets(client, name, self.number, &mut earliest, &mut end);
        }
        end
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: the topic is alive.
        unsafe { c::rd_kafka_consume_stop(self.topic.as_ptr(), self.number) };
        // Stopping only marks the queued records as outdated. Asking for more frees them.
        self.refill(Duration::ZERO);
        while self.front().is_some() {
            self.pop();
            self.refill(Duration::ZERO);
        }
        // SAFETY: the topic is ours, and its client outlives it.
        unsafe { c::rd_kafka_topic_destroy(self.topic.as_ptr()) };
    }
}

/// The ids of those of the distinct `topics` for which the broker gives one, in hexadecimal.
pub(super) fn topic_ids(probe: &Probe, broker: i32, topics: &[&str]) -> HashMap<String, Arc<str>> {
    let names: Vec<_> = topics.iter().filter_map(|name| CString::new(*name).ok()).collect();
    let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
    let (client, mut ids, mut error) = (handle(probe), HashMap::new(), [0; 256]);
    // SAFETY: the request copies its arguments, the event owns all that is read from it, and each
    // object is destroyed once, after its last use.
    unsafe {
        let queue = c::rd_kafka_queue_new(client);
        let all = c::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
        let options = c::rd_kafka_AdminOptions_new(client, RDKafkaAdminOp::RD_KAFKA_ADMIN_OP_ANY);
        let (text, len) = (error.as_mut_ptr(), error.len());
        c::rd_kafka_AdminOptions_set_broker(options, broker, text, len);
        c::rd_kafka_AdminOptions_set_request_timeout(options, ID_WAIT_MILLIS, text, len);
        c::rd_kafka_DescribeTopics(client, all, options, queue);
        let event = c::rd_kafka_queue_poll(queue, 2 * ID_WAIT_MILLIS);
        if !event.is_null() && rd_kafka_event_error(event) == 0 {
            let (result, mut count) = (c::rd_kafka_event_DescribeTopics_result(event), 0);
            let described = c::rd_kafka_DescribeTopics_result_topics(result, &mut count);
            for topic in (0..count).map(|index| *described.add(index)) {
                let id = c::rd_kafka_TopicDescription_topic_id(topic);
                let high = c::rd_kafka_Uuid_most_significant_bits(id);
                let low = c::rd_kafka_Uuid_least_significant_bits(id);
                let name = c::rd_kafka_TopicDescription_name(topic);
                if (high, low) != (0, 0) && !name.is_null() {
                    let name = CStr::from_ptr(name).to_string_lossy().into_owned();
                    ids.insert(name, format!("{high:016x}{low:016x}").into());
                }
            }
        }
        c::rd_kafka_event_destroy(event);
        c::rd_kafka_AdminOptions_destroy(options);
        c::rd_kafka_TopicCollection_destroy(all);
        c::rd_kafka_queue_destroy(queue);
    }
    ids
}

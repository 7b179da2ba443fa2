//! Asks a cluster questions, and says why it does not answer.

use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use weirql_types::outage::{self, Fault};
use weirql_types::{Error, Result, lock};

use crate::settings::Settings;

/// How long an answer is waited for: in the first attempt, and in all.
const FIRST_WAIT: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_secs(7);

/// Fails unless the brokers answer. Any topic's name will do to learn that.
pub(crate) fn reach(settings: &Settings, topic: Option<&str>) -> Result<()> {
    let probe = Probe::new(settings)?;
    outage::persist(&settings.peer(), || probe.check(topic.unwrap_or("weirql")))
}

/// A client's context, which keeps the last trouble that librdkafka told of, and prints nothing.
///
/// A call that fails says only that it timed out. The cause comes here, when the client is polled.
pub(crate) struct Witness {
    settings: Settings,
    trouble: Mutex<Trouble>,
}

#[derive(Default)]
struct Trouble {
    last: Option<(Code, String)>,
    are_all_down: bool,
}

impl Witness {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self { settings: settings.clone(), trouble: Mutex::default() }
    }

    /// Forgets the trouble, since the brokers have answered.
    pub(crate) fn clear(&self) {
        *self.trouble() = Trouble::default();
    }

    /// Whether every broker has refused the connection or the login since [`Self::clear`].
    pub(crate) fn is_shut_out(&self) -> bool {
        let Trouble { last, are_all_down } = &*self.trouble();
        last.as_ref().is_some_and(|(code, _)| *are_all_down || *code == Code::Authentication)
    }

    /// Explains and sorts the failure of `action`, such as ``cannot read the topic `t` ``.
    pub(crate) fn fault(&self, action: &str, error: &KafkaError) -> Fault {
        let code = error.rdkafka_error_code().unwrap_or(Code::Fail);
        // With no broker to ask, the client forgets the partitions, and calls them unknown.
        let is_cut_off = is_silence(code) || code == Code::UnknownPartition;
        let (cause, reason) = match (self.trouble().last.clone(), error) {
            (Some(last), _) if is_cut_off || last.0 == code => last,
            _ if is_silence(code) => (code, "no answer came in time".to_owned()),
            (_, KafkaError::Transaction(error)) => (code, error.string()),
            _ if code == Code::Fail => (code, error.to_string()),
            _ => (code, code.to_string()),
        };
        let error = Error::io(action, self.settings.censor(&reason));
        let error = help(cause).into_iter().fold(error, Error::with_help);
        if is_passing(code) { Fault::Passing(error) } else { Fault::Lasting(error) }
    }

    fn trouble(&self) -> MutexGuard<'_, Trouble> {
        lock(&self.trouble)
    }
}

impl ClientContext for Witness {
    fn log(&self, _: RDKafkaLogLevel, _: &str, _: &str) {}

    fn stats_raw(&self, _: &[u8]) {}

    fn error(&self, error: KafkaError, reason: &str) {
        match error.rdkafka_error_code() {
            Some(Code::AllBrokersDown) => self.trouble().are_all_down = true,
            None | Some(Code::PartitionEOF) => {}
            Some(code) => {
                // The tail tells the client's inner state.
                let reason = reason.rsplit_once(" (after ").map_or(reason, |(head, _)| head);
                self.trouble().last = Some((code, reason.to_owned()));
            }
        }
    }
}

impl ConsumerContext for Witness {}

/// Whether the code says no more than that no broker answered.
fn is_silence(code: Code) -> bool {
    use Code::*;
    matches!(
        code,
        BrokerTransportFailure
            | AllBrokersDown
            | OperationTimedOut
            | TimedOutQueue
            | MessageTimedOut
            | Resolve
    )
}

/// Whether trying again may help. A refused login may, since it is often being renewed.
pub(crate) fn is_passing(code: Code) -> bool {
    use Code::*;
    is_silence(code)
        || matches!(
            code,
            Authentication
                | SSL
                | SaslAuthenticationFailed
                | TopicAuthorizationFailed
                | ClusterAuthorizationFailed
                | BrokerDestroy
                | DestroyBroker
                | QueueFull
                | Retry
                | WaitingForCoordinator
                | WaitCache
                | Unknown
                | UnknownTopic
                | UnknownPartition
                | UnknownTopicOrPartition
                | UnknownTopicId
                | LeaderNotAvailable
                | NotLeaderForPartition
                | RequestTimedOut
                | BrokerNotAvailable
                | ReplicaNotAvailable
                | NetworkException
                | CoordinatorLoadInProgress
                | CoordinatorNotAvailable
                | NotCoordinator
                | NotEnoughReplicas
                | NotEnoughReplicasAfterAppend
                | ConcurrentTransactions
                | KafkaStorageError
                | FencedLeaderEpoch
                | UnknownLeaderEpoch
                | OffsetNotAvailable
                | ThrottlingQuotaExceeded
                | RebootstrapRequired
        )
}

fn help(cause: Code) -> Option<&'static str> {
    Some(match cause {
        Code::Authentication | Code::SaslAuthenticationFailed => {
            "check kafka.sasl.mechanism, the user name and the password"
        }
        Code::SSL => "check kafka.security.protocol and kafka.ssl.ca.location",
        Code::TopicAuthorizationFailed | Code::ClusterAuthorizationFailed => {
            "grant the user access to the topic"
        }
        Code::UnknownTopicOrPartition | Code::UnknownTopic => {
            "check the topic's name, or create it"
        }
        _ if is_silence(cause) => {
            "check kafka.bootstrap.servers and kafka.security.protocol, and that the brokers run \
             and can be reached at the addresses that they advertise"
        }
        _ => return None,
    })
}

/// A consumer that belongs to no group.
pub(crate) struct Probe(BaseConsumer<Witness>);

impl Probe {
    /// Makes one, which connects when it is first asked.
    pub(crate) fn new(settings: &Settings) -> Result<Self> {
        Self::with(settings, &[])
    }

    /// The same, with more defaults.
    pub(crate) fn with(settings: &Settings, defaults: &[(&str, &str)]) -> Result<Self> {
        let mut config = settings.config(defaults);
        let consumer = config.remove("group.id").create_with_context(Witness::new(settings));
        consumer.map(Self).map_err(|error| settings.refusal(&error))
    }

    /// Checks that the brokers answer and accept the login, within seconds.
    pub(crate) fn check(&self, topic: &str) -> Result<(), Fault> {
        let action = format!("cannot reach {}", self.0.context().settings.peer());
        self.ask(&action, |client, wait| client.fetch_metadata(Some(topic), wait).map(drop))
    }

    /// Puts a question, which is given its time limit, until it is answered or that is hopeless.
    pub(crate) fn ask<T>(
        &self,
        action: &str,
        question: impl Fn(&BaseConsumer<Witness>, Duration) -> KafkaResult<T>,
    ) -> Result<T, Fault> {
        let (witness, began, mut wait) = (self.0.context(), Instant::now(), FIRST_WAIT);
        loop {
            let (asked, answer) = (Instant::now(), question(&self.0, wait));
            self.hear(if answer.is_ok() { Duration::ZERO } else { Duration::from_millis(5) });
            let error = match answer {
                Ok(answer) => {
                    witness.clear();
                    return Ok(answer);
                }
                Err(error) => error,
            };
            let is_brief = error.rdkafka_error_code().is_some_and(is_passing);
            // One address of a name may refuse while the next is still being tried.
            let is_shut_out = wait > FIRST_WAIT && witness.is_shut_out();
            if !is_brief || is_shut_out || began.elapsed() + wait > PATIENCE {
                return Err(witness.fault(action, &error));
            }
            std::thread::sleep((wait / 5).saturating_sub(asked.elapsed()));
            wait *= 2;
        }
    }

    pub(crate) fn client(&self) -> &BaseConsumer<Witness> {
        &self.0
    }

    /// Passes librdkafka's reports on to the witness.
    pub(crate) fn hear(&self, wait: Duration) {
        while self.0.poll(wait).is_some() {}
    }
}

use std::sync::{Arc, LazyLock, mpsc};
use std::time::Duration;

use super::*;

static TOKEN: LazyLock<String> = LazyLock::new(|| uuid::Uuid::new_v4().to_string());

/// Round 0 sends each byte of its input to the worker of that number, with the byte as its step.
/// Round 1 tells the coordinator what it got, and from whom.
struct Echo(mpsc::Sender<()>);

struct Echoing(mpsc::Sender<()>);

impl Host for Echo {
    fn open(
        &self,
        request: &[u8],
        _: WorkerSlot,
        _: NoticeSender,
    ) -> Result<Arc<dyn TaskRunner>, Vec<u8>> {
        if request.is_empty() {
            Ok(Arc::new(Echoing(self.0.clone())))
        } else {
            Err(request.to_vec())
        }
    }
}

impl TaskRunner for Echoing {
    fn start(self: Arc<Self>, Task { input, inbox, mut outbox, .. }: Task) {
        std::thread::spawn(move || {
            for step in input {
                outbox.send(usize::from(step) % outbox.receivers(), step.into(), vec![step])?;
            }
            if let Some(mut inbox) = inbox {
                let mut got = Vec::new();
                while let Some(message) = inbox.receive()? {
                    got.push(message.body[0]);
                }
                outbox.send(0, 0, got)?;
            }
            outbox.finish()
        });
    }
}

impl Drop for Echoing {
    fn drop(&mut self) {
        _ = self.0.send(());
    }
}

fn security(version: &str) -> Security {
    let (version, token) = (version.to_owned(), TOKEN.clone());
    Security { version, token, authority: None, identity: None }
}

fn workers(count: usize) -> (Vec<Server>, Vec<String>, mpsc::Receiver<()>) {
    let (dropped, drops) = mpsc::channel();
    let start = |_| Server::start("0", &security("1"), 1, 8 << 20, Echo(dropped.clone())).unwrap();
    let servers: Vec<_> = (0..count).map(start).collect();
    let addresses = servers.iter().map(|server| server.address().to_string()).collect();
    (servers, addresses, drops)
}

fn caller(version: &str) -> ClusterClient {
    ClusterClient::new(&security(version), Duration::from_secs(60), 8 << 20).unwrap()
}

fn run(
    session: &mut ClusterSession,
    inputs: &[&'static [u8]],
) -> Result<Vec<Vec<u8>>, ConnectionLost> {
    let inputs = inputs.iter().map(|input| (*input).into()).collect();
    let mut job = session.start(Job { rounds: 2, request: Default::default(), inputs })?;
    let mut answers = Vec::new();
    loop {
        match session.wait(&mut job)? {
            Event::Message(message) => answers.push(message.body.to_vec()),
            Event::Done => return Ok(answers),
            Event::Notice(_) | Event::Tick => {}
        }
    }
}

#[test]
fn messages_reach_the_worker_that_they_are_for_in_order_of_step() {
    let (_servers, addresses, _) = workers(3);
    let mut session = caller("1").open(&addresses, Default::default()).unwrap().unwrap();
    for _ in 0..3 {
        let answers = run(&mut session, &[&[3, 4, 8, 9], &[], &[0, 1, 2, 6, 7]]).unwrap();
        assert_eq!(answers, [&[0, 3, 6, 9][..], &[1, 4, 7], &[2, 8]]);
    }
}

#[test]
fn a_dead_worker_breaks_the_job_and_is_found() {
    let (mut servers, addresses, _) = workers(2);
    let caller = caller("1");
    let mut session = caller.open(&addresses, Default::default()).unwrap().unwrap();
    servers.pop();
    // Its runtime shuts down in the background.
    while caller.check(&addresses, Duration::ZERO)[1].is_ok() {}
    assert!(run(&mut session, &[&[0, 1], &[2, 3]]).is_err());
    assert!(caller.check(&addresses, Duration::ZERO)[0].is_ok());
}

#[test]
fn workers_let_go_of_a_session_that_is_dropped() {
    let (_servers, addresses, drops) = workers(2);
    let caller = caller("1");
    let mut session = caller.open(&addresses, Default::default()).unwrap().unwrap();
    run(&mut session, &[&[0], &[1]]).unwrap();
    assert!(drops.try_recv().is_err());
    drop(session);
    (0..2).for_each(|_| drops.recv_timeout(Duration::from_secs(30)).unwrap());
}

#[test]
fn a_refusal_reaches_the_coordinator() {
    let (_servers, addresses, _) = workers(1);
    let refusal = caller("1").open(&addresses, "no".into()).unwrap().err().unwrap();
    assert_eq!(refusal.body.as_slice(), b"no");
}

#[test]
fn another_version_is_refused_on_every_call() {
    let (_servers, addresses, _) = workers(1);
    let error = caller("2").check(&addresses, Duration::ZERO).remove(0).unwrap_err();
    assert!(
        error.message().ends_with("refuses the call: it runs weirql 1, and this is 2"),
        "{error}"
    );
    assert!(caller("2").open(&addresses, Default::default()).is_err());
}

/// A worker shows its certificate to anyone, so a caller can trust it without having the token.
#[test]
fn a_caller_that_trusts_the_worker_is_still_asked_for_the_token() {
    let (_servers, addresses, _) = workers(1);
    let stranger = Security { token: uuid::Uuid::new_v4().to_string(), ..security("1") };
    let mut caller = caller("1");
    caller.channels.headers = stranger.headers().unwrap();
    let error = caller.check(&addresses, Duration::ZERO).remove(0).unwrap_err();
    assert!(error.message().ends_with("refuses the call: it has another token"), "{error}");
    assert!(caller.open(&addresses, Default::default()).is_err());
}

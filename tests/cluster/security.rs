//! Tokens, TLS, and the addresses that are refused.

use rcgen::generate_simple_self_signed;

use super::{Crew, run};
use crate::sandbox::{Outcome, Sandbox, finish};

/// Its rows are shuffled, so workers have to call each other too.
const QUERY: &str = "CREATE STREAM b USING nexmark OPTIONS (table 'bid', events '50000');
    SELECT sum(n) AS bids FROM (SELECT count(*) AS n FROM b GROUP BY bidder)";
const ANSWER: &str = "{\"bids\":46000}\n";

#[track_caller]
fn assert_refused(outcome: &Outcome, words: &str) {
    assert!(outcome.status != 0 && outcome.stdout.is_empty(), "{}", outcome.stderr);
    assert!(
        outcome.stderr.contains(words) && outcome.stderr.contains("help: "),
        "{}",
        outcome.stderr
    );
}

#[test]
fn a_caller_needs_the_token() {
    let (sandbox, crew) =
        (Sandbox::new(), Crew::with(2, |it| _ = it.env("WEIRQL_TOKEN", "right-secret")));
    let call = |token: &str| {
        let outcome = finish(
            sandbox.command().args(["-c", QUERY, &crew.flag(..)]).env("WEIRQL_TOKEN", token),
        );
        assert!(!outcome.stderr.contains("-secret"), "{}", outcome.stderr);
        outcome
    };
    assert_refused(&call("wrong-secret"), "refuses the call: the token is wrong");
    assert_refused(&call(""), "refuses the call: the token is missing");
    assert_eq!(call("right-secret").stdout, ANSWER);
}

#[test]
fn only_loopback_is_served_without_a_token() {
    let mut command = Sandbox::new().command();
    let command = command.current_dir("/").env_remove("WEIRQL_TOKEN");
    let outcome = finish(command.args(["worker", "--listen=0.0.0.0:0"]));
    assert_refused(&outcome, "needs a token");
}

#[test]
fn tls_is_used_by_all_or_by_none() {
    let sandbox = Sandbox::new();
    for name in ["ours", "theirs"] {
        let made = generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        sandbox.write(&format!("{name}.pem"), made.cert.pem());
        sandbox.write(&format!("{name}.key"), made.signing_key.serialize_pem());
    }
    let flags = ["--tls-cert=ours.pem", "--tls-key=ours.key", "--tls-ca=ours.pem"];
    let crew = Crew::with(2, |it| _ = it.current_dir(sandbox.path()).args(flags));
    let call = |flags: &str| run(&sandbox, QUERY, &format!("{} {flags}", crew.flag(..)));
    assert_eq!(call("--tls-ca=ours.pem").stdout, ANSWER);
    assert_refused(&call("--tls-ca=theirs.pem"), "signed by the authority in --tls-ca");
    assert_refused(&call(""), "TLS is on at both ends");
    assert_refused(&call("--tls-ca=ours.key"), "it holds no certificate");
    assert_refused(&sandbox.run(&["worker", flags[0]], ""), "--tls-key");

    // The coordinator trusts these workers, but they do not trust each other.
    let flags = [flags[0], flags[1], "--tls-ca=theirs.pem"];
    let crew = Crew::with(2, |it| _ = it.current_dir(sandbox.path()).args(flags));
    let outcome = run(&sandbox, QUERY, &format!("{} --tls-ca=ours.pem", crew.flag(..)));
    assert_refused(&outcome, "though every worker answers: ");
    assert_refused(&outcome, "invalid peer certificate");
}

#[test]
fn wrong_addresses_are_named() {
    let (sandbox, crew) = (Sandbox::new(), Crew::of(1));
    let worker = &crew.addresses[0];
    for (workers, status, words) in [
        (
            format!("{worker},127.0.0.1:1"),
            1,
            "cannot reach the worker at 127.0.0.1:1: Connection refused",
        ),
        (format!("{worker},{worker}"), 2, "is named twice"),
        (format!("http://{worker}"), 2, "is not the address of a worker"),
        ("localhost".to_owned(), 2, "is not the address of a worker"),
        (format!("{worker} --worker-timeout=5ms"), 2, "is under a second"),
    ] {
        let outcome = run(&sandbox, QUERY, &format!("--workers={workers}"));
        assert_refused(&outcome, words);
        assert_eq!(outcome.status, status, "{workers}");
    }
    assert_refused(&sandbox.run(&["worker", "--listen", worker], ""), "cannot listen on");
}

#[test]
fn a_worker_that_is_known_by_two_addresses_does_two_shares() {
    let (sandbox, crew) = (Sandbox::new(), Crew::of(1));
    let twice =
        format!("{},{}", crew.flag(..), crew.addresses[0].replace("127.0.0.1", "localhost"));
    assert_eq!(run(&sandbox, QUERY, &twice).stdout, ANSWER);
}

#[test]
fn a_worker_refuses_the_flags_of_a_query() {
    for (call, flag) in [
        ("worker --checkpoint=saved", "--checkpoint"),
        ("worker --metrics=0", "--metrics"),
        ("--once worker", "--once"),
        ("--set a=b worker", "--set"),
    ] {
        let outcome = Sandbox::new().run(&Vec::from_iter(call.split(' ')), "");
        assert_refused(&outcome, &format!("a worker has no use for {flag}"));
    }
}

//! Queries on worker processes, which listen on loopback.

mod conformance;
mod connections;
mod embedded;
mod failures;
mod inputs;
mod security;

use std::process::Command;
use std::slice::SliceIndex;

use serde_json::Value;

use crate::running::Running;
use crate::sandbox::{Outcome, Sandbox, send_signal, succeeded};

/// Workers, each with another number of threads and a working directory that is not the query's.
pub(crate) struct Crew {
    processes: Vec<Running>,
    addresses: Vec<String>,
    _home: Sandbox,
}

impl Crew {
    pub(crate) fn of(count: usize) -> Self {
        Self::with(count, |_| {})
    }

    pub(crate) fn with(count: usize, adjust: impl Fn(&mut Command)) -> Self {
        let home = Sandbox::new();
        let start = |number: usize| {
            let mut command = home.command();
            adjust(
                command.args(["worker", "--listen=0"]).arg(format!("--threads={}", 1 + number % 3)),
            );
            Running::of(&mut command)
        };
        let processes: Vec<_> = (0..count).map(start).collect();
        let address =
            |it: &Running| it.says("listening on ").rsplit(' ').next().unwrap().to_owned();
        Self { addresses: processes.iter().map(address).collect(), processes, _home: home }
    }

    /// The flag that names some of them.
    pub(crate) fn flag(&self, some: impl SliceIndex<[String], Output = [String]>) -> String {
        format!("--workers={}", self.addresses[some].join(","))
    }

    pub(crate) fn signal(&self, worker: usize, signal: &str) {
        send_signal(self.processes[worker].child.id(), signal);
    }
}

fn run(sandbox: &Sandbox, sql: &str, flags: &str) -> Outcome {
    sandbox.run(&Vec::from_iter(["-c", sql].into_iter().chain(flags.split_whitespace())), "")
}

/// Per worker, the sum of a figure over the reports that `--progress=progress` has written.
pub(crate) fn shares(sandbox: &Sandbox, figure: &str) -> Vec<u64> {
    let mut sums = Vec::new();
    for line in std::fs::read_to_string(sandbox.path().join("progress")).unwrap().lines() {
        let report: Value = serde_json::from_str(line).unwrap();
        let workers = report["workers"].as_array().unwrap();
        sums.resize(workers.len(), 0);
        sums.iter_mut().zip(workers).for_each(|(sum, it)| *sum += it[figure].as_u64().unwrap());
    }
    sums
}

//! Random rows, window shapes, batch cuts and thread counts, against a plain computation that
//! shares no code with the engine: it puts every row in every window, and recomputes each batch.

use std::collections::{BTreeMap, BTreeSet};

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use crate::sandbox::Sandbox;

const SEEDS: u64 = 200;
const MEASURES: &str = "count(*) AS n, sum(v) AS total, min(v) AS low, last(v) AS latest";

/// Times are in seconds.
#[derive(Clone, Copy, Debug)]
struct Row {
    time: Option<i64>,
    key: Option<i64>,
    value: i64,
}

#[derive(Debug)]
struct Scenario {
    size: i64,
    slide: i64,
    start_time: i64,
    delay: i64,
    /// One of several spellings of the key, each of which has its own table.
    key: &'static str,
    /// Whether the window is made in a subquery, so that there are no panes.
    in_subquery: bool,
    /// Whether a measure has state that grows, for which windows are merged in another way.
    collects: bool,
    mode: &'static str,
    threads: usize,
    batches: Vec<Vec<Row>>,
}

/// The window's start and the key.
type Group = (i64, Option<i64>);

impl Scenario {
    fn random(seed: u64) -> Self {
        let rng = &mut StdRng::seed_from_u64(seed);
        let slide = rng.random_range(1..=12);
        let size = match rng.random_range(0..3) {
            0 => slide,
            1 => slide * rng.random_range(2..=9),
            _ => slide + rng.random_range(0..40),
        };
        let (keys, disorder) = (*[1, 4, 600].choose(rng).unwrap(), rng.random_range(1..120));
        // Some runs are large enough for shards to merge in parallel, and some start before 1970.
        let rows_per_batch = if keys > 4 && size < 4 * slide { 1200 } else { 25 };
        let mut clock = *[-200, 1_767_225_600].choose(rng).unwrap();
        let batch = |_| {
            let rows = (0..rng.random_range(0..=rows_per_batch)).map(|_| {
                clock += i64::from(rng.random_ratio(20, rows_per_batch)) * rng.random_range(0..6);
                Row {
                    time: rng.random_bool(0.97).then(|| clock - rng.random_range(0..disorder)),
                    key: rng.random_bool(0.9).then(|| rng.random_range(0..keys)),
                    value: rng.random_range(-99..99),
                }
            });
            rows.collect()
        };
        let batches = (0..1 + seed % 9).map(batch).collect();
        Self {
            size,
            slide,
            start_time: rng.random_range(1 - slide..slide),
            delay: rng.random_range(0..disorder / 4 + 2),
            key: ["k", "CAST(k AS INT)", "CAST(k AS STRING)", "struct(k).k + 0BD"]
                .choose(rng)
                .unwrap(),
            in_subquery: rng.random_ratio(1, 5),
            collects: rng.random_ratio(1, 4),
            mode: ["APPEND", "UPDATE", "COMPLETE", "CHANGES"].choose(rng).unwrap(),
            threads: rng.random_range(1..=5),
            batches,
        }
    }

    /// The rows of each micro-batch, sorted, and the summary.
    fn streamed(&self) -> (Vec<Vec<String>>, String) {
        let sandbox = Sandbox::new();
        for (position, rows) in self.batches.iter().enumerate() {
            let line =
                |row: &Row| format!("{}\n", json!({"t": row.time, "k": row.key, "v": row.value}));
            sandbox
                .write(&format!("in/{position}.json"), rows.iter().map(line).collect::<String>());
        }
        let Self { size, slide, start_time, delay, key, mode, .. } = self;
        let window =
            format!("window(ts, '{size} seconds', '{slide} seconds', '{start_time} seconds')");
        let list = if self.collects { ", collect_list(v) AS all" } else { "" };
        let (from, window) = match self.in_subquery {
            true => (format!("(SELECT k, v, {window} FROM e)"), "window".to_owned()),
            false => ("e".to_owned(), window),
        };
        let sql = format!(
            "CREATE STREAM e (t BIGINT, k BIGINT, v BIGINT, ts AS timestamp_seconds(t),
                              WATERMARK FOR ts AS ts - INTERVAL {delay} SECONDS)
             USING json OPTIONS (path 'in', maxFilesPerTrigger '1');
             SELECT unix_seconds(window.start) AS start, CAST({key} AS BIGINT) AS key, {MEASURES}{list}
             FROM {from} GROUP BY {window}, {key} EMIT {mode}"
        );
        let threads = self.threads.to_string();
        let run =
            sandbox.run(&["-c", &sql, "--drain", "--format", "batches", "--threads", &threads], "");
        assert_eq!(run.status, 0, "{}", run.stderr);
        let batch = |line: &str| {
            let batch: Value = serde_json::from_str(line).unwrap();
            sorted(batch["rows"].as_array().unwrap().iter().cloned())
        };
        (run.stdout.lines().map(batch).collect(), run.stderr)
    }

    /// The rows of each micro-batch, and the number of late rows.
    fn expected(&self) -> (Vec<Vec<String>>, usize) {
        let mut groups = BTreeMap::<Group, Vec<i64>>::new();
        let (mut late_by, mut watermark, mut late_rows) = (i64::MIN, i64::MIN, 0);
        let mut output = Vec::new();
        for rows in &self.batches {
            let (before, mut touched) = (groups.clone(), BTreeSet::new());
            for (row, time) in rows.iter().filter_map(|row| Some((row, row.time?))) {
                let starts = (time - self.size + 1..=time)
                    .filter(|start| (start - self.start_time) % self.slide == 0)
                    .filter(|start| self.mode == "COMPLETE" || start + self.size > late_by);
                late_rows += usize::from(starts.clone().count() == 0);
                for start in starts {
                    groups.entry((start, row.key)).or_default().push(row.value);
                    touched.insert((start, row.key));
                }
            }
            let is_closed = |group: &Group| group.0 + self.size <= watermark;
            let of_touched = |all, diff| self.results(all, |group| touched.contains(group), diff);
            output.push(sorted(match self.mode {
                "APPEND" => self.results(&groups, is_closed, None),
                "COMPLETE" => self.results(&groups, |_| true, None),
                "UPDATE" => of_touched(&groups, None),
                _ => [of_touched(&before, Some(-1)), of_touched(&groups, Some(1))].concat(),
            }));
            groups.retain(|group, _| self.mode == "COMPLETE" || !is_closed(group));
            late_by = watermark;
            watermark =
                rows.iter().filter_map(|r| Some(r.time? - self.delay)).fold(watermark, i64::max);
        }
        if self.mode == "APPEND" {
            output.push(sorted(self.results(&groups, |_| true, None)));
        }
        (output, late_rows)
    }

    fn results(
        &self,
        groups: &BTreeMap<Group, Vec<i64>>,
        wanted: impl Fn(&Group) -> bool,
        diff: Option<i32>,
    ) -> Vec<Value> {
        let result = |((start, key), values): (&Group, &Vec<i64>)| {
            let mut row = json!({
                "start": start, "key": key, "n": values.len(), "total": values.iter().sum::<i64>(),
                "low": values.iter().min(), "latest": values.last(),
            });
            if self.collects {
                row["all"] = json!(values);
            }
            diff.inspect(|diff| row["_diff"] = json!(diff));
            row
        };
        groups.iter().filter(|(group, _)| wanted(group)).map(result).collect()
    }
}

fn sorted(rows: impl IntoIterator<Item = Value>) -> Vec<String> {
    let mut rows: Vec<_> = rows.into_iter().map(|row| row.to_string()).collect();
    rows.sort();
    rows
}

#[test]
fn streaming_equals_recomputing_whatever_the_windows_cuts_and_threads() {
    let mut with_late_rows = 0;
    for seed in 0..SEEDS {
        let scenario = Scenario::random(seed);
        let ((got, summary), (want, late)) = (scenario.streamed(), scenario.expected());
        assert_eq!(got.len(), want.len(), "seed {seed}: micro-batches");
        for (batch, (got, want)) in got.iter().zip(&want).enumerate() {
            assert_eq!(got, want, "seed {seed}, batch {batch}");
        }
        let rows = || scenario.batches.iter().flatten();
        assert!(
            summary.contains(&format!("read {} row", rows().count())),
            "seed {seed}: {summary}"
        );
        let timeless = rows().filter(|row| row.time.is_none()).count();
        let is_counted = summary.contains(&format!(", {timeless} with no event time"));
        assert_eq!(is_counted, timeless > 0, "seed {seed}: {summary}");
        assert!(summary.contains(&format!(", {late} late,")), "seed {seed}: {late}, {summary}");
        with_late_rows += u64::from(late > 0);
    }
    assert!((SEEDS / 8..SEEDS * 3 / 4).contains(&with_late_rows), "{with_late_rows} had late rows");
}

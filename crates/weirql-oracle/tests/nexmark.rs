//! The files in `queries/nexmark`, against the batch queries that the benchmark also checks by.
//!
//! q12 goes by the clock, so its test is beside the driver's.

use std::fs;
use std::num::NonZeroUsize;
use std::sync::LazyLock;

use weirql::arrow::compute::concat_batches;
use weirql::{Engine, RunOptions};

use crate::batch;
use crate::stream::{self, Feed};

const ANSWERS: &str = include_str!("../../../bench/sql/nexmark_answers.sql");
const CUTS: usize = 5;

/// The 10,000 events of the files, in one cut.
static EVENTS: LazyLock<Vec<Feed>> = LazyLock::new(|| feeds(1, 1));

/// The same events last a second. Slowed to a minute, they close windows and evict state.
static SLOWED: LazyLock<Vec<Feed>> = LazyLock::new(|| feeds(60, CUTS));

fn feeds(slowdown: i64, cuts: usize) -> Vec<Feed> {
    let feed = |name| {
        let engine = Engine::new();
        let options = format!("OPTIONS (table '{name}', events '10000')");
        engine.execute(&format!("CREATE STREAM e USING nexmark {options}")).unwrap();
        let schema = engine.query("SELECT * FROM e", &RunOptions::default()).unwrap().schema();
        let columns = schema.fields().iter().map(|field| match field.name().as_str() {
            name @ ("dateTime" | "expires") => {
                let since_2020 = format!("unix_millis({name}) - 1577836800000");
                format!("timestamp_millis(1577836800000 + ({since_2020}) * {slowdown}) AS {name}")
            }
            name => name.to_owned(),
        });
        let sql = format!("SELECT {} FROM e", columns.collect::<Vec<_>>().join(", "));
        let results = engine.query(&sql, &RunOptions::default()).unwrap().results().unwrap();
        let parts: Vec<_> = results.iter().flat_map(|it| it.unwrap().parts().to_vec()).collect();
        let rows = concat_batches(&parts[0].schema(), &parts).unwrap();
        let size = rows.num_rows() / cuts;
        let watermark = Some("WATERMARK dateTime DELAY OF INTERVAL 4 SECONDS".to_owned());
        Feed { name, watermark, cuts: (0..cuts).map(|cut| rows.slice(cut * size, size)).collect() }
    };
    ["person", "auction", "bid"].map(feed).into()
}

fn check(name: &str) {
    let path = format!("{}/../../queries/nexmark/{name}.sql", env!("CARGO_MANIFEST_DIR"));
    let file = fs::read_to_string(path).unwrap();
    let (_, answer) = ANSWERS.split_once(&format!("-- {name}\n")).unwrap();
    let (answer, _) = answer.split_once(';').unwrap();
    let mut options = RunOptions::default();
    options.threads = NonZeroUsize::new(2);

    // q10's rows are taken here, and not written to its sink.
    let (engine, folder) = (Engine::new(), tempfile::tempdir().unwrap());
    engine.set_base_directory(folder.path());
    let script = file.replace("INSERT INTO log", "");
    let whole = batch::answer(answer, &EVENTS, 1);
    assert!(!whole.is_empty());
    stream::check(&engine, &script, &options, &[whole]).unwrap();

    let (_, query) = script.rsplit_once("\n\n").unwrap();
    let cuts = (1..=CUTS).map(|cuts| match cuts == CUTS || query.contains("EMIT CHANGES") {
        true => batch::answer(answer, &SLOWED, cuts),
        false => Default::default(),
    });
    stream::check(&stream::engine_with(&SLOWED), query, &options, &cuts.collect::<Vec<_>>())
        .unwrap();
}

macro_rules! queries {
    ($($name:ident)*) => {$(
        #[test]
        fn $name() {
            check(stringify!($name));
        }
    )*};
}

queries!(q0 q1 q2 q3 q4 q5 q6 q7 q8 q9 q10 q11 q13 q14 q15 q16 q17 q18 q19 q20 q21 q22);

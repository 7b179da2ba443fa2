use std::fs;
use std::path::Path;
use std::sync::Mutex;

use tempfile::tempdir;

use super::*;

fn kept_in(folder: &Path, max_batches: u64) -> RunOptions {
    RunOptions { checkpoint: Some(folder.into()), max_batches: Some(max_batches), ..threads(2) }
}

/// Each output's batches, as text.
type Outputs = Arc<Mutex<BTreeMap<usize, Vec<String>>>>;

/// Windows of every kind over queued batches, with their outputs kept as text.
fn program(batches: &[Vec<u8>], shape: [usize; 4], outputs: &Outputs) -> StreamingContext {
    let (context, numbers) = queued(batches.to_vec());
    let [length, slide, outer_length, outer_slide] = shape;
    let pairs = numbers.map(|n| (n % 5, format!("{n} "))).storable();
    let (long, step) = (seconds(length), seconds(slide));
    let window = pairs.window(long, step);
    let nested = window.window(seconds(slide * outer_length), seconds(slide * outer_slide));
    let texts = pairs.map(|pair| pair.1).storable().reduce_by_window(join, long, step);
    let streams = [
        window.map(|pair| pair.1),
        nested.map(|pair| pair.1),
        texts,
        pairs.count_by_window(long, step).map(|count| count.to_string()),
        pairs.reduce_by_key_and_window(join, long, step).map(|pair| format!("{pair:?}")),
    ];
    for (index, stream) in streams.iter().enumerate() {
        let outputs = outputs.clone();
        let keep = move |_, mut batch: Vec<String>| {
            if index == 4 {
                batch.sort();
            }
            outputs.lock().unwrap().entry(index).or_default().push(batch.concat());
            Ok(())
        };
        stream.for_each_batch(keep).unwrap();
    }
    context
}

#[test]
fn restarts_anywhere_give_the_batches_of_a_calm_run() {
    for seed in 0..12 {
        let mut random = StdRng::seed_from_u64(seed);
        let shape = [7, 5, 4, 3].map(|end| random.random_range(1..end));
        let mut batch =
            || (0..[0, 1, 9][random.random_range(0..3)]).map(|_| random.random()).collect();
        let mut batches: Vec<Vec<u8>> = (0..15).map(|_| batch()).collect();
        batches.push(vec![1]);
        let (calm, resumed, folder) = (Outputs::default(), Outputs::default(), tempdir().unwrap());
        run(program(&batches, shape, &calm)).unwrap();
        let mut done = 0;
        loop {
            let mut options = kept_in(folder.path(), random.random_range(1..5));
            // Odd seeds replace the commits with a snapshot whenever they can.
            let disk = Arc::new(weirql_checkpoint::Disk);
            options.simulated = Some((disk, if seed % 2 == 1 { 0 } else { u64::MAX }));
            let rest = batches.get(done..).unwrap_or_default();
            let query = start(program(rest, shape, &resumed), &options);
            query.wait().unwrap();
            match query.status().batches {
                0 => break,
                count => done += count as usize,
            }
        }
        assert_eq!(*resumed.lock().unwrap(), *calm.lock().unwrap(), "seed {seed}");
    }
}

#[test]
fn a_failed_batch_is_redone_with_its_lines_and_its_time() {
    let (input, folder) = (tempdir().unwrap(), tempdir().unwrap());
    let attempt = |started: u64, max_batches, fails: bool| {
        let context = StreamingContext::new(SECOND);
        let (sender, receiver) = channel();
        let lines = context.text_file_stream(input.path()).storable();
        let send = move |time: chrono::DateTime<chrono::Utc>, batch: Vec<String>| {
            sender.send(format!("{} {}", time.timestamp(), batch.concat()))?;
            if fails { Err("the database is down".into()) } else { Ok(()) }
        };
        lines.reduce_by_window(join, seconds(3), SECOND).for_each_batch(send).unwrap();
        let clock = SteppedClock(Arc::new(AtomicU64::new(started * 1_000_000)));
        let query = context.start_on(&kept_in(folder.path(), max_batches), clock).unwrap();
        assert_eq!(query.wait().is_err(), fails);
        all(receiver)
    };
    let add = |name: &str| fs::write(input.path().join(name), format!("{name}\n")).unwrap();
    add("a");
    assert_eq!(attempt(0, 1, false), ["101 a"]);
    add("b");
    assert_eq!(attempt(10, 1, true), ["111 ab"]);
    add("c");
    assert_eq!(attempt(20, 3, false), ["111 ab", "121 abc", "122 bc"]);
    // The clock has been set back.
    assert_eq!(attempt(0, 1, false), ["123 c"]);
}

#[test]
fn what_a_checkpoint_cannot_serve_is_refused() {
    let folder = tempdir().unwrap();
    let attempt = |build: &dyn Fn(DStream<i32>) -> DStream<u64>| {
        let (context, numbers) = queued([vec![1], vec![2]]);
        build(numbers).print_to(io::sink()).unwrap();
        let query = context.start_on(&kept_in(folder.path(), 1), SteppedClock::default());
        query.and_then(|query| query.wait()).map_err(|error| error.to_string())
    };
    let refusal = attempt(&|numbers| numbers.window(seconds(3), SECOND).count()).unwrap_err();
    assert!(refusal.contains("window of #0 keeps elements of type `i32`"), "{refusal}");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);

    attempt(&|numbers| numbers.storable().window(seconds(3), SECOND).count()).unwrap();
    let longer = attempt(&|numbers| numbers.storable().window(seconds(4), SECOND).count());
    let refusal = longer.unwrap_err();
    assert!(refusal.contains("length in batches changed from `3` to `4`"), "{refusal}");
    let texts = |numbers: DStream<i32>| numbers.map(|n| n.to_string()).storable();
    let refusal = attempt(&|it| texts(it).window(seconds(3), SECOND).count()).unwrap_err();
    assert!(refusal.contains("are not of type"), "{refusal}");
    // Steps that hold nothing across batches may come and go, and need no codec.
    let sums = |numbers: DStream<i32>| numbers.map(i64::from).reduce(|a, b| a + b).map(|_| 0);
    attempt(&|numbers| sums(numbers).storable().window(seconds(3), SECOND).count()).unwrap();
}

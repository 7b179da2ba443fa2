//! Queries that share a scan get what each would get alone.

use std::fmt::Write as _;

use rand::prelude::*;
use weirql_types::QueryContext;

use super::*;

const SCANS: [&[usize]; 5] = [&[0], &[2, 0], &[1], &[2, 0], &[]];

fn case(format: Format, columns: &[usize]) -> ReadCase {
    let all = [("a", DataType::Int64), ("b", DataType::Int64), ("c", DataType::Utf8)];
    ReadCase { scan: scan(columns), ..ReadCase::new(format, &all).in_splits_of(300) }
}

/// About one row in `odds` has a `b` that is no number.
fn text(format: Format, odds: u32, random: &mut StdRng) -> String {
    let mut text = String::from(if format == Format::Csv { "c,b,a\n" } else { "" });
    for a in 0..200 {
        let b = if random.random_ratio(1, odds) { "\"x\"" } else { "7" };
        match format {
            Format::Csv => writeln!(text, "\"row {a}\",{b},{a}").unwrap(),
            _ => writeln!(text, r#"{{"a":{a},"b":{b},"c":"row {a}"}}"#).unwrap(),
        }
    }
    text
}

struct Query {
    decoder: Arc<Decoder>,
    member: Arc<ScanMember>,
    reader: SharedFileReader,
    splits: Vec<SizedSplit>,
    is_done: bool,
}

impl Query {
    fn all(format: Format, file: &OpenFile, start: &Position) -> (Arc<SharedScan>, Vec<Self>) {
        let shared = Arc::<SharedScan>::default();
        let decoders = SCANS.map(|columns| case(format, columns).decoder(file).unwrap());
        let join = |decoder| Arc::new(shared.join(decoder, &QueryContext::default()));
        let members = decoders.clone().map(join);
        let open = |(decoder, member): (Arc<Decoder>, &Arc<ScanMember>)| {
            let (file, start, bounds) = (file.clone(), start.clone(), (Ending::Closed, u64::MAX));
            let reader = SharedFileReader::new(decoder.clone(), file, start, bounds, Some(member));
            Self { decoder, member: member.clone(), reader, splits: Vec::new(), is_done: false }
        };
        let queries = decoders.into_iter().zip(&members).map(open).collect();
        (shared, queries)
    }

    fn step(&mut self) {
        if !self.is_done {
            match self.reader.step().unwrap() {
                Step::Split(sized) => self.splits.push(sized),
                _ => self.is_done = true,
            }
        }
    }
}

#[test]
fn each_query_gets_its_own_rows_rejects_and_position_at_any_pace() {
    for seed in 0..24 {
        let mut random = StdRng::seed_from_u64(seed);
        let format = *[Format::Json, Format::Csv].choose(&mut random).unwrap();
        let text = text(format, if seed % 3 == 0 { u32::MAX } else { 40 }, &mut random);
        let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        packed.write_all(text.as_bytes()).unwrap();
        let bytes = if random.random() { packed.finish().unwrap() } else { text.clone().into() };
        let fingerprint = random.random::<bool>().then(Fingerprint::default);
        let start = Position::default().with_fingerprint(fingerprint);
        let (_, mut queries) = Query::all(format, &open(&bytes), &start);
        while queries.iter().any(|query| !query.is_done) {
            let query = queries.choose_mut(&mut random).unwrap();
            (0..random.random_range(1..20)).for_each(|_| query.step());
        }
        for (query, columns) in queries.into_iter().zip(SCANS) {
            let position = query.reader.position();
            assert_eq!(position.offset(), text.len() as u64, "seed {seed}");
            assert_eq!(position.fingerprint().is_some(), fingerprint.is_some());
            assert!(
                position.fingerprint().is_none_or(|it| it.is_prefix_of(text.as_bytes()).unwrap())
            );
            let shared = Outcome::of(&query.decoder, query.splits).unwrap();
            let alone = case(format, columns).file(&bytes);
            assert_eq!(shared.rows, alone.rows, "seed {seed}");
            assert_eq!(shared.rejects, alone.rejects, "seed {seed}");
            assert_eq!(shared.warnings, alone.warnings, "seed {seed}");
        }
    }
}

#[test]
fn queries_that_keep_pace_cut_and_decode_each_split_once() {
    let text = text(Format::Csv, u32::MAX, &mut StdRng::seed_from_u64(0));
    let (shared, mut queries) =
        Query::all(Format::Csv, &open(text.as_bytes()), &Position::default());
    while !queries[0].is_done {
        queries.iter_mut().for_each(Query::step);
    }
    assert_eq!(shared.entries_made(), queries[0].splits.len() as u64 + 1);
    assert!(queries.iter().all(|query| !query.member.is_ahead()));
    let [first, second] = [0, 1].map(|_| {
        let query = queries.remove(0);
        Outcome::of(&query.decoder, query.splits).unwrap().batches
    });
    for (first, second) in first.iter().zip(&second) {
        assert!(first.column(0).to_data().ptr_eq(&second.column(1).to_data()));
    }
}

#[test]
fn a_query_does_not_wait_for_those_that_never_read() {
    let text = text(Format::Json, u32::MAX, &mut StdRng::seed_from_u64(0)).repeat(5);
    let (_, mut queries) = Query::all(Format::Json, &open(text.as_bytes()), &Position::default());
    // The first reads more splits than the cache holds before the others begin.
    for query in &mut queries {
        while !query.is_done {
            query.member.wait_while_ahead();
            query.step();
        }
        let rows = Outcome::of(&query.decoder, std::mem::take(&mut query.splits)).unwrap().rows;
        assert_eq!(rows.len(), 1000);
    }
}

#[test]
fn each_query_gets_the_values_of_its_own_folders() {
    let ids: arrow::array::ArrayRef = Arc::new(arrow::array::Int64Array::from(vec![7]));
    let (rows, mut bytes) = (RecordBatch::try_from_iter([("id", ids)]).unwrap(), Vec::new());
    let mut writer =
        ::parquet::arrow::ArrowWriter::try_new(&mut bytes, rows.schema(), None).unwrap();
    writer.write(&rows).unwrap();
    writer.close().unwrap();
    let (file, shared) = (open(&bytes), Arc::<SharedScan>::default());
    let all = [("id", DataType::Int64), ("region", DataType::Utf8), ("tier", DataType::Utf8)];
    let queries = [(1, "a"), (1, "a"), (2, "x"), (2, "x")].map(|(column, value)| {
        let case = ReadCase { scan: scan(&[0, column]), ..ReadCase::new(Format::Parquet, &all) };
        let decoder = case.decoder(&file).unwrap();
        (Arc::new(shared.join(decoder.clone(), &QueryContext::default())), decoder, value)
    });
    let folders = Folder::on_path("region=a/tier=x/in".as_ref());
    for (member, decoder, value) in &queries {
        let (inner, bounds) = (decoder.within(&folders).unwrap(), (Ending::Closed, u64::MAX));
        let mut reader =
            SharedFileReader::new(inner, file.clone(), Position::default(), bounds, Some(member));
        let Step::Split(sized) = reader.step().unwrap() else { panic!("the file has a row") };
        let rows = Outcome::of(decoder, vec![sized]).unwrap().rows;
        assert!(rows[0].contains(&format!("\"{value}\"")), "{rows:?}");
    }
}

//! Each structure against a plain model of it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use arrow::array::*;
use arrow::compute::{SortOptions, cast, take_arrays};
use arrow::datatypes::{DataType, Field, Float64Type};
use arrow::row::{OwnedRow, RowConverter, SortField};
use rand::prelude::*;
use weirql_types::normalize_floats;

use super::*;
use crate::{Changes, Watermark};

fn types() -> Vec<DataType> {
    let list = DataType::List(Arc::new(Field::new_list_field(DataType::Float64, true)));
    let (decimal, text) = (DataType::Decimal128(38, 0), DataType::Utf8);
    use DataType::{Binary, Boolean, Date32, Float32, Float64, Int8, Int16, Int64, Null};
    vec![Boolean, Int8, Int16, Date32, Int64, Float32, Float64, decimal, text, Binary, list, Null]
}

/// A slice of a column with nulls, and about `distinct` other values.
fn column(random: &mut StdRng, data_type: &DataType, rows: usize, distinct: i32) -> ArrayRef {
    let number = |_| random.random_ratio(9, 10).then(|| random.random_range(-3..distinct));
    let numbers: Int32Array = (0..=rows).map(number).collect();
    let text = |n: i32| format!("{}{n}", "é\0".repeat(n.rem_euclid(9) as usize));
    let special = [0.0, -0.0, f64::NAN, -f64::NAN];
    let float = |n: i32| special.get(n as usize).copied().unwrap_or(n.into());
    let column: ArrayRef = match data_type {
        DataType::Null => Arc::new(NullArray::new(rows + 1)),
        DataType::Utf8 | DataType::Binary => {
            Arc::new(numbers.iter().map(|n| n.map(text)).collect::<StringArray>())
        }
        DataType::Float32 | DataType::Float64 => {
            Arc::new(numbers.iter().map(|n| n.map(float)).collect::<Float64Array>())
        }
        DataType::Decimal128(..) => {
            let wide = |n: i32| i128::from(n) << (20 * n.rem_euclid(5));
            let values: Decimal128Array = numbers.iter().map(|n| n.map(wide)).collect();
            Arc::new(values.with_data_type(data_type.clone()))
        }
        DataType::List(_) => {
            let list = |n: i32| vec![Some(float(n % 5)); n.rem_euclid(4) as usize];
            let lists = numbers.iter().map(|n| n.map(list));
            Arc::new(ListArray::from_iter_primitive::<Float64Type, _, _>(lists))
        }
        _ => Arc::new(numbers),
    };
    cast(&column, data_type).unwrap().slice(1, rows)
}

fn columns(random: &mut StdRng, types: &[DataType], rows: usize, distinct: i32) -> Vec<ArrayRef> {
    types.iter().map(|data_type| column(random, data_type, rows, distinct)).collect()
}

/// Rows that are equal only if every bit is.
fn exact(columns: &[ArrayRef]) -> Vec<OwnedRow> {
    let fields = columns.iter().map(|column| SortField::new(column.data_type().clone()));
    let rows = RowConverter::new(fields.collect()).unwrap().convert_columns(columns).unwrap();
    rows.iter().map(|row| row.owned()).collect()
}

/// Rows that compare as in SQL.
fn comparable(columns: &[ArrayRef]) -> Vec<OwnedRow> {
    exact(&columns.iter().map(normalize_floats).collect::<Vec<_>>())
}

#[test]
fn keys_of_any_types_get_ids_by_first_sight() {
    let mut random = StdRng::seed_from_u64(1);
    let single = types().into_iter().map(|only| vec![only]);
    let several: Vec<Vec<_>> = (0..20)
        .map(|n| types().choose_multiple(&mut random, 2 + n % 4).cloned().collect())
        .collect();
    for types in single.chain(several) {
        let (mut table, mut model) = (KeyTable::new(&KeyLayout::new(&types)), HashMap::new());
        for distinct in [2, 5, 100_000, 5] {
            let rows = if distinct > 5 { 6000 } else { 300 };
            let keys = columns(&mut random, &types, rows, distinct);
            let expected = comparable(&keys);
            let known = expected.iter().map(|key| model.get(key).copied().unwrap_or(ABSENT));
            assert!(known.eq(table.find(&keys, rows).unwrap()), "{types:?}");
            let ids = table.intern(&keys, rows).unwrap();
            for (key, id) in expected.iter().zip(&ids) {
                let next = model.len() as u32;
                assert_eq!(*id, *model.entry(key.clone()).or_insert(next), "{types:?}");
            }
            assert!(exact(&table.columns(&ids).unwrap()) == expected, "{types:?}");
        }
    }
}

#[test]
fn keys_keep_their_ids_while_a_table_grows_over_several_segments() {
    let mut table = KeyTable::new(&KeyLayout::new(&[DataType::Int64]));
    let keys = |end: i64| [Arc::new(Int64Array::from_iter_values(0..end)) as ArrayRef];
    for end in [40_000, 120_000, 250_000] {
        assert!(table.intern(&keys(end), end as usize).unwrap().into_iter().eq(0..end as u32));
    }
    assert_eq!(table.find(&keys(250_002), 250_002).unwrap()[249_999..], [249_999, ABSENT, ABSENT]);
}

#[test]
fn keys_of_several_words_come_back_from_every_segment() {
    let mut table = KeyTable::new(&KeyLayout::new(&[DataType::Int64, DataType::Int64]));
    let keys = [1, -7].map(|by| Int64Array::from_iter_values((0..30_000).map(|n| n * by)));
    let keys = keys.map(|column| Arc::new(column) as ArrayRef);
    let ids = table.intern(&keys, 30_000).unwrap();
    assert_eq!(table.find(&keys, 30_000).unwrap(), ids);
    assert_eq!(table.columns(&ids).unwrap(), keys);
}

#[test]
fn large_keys_are_read_in_chunks_of_bounded_bytes() {
    let texts = StringArray::from_iter_values((0..100).map(|n| format!("{n:03}").repeat(30_000)));
    let keys: [ArrayRef; 2] = [Arc::new(texts), Arc::new(Int64Array::from_value(1, 100))];
    for width in [1, 2] {
        let mut table = KeyTable::new(&KeyLayout::new(&[DataType::Utf8, DataType::Int64][..width]));
        let ids = table.intern(&keys[..width], 100).unwrap();
        assert_eq!(table.id_chunks().flatten().collect::<Vec<_>>(), ids);
        assert!(table.id_chunks().all(|ids| ids.len() * 90_000 <= weirql_types::MAX_CHUNK_BYTES));
    }
}

#[test]
fn a_dictionary_gives_the_ids_of_its_strings() {
    let mut random = StdRng::seed_from_u64(1);
    let dictionary = DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into());
    for types in [vec![DataType::Utf8], vec![DataType::Utf8, DataType::Int8, DataType::Utf8]] {
        let [mut plain, mut encoded] = [(); 2].map(|()| KeyTable::new(&KeyLayout::new(&types)));
        for _ in 0..5 {
            let keys = columns(&mut random, &types, 200, 30);
            let mut others = keys.clone();
            others[0] = cast(&keys[0], &dictionary).unwrap();
            assert_eq!(plain.intern(&keys, 200).unwrap(), encoded.intern(&others, 200).unwrap());
        }
    }
}

#[test]
fn purging_keeps_the_live_keys_and_bounds_the_rest() {
    let mut random = StdRng::seed_from_u64(1);
    let (text, number) = (DataType::Utf8, DataType::Int64);
    let shapes = [[&number], [&text]].map(Vec::from).into_iter();
    for types in shapes.chain([[&text, &number], [&text, &text]].map(Vec::from)) {
        let types: Vec<_> = types.into_iter().cloned().collect();
        let (mut map, mut model) = (KeyMap::<u32>::new(&types), HashMap::new());
        for round in 1..200 {
            let keys = columns(&mut random, &types, 50, 3000);
            for (key, id) in comparable(&keys).into_iter().zip(map.intern(&keys, 50).unwrap()) {
                let known = model.insert(key, (id, round));
                assert_eq!(known.unwrap_or((id, 0)), (id, std::mem::replace(&mut map[id], round)));
            }
            model.retain(|_, (id, _)| random.random_bool(0.5) || (map[*id] = 0, false).1);
            map.purge(model.len(), |value| *value > 0, []);
            let (keys, ids): (Vec<_>, Vec<_>) = model.iter().map(|(k, v)| (k.clone(), v.0)).unzip();
            assert!(exact(&map.columns(&ids).unwrap()) == keys);
            assert!(map.iter().count() < 500 && map.bytes() < 100_000);
        }
    }
}

#[test]
fn stored_rows_come_back_bit_for_bit_while_room_is_freed() {
    let (mut random, types, mut model) = (StdRng::seed_from_u64(1), types(), BTreeMap::new());
    let mut store = RowStore::new(&types);
    let null = exact(&types.iter().map(|it| new_null_array(it, 1)).collect::<Vec<_>>()).remove(0);
    for _ in 0..150 {
        let input = columns(&mut random, &types, 100, 1000);
        let rows: Vec<u32> = (0..100).filter(|_| random.random()).collect();
        let expected = exact(&take_arrays(&input, &UInt32Array::from(rows.clone()), None).unwrap());
        model.extend(store.insert(&input, &rows).unwrap().into_iter().zip(expected));
        let gone: Vec<_> = model.extract_if(.., |_, _| random.random_bool(0.2)).collect();
        store.remove(&gone.iter().map(|(id, _)| *id).collect::<Vec<_>>());
        store.compact();
        let ids: Vec<_> = model.keys().copied().chain([ABSENT]).collect();
        assert!(exact(&store.gather(&ids).unwrap()).iter().eq(model.values().chain([&null])));
        assert!(store.len() == model.len() && store.bytes() < 200_000);
    }
    store.remove(&model.into_keys().collect::<Vec<_>>());
    store.compact();
    assert_eq!(store.bytes(), 0);
}

#[test]
fn nulls_stay_null_once_their_column_gets_values() {
    let mut random = StdRng::seed_from_u64(1);
    for data_type in types() {
        let mut store = RowStore::new(std::slice::from_ref(&data_type));
        let (nulls, values) =
            (new_null_array(&data_type, 9), column(&mut random, &data_type, 9, 9));
        let (mut stored, rows) = (Vec::new(), Vec::from_iter(0..9));
        for column in [nulls.clone(), nulls.clone(), values, nulls] {
            let ids = store.insert(std::slice::from_ref(&column), &rows).unwrap();
            store.remove(&ids[5..]);
            stored.push((ids[..5].to_vec(), [column.slice(0, 5)]));
            assert!(stored.iter().all(|(ids, it)| exact(&store.gather(ids).unwrap()) == exact(it)));
        }
    }
}

#[test]
fn stored_rows_and_their_abbreviations_are_in_sql_order() {
    let mut random = StdRng::seed_from_u64(1);
    for data_type in types() {
        let values = column(&mut random, &data_type, 60, 40);
        let (one, mut store) = ([values.clone()], RowStore::new(std::slice::from_ref(&data_type)));
        let ids = store.insert(&one, &Vec::from_iter(0..60)).unwrap();
        let (rows, short) =
            (comparable(&one), Encoding::new(&data_type).abbreviate(&values).unwrap());
        for (a, b) in (0..60).flat_map(|a| (0..60).map(move |b| (a, b))) {
            let expected = rows[a].cmp(&rows[b]);
            assert_eq!(store.compare(0, SortOptions::default(), ids[a], ids[b]), expected);
            let is_decided = values.is_valid(a) && values.is_valid(b) && short[a] != short[b];
            assert!(!is_decided || short[a].cmp(&short[b]) == expected, "{data_type}");
        }
    }
}

#[test]
fn a_retraction_finds_a_copy_of_its_row() {
    let (mut random, types) = (StdRng::seed_from_u64(1), types());
    let layout = Layout { types: types.clone(), is_numbered: false, retracts: true };
    let all = Changes::from_columns(columns(&mut random, &types, 20, 5), 20).unwrap();
    let (contents, mut buffer) = (comparable(all.rows.columns()), InputBuffer::new(&layout, &[]));
    let mut model: BTreeMap<u32, u32> = BTreeMap::new();
    for _ in 0..200 {
        let mut counts = [0; 20];
        model.values().for_each(|row| counts[*row as usize] += 1);
        let change = |_| {
            let row = random.random_range(0..20_u32);
            let weight = if counts[row as usize] > 0 && random.random() { -1 } else { 1 };
            counts[row as usize] += weight;
            (row, weight)
        };
        let (rows, weights): (Vec<_>, Vec<i32>) = (0..30).map(change).unzip();
        let input = all.take(&rows.clone().into()).unwrap();
        let input = Changes { weights: Some(weights.clone().into()), ..input };
        let mut gone = Vec::new();
        for ((id, row), weight) in
            buffer.apply(&input, |_| true).unwrap().into_iter().zip(rows).zip(weights)
        {
            if weight > 0 {
                assert_eq!(model.insert(id, row), None);
            } else {
                assert!(contents[model.remove(&id).unwrap() as usize] == contents[row as usize]);
                gone.push(id);
            }
        }
        gone.extend(model.extract_if(.., |_, _| random.random_bool(0.05)).map(|(id, _)| id));
        buffer.remove(&gone);
    }
    buffer.remove(&model.into_keys().collect::<Vec<_>>());
    let retraction = Changes { weights: Some(vec![-1].into()), ..all.slice(0, 1) };
    assert!(buffer.apply(&retraction, |_| true).is_err());
}

#[test]
fn a_segmented_vector_agrees_with_a_plain_one() {
    let (mut random, mut items, mut model) =
        (StdRng::seed_from_u64(1), SegmentedVec::default(), Vec::new());
    for step in 0..60_000_u32 {
        let id = match random.random_range(0..10_000) {
            0 => model.len() + 20_000,
            1..5000 => model.len(),
            _ => random.random_range(0..=model.len()),
        };
        items.set(id as u32, step);
        set_slot(&mut model, id as u32, step);
        assert!(items.len() == model.len() && items.bytes() <= 8 * model.len());
    }
    assert!(items.iter().eq(&model) && (0..).map_while(|id| items.get(id)).eq(&model));
}

#[test]
fn sorted_rows_agree_with_a_tree_at_every_size() {
    let mut random = StdRng::seed_from_u64(1);
    for (values, in_order, steps) in [(3, 0, 200), (600, 300, 2000), (9000, 5000, 12_000)] {
        let (mut rows, mut model) = (SortedRows::default(), BTreeSet::new());
        for step in 0..steps {
            let value = if step < in_order { step } else { random.random_range(0..values) };
            let entry = Entry { value, id: 0 };
            if model.insert(entry) {
                rows.insert(entry, |other| other < entry);
            } else {
                model.remove(&entry);
                rows.remove(|other| other < entry);
            }
            let mut next = Vec::new();
            rows.visit(|other| other < entry, |other| (next.push(other), next.len() < 70).1);
            assert!(next.iter().eq(model.range(entry..).take(70)));
            assert_eq!(
                rows.last_before(|it| it < entry).as_ref(),
                model.range(..entry).next_back()
            );
            assert_eq!((rows.len(), rows.last().as_ref()), (model.len(), model.last()));
        }
        assert!(std::iter::from_fn(|| rows.pop_last()).eq(model.into_iter().rev()));
    }
}

#[test]
fn exactly_the_timers_that_are_due_fire() {
    let mut random = StdRng::seed_from_u64(1);
    for every in [10, 20_000] {
        let (mut timers, mut model) = (Timers::default(), BTreeSet::new());
        for id in 0..60_000 {
            let timer = Entry { value: i64::from(id) + random.random_range(0..3000), id };
            timers.set(timer.value, id);
            model.insert(timer);
            if random.random_ratio(1, every) {
                let now = Watermark::At(id.into());
                let chunks = std::iter::repeat_with(|| timers.take_due(now));
                let mut due: Vec<_> = chunks.take_while(|due| !due.is_empty()).flatten().collect();
                assert!(due.len() > 1000 || due.is_sorted_by_key(|timer| timer.value));
                due.sort();
                let waiting = model.split_off(&Entry { value: i64::from(id) + 1, id: 0 });
                assert!(due.into_iter().eq(std::mem::replace(&mut model, waiting)));
                assert_eq!(timers.next(), model.first().map(|timer| timer.value));
            }
        }
    }
}

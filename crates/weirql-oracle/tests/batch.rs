//! The batch answer.

use std::sync::Arc;

use datafusion::prelude::{SessionConfig, SessionContext};
use weirql::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use weirql::arrow::compute::{cast, concat_batches};
use weirql::arrow::datatypes::{DataType, TimeUnit};

use crate::bag::Bag;
use crate::stream::Feed;

/// DataFusion's answer on the first `cuts` micro-batches. Each table gains a column `arrival`.
pub(crate) fn answer(sql: &str, feeds: &[Feed], cuts: usize) -> Bag {
    let context = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1));
    for feed in feeds {
        let rows = concat_batches(&feed.cuts[0].schema(), feed.cuts.iter().take(cuts)).unwrap();
        context.register_batch(feed.name, table(&rows)).unwrap();
    }
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let parts = runtime.block_on(async { context.sql(sql).await?.collect().await });
    let mut bag = Bag::default();
    bag.add(&parts.unwrap_or_else(|error| panic!("DataFusion: {error}\n{sql}"))).unwrap();
    bag
}

/// DataFusion folds names to lower case, and its own times are nanoseconds without a zone.
fn table(rows: &RecordBatch) -> RecordBatch {
    let plain = |column: &ArrayRef| match column.data_type() {
        DataType::Timestamp(..) => {
            cast(column, &DataType::Timestamp(TimeUnit::Nanosecond, None)).unwrap()
        }
        _ => column.clone(),
    };
    let names = rows.schema_ref().fields().iter().map(|field| field.name().to_lowercase());
    let arrival: ArrayRef = Arc::new(Int64Array::from_iter_values(0..rows.num_rows() as i64));
    let columns = names.zip(rows.columns().iter().map(plain));
    let columns = columns.chain([("arrival".to_owned(), arrival)]);
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, it)| (name, it, true))).unwrap()
}

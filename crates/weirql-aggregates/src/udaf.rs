//! A user's DataFusion aggregate, with one of its accumulators for each group.

use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{Array, ArrayRef, AsArray, StructArray, UInt32Array, new_empty_array};
use arrow::compute::{concat, take_arrays};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema};
use datafusion_common::{DataFusionError, ScalarValue};
use datafusion_expr::AggregateUDF;
use datafusion_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion_expr::type_coercion::functions::fields_with_udf;
use datafusion_physical_expr::PhysicalExpr;
use datafusion_physical_expr::expressions::{Column, Literal};
use weirql_types::{
    Error, Result, catch_callback_panic, convert_strictly, ddl_type, lock, sql_type,
};

use crate::accumulator::{Accumulator, Rows};
use crate::call::Argument;
use crate::group_states::{grow, select};
use crate::kernel::Kernel;

type UdafAccumulator = Box<dyn datafusion_expr::Accumulator>;
type DataFusionResult<T> = Result<T, DataFusionError>;

pub(crate) fn kernel(udf: Arc<AggregateUDF>, arguments: &[Argument]) -> Result<Kernel> {
    let name = udf.name().to_owned();
    let config = Arc::new(Config::new(udf, arguments).map_err(|cause| {
        let types: Vec<_> = arguments.iter().map(|given| ddl_type(&given.data_type)).collect();
        Error::query(format!("`{name}` cannot take ({})", types.join(", ")))
            .with_help(cause.strip_backtrace())
    })?);
    let to_sql_type = |field: &FieldRef| {
        let t = field.data_type();
        sql_type(t).ok_or_else(|| {
            Error::query(format!("`{name}` uses the Arrow type {t}, which has no SQL type"))
        })
    };
    let data_type = to_sql_type(&config.result)?;
    Ok(Kernel {
        input_types: config.inputs.fields().iter().map(to_sql_type).collect::<Result<_>>()?,
        data_type: data_type.clone(),
        state: vec![("state", DataType::Struct(config.state.clone()))],
        accumulator: Box::new(move || {
            let (config, data_type) = (Arc::clone(&config), data_type.clone());
            Box::new(UdafAdapter { config, data_type, groups: Vec::new(), heap_bytes: 0 })
        }),
    })
}

struct Config {
    udf: Arc<AggregateUDF>,
    inputs: Schema,
    /// The arguments, from which a function reads its constants.
    exprs: Vec<Arc<dyn PhysicalExpr>>,
    result: FieldRef,
    state: Fields,
}

impl Config {
    fn new(udf: Arc<AggregateUDF>, arguments: &[Argument]) -> DataFusionResult<Self> {
        let field = |index: usize, t: &DataType| Field::new(index.to_string(), t.clone(), true);
        let given = arguments.iter().enumerate();
        let given: Vec<_> = given.map(|(index, a)| Arc::new(field(index, &a.data_type))).collect();
        let inputs = fields_with_udf(&given, udf.as_ref())?;
        let exprs = arguments.iter().zip(&inputs).enumerate().map(|(index, (argument, input))| {
            Ok(match &argument.constant {
                Some(value) => Arc::new(Literal::new(value.cast_to(input.data_type())?)) as _,
                None => Arc::new(Column::new(input.name(), index)) as _,
            })
        });
        let exprs = exprs.collect::<DataFusionResult<_>>()?;
        let result = udf.return_field(&inputs)?;
        let state = udf.state_fields(StateFieldsArgs {
            name: udf.name(),
            input_fields: &inputs,
            return_field: result.clone(),
            ordering_fields: &[],
            is_distinct: false,
        })?;
        let state = state.iter().enumerate().map(|(at, f)| field(at, f.data_type())).collect();
        let config = Self { udf, inputs: Schema::new(inputs), exprs, result, state };
        // A wrong constant shows only here.
        config.new_accumulator()?;
        Ok(config)
    }

    fn new_accumulator(&self) -> DataFusionResult<UdafAccumulator> {
        self.udf.accumulator(AccumulatorArgs {
            return_field: self.result.clone(),
            schema: &self.inputs,
            ignore_nulls: false,
            order_bys: &[],
            is_reversed: false,
            name: self.udf.name(),
            is_distinct: false,
            exprs: &self.exprs,
            expr_fields: self.inputs.fields(),
        })
    }

    fn restored(&self, state: &[ArrayRef]) -> DataFusionResult<UdafAccumulator> {
        let mut accumulator = self.new_accumulator()?;
        accumulator.merge_batch(state)?;
        Ok(accumulator)
    }

    /// A group's state as one row. DataFusion's accumulators may drain their state when they are
    /// read, so the group gets a new one that is made from that row.
    fn read(&self, group: &Group) -> DataFusionResult<Vec<ArrayRef>> {
        let mut group = lock(group);
        let values = match group.as_mut() {
            Some(accumulator) => accumulator.state()?,
            None => self.new_accumulator()?.state()?,
        };
        if values.len() != self.state.len() {
            return Err(DataFusionError::Execution("its state is not as it declares".into()));
        }
        let state = values.iter().zip(&self.state).map(|(value, f)| row(value, f.data_type()));
        let state = state.collect::<DataFusionResult<Vec<_>>>()?;
        if group.is_some() {
            *group = Some(self.restored(&state)?);
        }
        Ok(state)
    }

    fn catch_errors<T>(&self, work: impl FnOnce() -> DataFusionResult<T>) -> Result<T> {
        let name = self.udf.name();
        catch_callback_panic(name, work)?
            .map_err(|cause| Error::data(format!("in {name}: {}", cause.message())))
    }
}

/// None until the group has a row.
type Group = Mutex<Option<UdafAccumulator>>;

struct UdafAdapter {
    config: Arc<Config>,
    data_type: DataType,
    groups: Vec<Group>,
    heap_bytes: usize,
}

impl UdafAdapter {
    /// Adds each group's rows of `columns` to it in one call. `members` pairs groups with rows.
    fn add_by_group(
        &mut self,
        columns: &[ArrayRef],
        mut members: Vec<(usize, u32)>,
        add: fn(&mut UdafAccumulator, &[ArrayRef]) -> DataFusionResult<()>,
    ) -> DataFusionResult<()> {
        members.sort_unstable();
        let order = UInt32Array::from_iter_values(members.iter().map(|(_, row)| *row));
        let (columns, mut start) = (take_arrays(columns, &order, None)?, 0);
        for run in members.chunk_by(|a, b| a.0 == b.0) {
            let slot = self.groups[run[0].0].get_mut().unwrap_or_else(PoisonError::into_inner);
            let before = slot.as_ref().map_or(0, |accumulator| accumulator.size());
            let accumulator = match slot {
                Some(accumulator) => accumulator,
                None => slot.insert(self.config.new_accumulator()?),
            };
            let own: Vec<_> = columns.iter().map(|column| column.slice(start, run.len())).collect();
            add(accumulator, &own)?;
            self.heap_bytes = (self.heap_bytes + accumulator.size()).saturating_sub(before);
            start += run.len();
        }
        Ok(())
    }
}

impl Accumulator for UdafAdapter {
    fn grow(&mut self, groups: usize) {
        grow(&mut self.groups, groups, Group::default);
    }

    fn reset(&mut self, groups: &[u32]) {
        for group in groups {
            let held = lock(&self.groups[*group as usize]).take();
            // A user's `size` or `drop` that panics costs only the accuracy of the estimate.
            let freed = self.config.catch_errors(move || Ok(held.map_or(0, |it| it.size())));
            self.heap_bytes = self.heap_bytes.saturating_sub(freed.unwrap_or(0));
        }
    }

    fn update(&mut self, rows: Rows<'_>) -> Result<()> {
        let mut members = Vec::with_capacity(rows.groups.len());
        rows.visit(&[], |row, group| members.push((group, row as u32)));
        let config = Arc::clone(&self.config);
        config.catch_errors(|| {
            let columns = rows.arguments.iter().zip(config.inputs.fields());
            let columns =
                columns.map(|(column, input)| Ok(convert_strictly(column, input.data_type())?));
            let columns = columns.collect::<DataFusionResult<Vec<_>>>()?;
            self.add_by_group(&columns, members, |accumulator, own| accumulator.update_batch(own))
        })
    }

    fn merge(&mut self, state: &[ArrayRef], groups: &[u32]) -> Result<()> {
        let members = groups.iter().map(|group| *group as usize).zip(0..).collect();
        let columns = state[0].as_struct().columns();
        Arc::clone(&self.config).catch_errors(|| {
            self.add_by_group(columns, members, |accumulator, own| accumulator.merge_batch(own))
        })
    }

    fn state(&self, groups: &[u32]) -> Result<Vec<ArrayRef>> {
        let config = &self.config;
        config.catch_errors(|| {
            let rows = select(&self.groups, groups).map(|group| config.read(group));
            let rows = rows.collect::<DataFusionResult<Vec<_>>>()?;
            let columns = (config.state.iter().enumerate())
                .map(|(at, field)| column(rows.iter().map(|row| &row[at]), field.data_type()));
            let (fields, columns) =
                (config.state.clone(), columns.collect::<DataFusionResult<_>>()?);
            let state = StructArray::try_new_with_length(fields, columns, None, groups.len())?;
            Ok(vec![Arc::new(state) as ArrayRef])
        })
    }

    fn evaluate(&self, groups: &[u32]) -> Result<ArrayRef> {
        let config = &self.config;
        let result =
            |group| row(&config.restored(&config.read(group)?)?.evaluate()?, &self.data_type);
        config.catch_errors(|| {
            let rows =
                select(&self.groups, groups).map(result).collect::<DataFusionResult<Vec<_>>>()?;
            column(rows.iter(), &self.data_type)
        })
    }

    fn heap_bytes(&self, groups: &[u32]) -> usize {
        let size = |group: &Group| lock(group).as_ref().map_or(0, |accumulator| accumulator.size());
        self.config.catch_errors(|| Ok(select(&self.groups, groups).map(size).sum())).unwrap_or(0)
    }

    fn size(&self) -> usize {
        size_of_val(&self.groups[..]) + self.heap_bytes
    }

    fn first_row_bytes(&self) -> usize {
        self.config.catch_errors(|| Ok(self.config.new_accumulator()?.size())).unwrap_or(0)
    }
}

fn row(value: &ScalarValue, t: &DataType) -> DataFusionResult<ArrayRef> {
    Ok(convert_strictly(&value.to_array()?, t)?)
}

fn column<'a>(
    rows: impl Iterator<Item = &'a ArrayRef>,
    t: &DataType,
) -> DataFusionResult<ArrayRef> {
    let rows: Vec<&dyn Array> = rows.map(AsRef::as_ref).collect();
    Ok(if rows.is_empty() { new_empty_array(t) } else { concat(&rows)? })
}

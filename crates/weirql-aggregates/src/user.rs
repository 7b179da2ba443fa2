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
use weirql_types::{Error, Result, blame_panic, convert_strictly, ddl_type, lock, sql_type};

use crate::function::Kernel;
use crate::selection::{grow, select};
use crate::{Accumulator, Argument, Rows};

type Theirs = Box<dyn datafusion_expr::Accumulator>;
type Outcome<T> = Result<T, DataFusionError>;

pub(crate) fn kernel(udf: Arc<AggregateUDF>, arguments: &[Argument]) -> Result<Kernel> {
    let name = udf.name().to_owned();
    let rules = Arc::new(Rules::new(udf, arguments).map_err(|cause| {
        let types: Vec<_> = arguments.iter().map(|given| ddl_type(&given.data_type)).collect();
        Error::query(format!("`{name}` cannot take ({})", types.join(", ")))
            .with_help(cause.strip_backtrace())
    })?);
    let ours = |field: &FieldRef| {
        let t = field.data_type();
        sql_type(t).ok_or_else(|| {
            Error::query(format!("`{name}` uses the Arrow type {t}, which has no SQL type"))
        })
    };
    let data_type = ours(&rules.result)?;
    Ok(Kernel {
        input_types: rules.inputs.fields().iter().map(ours).collect::<Result<_>>()?,
        data_type: data_type.clone(),
        state: vec![("state", DataType::Struct(rules.state.clone()))],
        accumulator: Box::new(move || {
            let (rules, data_type) = (Arc::clone(&rules), data_type.clone());
            Box::new(Delegating { rules, data_type, groups: Vec::new(), held: 0 })
        }),
    })
}

struct Rules {
    udf: Arc<AggregateUDF>,
    inputs: Schema,
    /// The arguments, from which a function reads its constants.
    exprs: Vec<Arc<dyn PhysicalExpr>>,
    result: FieldRef,
    state: Fields,
}

impl Rules {
    fn new(udf: Arc<AggregateUDF>, arguments: &[Argument]) -> Outcome<Self> {
        let field = |place: usize, t: &DataType| Field::new(place.to_string(), t.clone(), true);
        let given = arguments.iter().enumerate();
        let given: Vec<_> = given.map(|(place, a)| Arc::new(field(place, &a.data_type))).collect();
        let inputs = fields_with_udf(&given, udf.as_ref())?;
        let exprs = arguments.iter().zip(&inputs).enumerate().map(|(place, (argument, input))| {
            Ok(match &argument.constant {
                Some(value) => Arc::new(Literal::new(value.cast_to(input.data_type())?)) as _,
                None => Arc::new(Column::new(input.name(), place)) as _,
            })
        });
        let exprs = exprs.collect::<Outcome<_>>()?;
        let result = udf.return_field(&inputs)?;
        let state = udf.state_fields(StateFieldsArgs {
            name: udf.name(),
            input_fields: &inputs,
            return_field: result.clone(),
            ordering_fields: &[],
            is_distinct: false,
        })?;
        let state = state.iter().enumerate().map(|(at, f)| field(at, f.data_type())).collect();
        let rules = Self { udf, inputs: Schema::new(inputs), exprs, result, state };
        // A wrong constant shows only here.
        rules.fresh()?;
        Ok(rules)
    }

    fn fresh(&self) -> Outcome<Theirs> {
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

    fn restored(&self, state: &[ArrayRef]) -> Outcome<Theirs> {
        let mut accumulator = self.fresh()?;
        accumulator.merge_batch(state)?;
        Ok(accumulator)
    }

    /// A group's state as one row. DataFusion's accumulators may give their contents away when
    /// they are read, so the group gets a new one that is made from that row.
    fn read(&self, group: &Group) -> Outcome<Vec<ArrayRef>> {
        let mut group = lock(group);
        let values = match group.as_mut() {
            Some(accumulator) => accumulator.state()?,
            None => self.fresh()?.state()?,
        };
        if values.len() != self.state.len() {
            return Err(DataFusionError::Execution("its state is not as it declares".into()));
        }
        let state = values.iter().zip(&self.state).map(|(value, f)| row(value, f.data_type()));
        let state = state.collect::<Outcome<Vec<_>>>()?;
        if group.is_some() {
            *group = Some(self.restored(&state)?);
        }
        Ok(state)
    }

    fn blame<T>(&self, work: impl FnOnce() -> Outcome<T>) -> Result<T> {
        let name = self.udf.name();
        blame_panic(name, work)?
            .map_err(|cause| Error::data(format!("in {name}: {}", cause.message())))
    }
}

/// None until the group has a row.
type Group = Mutex<Option<Theirs>>;

struct Delegating {
    rules: Arc<Rules>,
    data_type: DataType,
    groups: Vec<Group>,
    held: usize,
}

impl Delegating {
    /// Gives each group its rows of `columns` in one call. `members` pairs groups with rows.
    fn feed(
        &mut self,
        columns: &[ArrayRef],
        mut members: Vec<(usize, u32)>,
        add: fn(&mut Theirs, &[ArrayRef]) -> Outcome<()>,
    ) -> Outcome<()> {
        members.sort_unstable();
        let order = UInt32Array::from_iter_values(members.iter().map(|(_, row)| *row));
        let (columns, mut start) = (take_arrays(columns, &order, None)?, 0);
        for run in members.chunk_by(|a, b| a.0 == b.0) {
            let slot = self.groups[run[0].0].get_mut().unwrap_or_else(PoisonError::into_inner);
            let before = slot.as_ref().map_or(0, |accumulator| accumulator.size());
            let accumulator = match slot {
                Some(accumulator) => accumulator,
                None => slot.insert(self.rules.fresh()?),
            };
            let own: Vec<_> = columns.iter().map(|column| column.slice(start, run.len())).collect();
            add(accumulator, &own)?;
            self.held = (self.held + accumulator.size()).saturating_sub(before);
            start += run.len();
        }
        Ok(())
    }
}

impl Accumulator for Delegating {
    fn grow(&mut self, groups: usize) {
        grow(&mut self.groups, groups, Group::default);
    }

    fn update(&mut self, rows: Rows<'_>) -> Result<()> {
        let mut members = Vec::with_capacity(rows.groups.len());
        rows.visit(&[], |row, group| members.push((group, row as u32)));
        let rules = Arc::clone(&self.rules);
        rules.blame(|| {
            let columns = rows.arguments.iter().zip(rules.inputs.fields());
            let columns =
                columns.map(|(column, input)| Ok(convert_strictly(column, input.data_type())?));
            let columns = columns.collect::<Outcome<Vec<_>>>()?;
            self.feed(&columns, members, |accumulator, own| accumulator.update_batch(own))
        })
    }

    fn merge(&mut self, state: &[ArrayRef], groups: &[u32]) -> Result<()> {
        let members = groups.iter().map(|group| *group as usize).zip(0..).collect();
        let columns = state[0].as_struct().columns();
        Arc::clone(&self.rules)
            .blame(|| self.feed(columns, members, |accumulator, own| accumulator.merge_batch(own)))
    }

    fn state(&self, groups: &[u32]) -> Result<Vec<ArrayRef>> {
        let rules = &self.rules;
        rules.blame(|| {
            let rows = select(&self.groups, groups).map(|group| rules.read(group));
            let rows = rows.collect::<Outcome<Vec<_>>>()?;
            let columns = (rules.state.iter().enumerate())
                .map(|(at, field)| column(rows.iter().map(|row| &row[at]), field.data_type()));
            let (fields, columns) = (rules.state.clone(), columns.collect::<Outcome<_>>()?);
            let state = StructArray::try_new_with_length(fields, columns, None, groups.len())?;
            Ok(vec![Arc::new(state) as ArrayRef])
        })
    }

    fn evaluate(&self, groups: &[u32]) -> Result<ArrayRef> {
        let rules = &self.rules;
        let result =
            |group| row(&rules.restored(&rules.read(group)?)?.evaluate()?, &self.data_type);
        rules.blame(|| {
            let rows = select(&self.groups, groups).map(result).collect::<Outcome<Vec<_>>>()?;
            column(rows.iter(), &self.data_type)
        })
    }

    fn size(&self) -> usize {
        size_of_val(&self.groups[..]) + self.held
    }
}

fn row(value: &ScalarValue, t: &DataType) -> Outcome<ArrayRef> {
    Ok(convert_strictly(&value.to_array()?, t)?)
}

fn column<'a>(rows: impl Iterator<Item = &'a ArrayRef>, t: &DataType) -> Outcome<ArrayRef> {
    let rows: Vec<&dyn Array> = rows.map(AsRef::as_ref).collect();
    Ok(if rows.is_empty() { new_empty_array(t) } else { concat(&rows)? })
}

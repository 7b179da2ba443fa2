//! Functions that take lambdas: the types of their parameters, and the elements they are given.

pub(super) mod each;
pub(super) mod order;

use std::ops::Range;

use arrow::array::{ArrayRef, ListArray, UInt32Array, new_null_array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::take;
use arrow::datatypes::DataType::{self, *};
use weirql_types::{Error, Result};

use super::Call;
use crate::analyze::Term;
use crate::coerce::{common_type, comparison_type, map_parts, mismatch, sql_name};
use crate::expr::{Expr, Kind};
use crate::kernel::{Args, list};

/// How any parameter of a lambda appears in a default column name.
pub(crate) const VARIABLE_NAME: &str = "namedlambdavariable()";

pub(crate) fn lambda_name(body: &str, parameters: usize) -> String {
    format!("lambdafunction({body}{})", format!(", {VARIABLE_NAME}").repeat(parameters))
}

pub(crate) fn misplaced_lambda() -> Error {
    Error::query("a lambda cannot stand here")
        .with_help("give it to a function that takes one, as in transform(xs, x -> x + 1)")
}

/// The types of the `count` parameters of a lambda that follows the `earlier` arguments.
pub(crate) fn lambda_parameters(
    name: &str,
    earlier: &[Term],
    count: usize,
) -> Result<Vec<DataType>> {
    let type_of = |place: usize| earlier[place].expr.data_type();
    let wrong = |place, wanted| {
        mismatch(&format!("argument {} of {name}", place + 1), wanted, type_of(place))
    };
    let item = |place| match type_of(place) {
        List(item) => Ok(item.data_type().clone()),
        _ => Err(wrong(place, "ARRAY")),
    };
    let entry = |place| map_parts(type_of(place)).ok_or_else(|| wrong(place, "MAP"));
    let types = match (name, earlier.len()) {
        ("transform" | "filter", 1) if count > 1 => vec![item(0)?, Int32],
        ("transform" | "filter" | "exists" | "forall", 1) => vec![item(0)?],
        ("array_sort", 1) => vec![item(0)?; 2],
        ("zip_with", 2) => vec![item(0)?, item(1)?],
        ("aggregate" | "reduce", 2) => vec![type_of(1).clone(), item(0)?],
        ("aggregate" | "reduce", 3) => vec![type_of(1).clone()],
        ("map_filter" | "transform_keys" | "transform_values", 1) => {
            vec![entry(0)?.0.clone(), entry(0)?.1.clone()]
        }
        ("map_zip_with", 2) => {
            let (a, b) = (entry(0)?, entry(1)?);
            vec![common_key(a.0, b.0)?, a.1.clone(), b.1.clone()]
        }
        _ => return Err(misplaced_lambda()),
    };
    if types.len() != count {
        let types: Vec<_> = types.iter().map(sql_name).collect();
        return Err(Error::query(format!(
            "this lambda of {name} has the wrong number of parameters"
        ))
        .with_help(format!("it is given ({})", types.join(", "))));
    }
    Ok(types)
}

fn common_key(a: &DataType, b: &DataType) -> Result<DataType> {
    common_type(a, b).ok_or_else(|| mismatch("the keys of the second map", &sql_name(a), b))
}

impl Call {
    /// Casts the result of the lambda at `index`, which may differ only in the names of fields.
    fn lambda_gives(&mut self, index: usize, to: &DataType) -> Result<&mut Self> {
        let lambda = self.arg(index);
        let (Kind::Lambda(own), [body]) = (lambda.kind(), lambda.args()) else {
            return Err(Error::internal("a signature lacks its lambda"));
        };
        let from = body.data_type();
        let holds = |a, b| comparison_type(a, b).as_ref() == Some(a);
        if !(holds(to, from) && (from.is_null() || holds(from, to))) {
            return Err(mismatch(&format!("the lambda of {}", self.name), &sql_name(to), from));
        }
        self.args[index] = Expr::lambda(own.clone(), body.clone().cast(to, self.zone)?);
        Ok(self)
    }
}

/// The places that a lambda is applied to, row after row. A null row has none.
struct Places {
    /// The row of each place.
    rows: Vec<u32>,
    offsets: OffsetBuffer<i32>,
    nulls: Option<NullBuffer>,
}

impl Places {
    fn new(a: &Args, length: impl Fn(usize) -> usize) -> Result<Self> {
        let mut end = 0;
        let (offsets, nulls) = a.list_bounds(|row| {
            end += length(row);
            Ok((true, end))
        })?;
        let rows = (0..).zip(offsets.lengths()).flat_map(|(row, n)| std::iter::repeat_n(row, n));
        Ok(Self { rows: rows.collect(), offsets, nulls })
    }

    /// One place for each element of the first argument, and those elements.
    fn of_first(a: &Args) -> Result<(Self, ArrayRef)> {
        let (_, range) = a.lists(0);
        let places = Self::new(a, |row| range(row).len())?;
        let elements = places.elements(a, 0)?;
        Ok((places, elements))
    }

    fn range(&self, row: usize) -> Range<usize> {
        self.offsets[row] as usize..self.offsets[row + 1] as usize
    }

    /// Each place's row, and its position in that row.
    fn positions(&self) -> impl Iterator<Item = (usize, usize)> {
        let rows = self.rows.iter().map(|row| *row as usize);
        rows.enumerate().map(|(place, row)| (row, place - self.offsets[row] as usize))
    }

    /// An argument's element for each place, or null past the end of its array.
    fn elements(&self, a: &Args, arg: usize) -> Result<ArrayRef> {
        let (elements, range) = a.lists(arg);
        let indices = self.positions().map(|(row, at)| range(row).nth(at).map(|at| at as u32));
        take_or_null(&elements, &indices.collect())
    }

    /// Arrays of one value for each place.
    fn lists(&self, values: ArrayRef) -> Result<ListArray> {
        list(self.offsets.clone(), values, self.nulls.clone())
    }
}

/// Arrow's `take`, which also gives the nulls that are asked of an empty array.
pub(super) fn take_or_null(values: &ArrayRef, indices: &UInt32Array) -> Result<ArrayRef> {
    if values.is_empty() {
        return Ok(new_null_array(values.data_type(), indices.len()));
    }
    Ok(take(values, indices, None)?)
}

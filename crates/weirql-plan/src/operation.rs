//! What the planner needs to know of a node that has state.

use std::any::Any;
use std::fmt::Debug;
use std::sync::Arc;

use weirql_expr::Expr;
use weirql_operators::{Lateness, OperatorSpec};
use weirql_types::{Result, Span};

use crate::{Plan, StreamingPlan};

/// Gives the text of an expression over one of a node's inputs. The text depends on no alias,
/// spelling or position, so it stays the same while the expression means the same.
pub(crate) type Describe<'a> = &'a dyn Fn(usize, &Expr) -> String;

/// A node with state. In each method, `plan` is the plan whose top it is.
pub trait Operation: Any + Debug + Send + Sync + BoxedClone {
    /// Its line in `EXPLAIN`.
    fn title(&self, plan: &Plan) -> String;

    /// What it keeps, and what frees that.
    fn state(&self, plan: &Plan, query: &StreamingPlan) -> State;

    /// What its state means, as pairs such as `("key", "ev.k")`. A checkpoint stores them, and
    /// refuses a query in which one differs, so their wording never changes.
    fn meaning(&self, plan: &Plan, describe: Describe<'_>) -> Vec<(&'static str, String)>;

    /// Refuses a mode that it cannot honour.
    fn check(&self, plan: &Plan, query: &StreamingPlan) -> Result<()>;

    /// Whether it may take back rows that it gave, in changes mode, even if its inputs never do.
    fn retracts(&self, plan: &Plan) -> bool;

    /// Whether a watermark that moves is worth a micro-batch, even without input.
    fn follows_watermark(&self, plan: &Plan, query: &StreamingPlan) -> bool;

    /// Whether the end of input releases rows.
    fn holds_rows(&self, plan: &Plan, query: &StreamingPlan) -> bool;

    /// By how many microseconds the watermark of its output trails that of its input.
    fn lag(&self) -> i64 {
        0
    }

    /// The same condition over one input, if testing it there gives the same result.
    fn over_input(&self, _plan: &Plan, _input: usize, _condition: &Expr) -> Option<Expr> {
        None
    }

    /// Drops what is not `wanted` of its columns, and prunes its inputs to exactly what it reads.
    /// Gives the old positions of the columns that it still has. Both lists ascend.
    fn prune(&mut self, inputs: &mut Vec<Plan>, wanted: &[usize]) -> Vec<usize>;

    /// Every expression that it evaluates.
    fn exprs(&self) -> Vec<Expr>;

    /// Replaces every place in the SQL that it remembers.
    fn relocate(&mut self, place: Option<Span>);

    /// How it runs.
    fn compile(&self, plan: &Plan, query: &StreamingPlan) -> Result<Compiled>;
}

/// Lets a plan be cloned. Every [`Operation`] that is `Clone` has it.
pub trait BoxedClone {
    /// A copy.
    fn boxed_clone(&self) -> Box<dyn Operation>;
}

impl<T: Operation + Clone> BoxedClone for T {
    fn boxed_clone(&self) -> Box<dyn Operation> {
        Box::new(self.clone())
    }
}

impl Clone for Box<dyn Operation> {
    fn clone(&self) -> Self {
        (**self).boxed_clone()
    }
}

/// A node's state, in the words of `EXPLAIN`.
pub struct State {
    /// What is kept, such as "one row per distinct (k)".
    pub kept: String,
    /// When it is freed, such as "when the watermark reaches `ts`" or "never, since ...".
    pub freed: String,
    /// Whether something keeps it from growing for as long as the input goes on.
    pub is_bounded: bool,
}

/// An operator, and how each of the node's inputs reaches it.
pub struct Compiled {
    /// Its name in progress reports and errors: Spark's, if Spark has it.
    pub name: &'static str,
    /// The operator.
    pub spec: Arc<dyn OperatorSpec>,
    /// One per input.
    pub ports: Vec<Port>,
}

/// What is done to an input, on any thread, before the operator gets it.
#[derive(Default)]
pub struct Port {
    /// A time or window of the input, by which rows are first dropped and counted if they are late.
    pub gate: Option<(Expr, Lateness)>,
    /// The columns that the operator gets, with the key first.
    pub columns: Vec<Expr>,
    /// Whether it also gets a last `UInt64` column that grows with each row's place in the input.
    pub is_numbered: bool,
}

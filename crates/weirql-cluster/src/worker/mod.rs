//! A worker: it plans the queries that coordinators send, and runs its part of their jobs.

mod compute_lock;
mod key_group_writer;
mod planner;
mod query;
mod round;
mod task_output;

use std::sync::Arc;

use weirql_runtime::{RuntimeOptions, on_own_thread};
use weirql_types::Result;

pub use self::planner::QueryPlanner;
use self::query::WorkerQuery;
use crate::protocol::{self, Failure};
use crate::transport::{Host, NoticeSender, Security, Server, TaskRunner, WorkerSlot};

/// Starts a worker at `listen`, whose queries run on the threads and memory of `options`.
pub fn serve(
    listen: &str,
    security: &Security,
    options: RuntimeOptions,
    planner: impl QueryPlanner,
) -> Result<Server> {
    let (threads, buffer_bytes) = (options.thread_count(), options.buffer_bytes());
    Server::start(listen, security, threads, buffer_bytes, QueryHost { planner, options })
}

struct QueryHost<P> {
    planner: P,
    options: RuntimeOptions,
}

impl<P: QueryPlanner> Host for QueryHost<P> {
    fn open(
        &self,
        mut request: &[u8],
        slot: WorkerSlot,
        notices: NoticeSender,
    ) -> Result<Arc<dyn TaskRunner>, Vec<u8>> {
        let Self { planner, options } = self;
        let open =
            || WorkerQuery::open(planner, options, protocol::read(&mut request)?, slot, notices);
        match on_own_thread(open) {
            Ok(query) => Ok(Arc::new(query)),
            Err(error) => {
                Err(protocol::write(&Failure::from(error), Vec::new()).unwrap_or_default())
            }
        }
    }
}

//! A stream, and what can be made of it.

use std::fmt;
use std::hash::Hash;
use std::io::Write;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::Serialize;
use serde::de::DeserializeOwned;
use weirql_types::{Error, Result};

use super::fold::{Fold, Gather, KeepAll, Reduce, ReduceByKey};
use super::graph::Graph;
use super::history::Historian;
use super::output::{Deliver, Delivery, Output};
use super::print::{self, Printable};
use super::window::{Shape, Window, span};
use super::wiring::{Inlet, Tap, Wiring, guard};
use crate::run::call_user;
use crate::{BoxError, RunOptions};

/// A series of batches of `T`: one per batch interval or, after a window, one per slide.
///
/// It only describes work, which starts with its [context](super::StreamingContext). It may feed
/// any number of further streams and outputs. It is computed once, and they get clones.
///
/// Closures run on several threads at once, yet results are as if the elements were taken in their
/// order of arrival. So a function that reduces must be associative, but need not be commutative.
/// A panic in a closure fails the query.
#[derive(Clone)]
#[must_use = "a stream is computed only if it leads to an output"]
pub struct DStream<T> {
    graph: Arc<Graph>,
    step: usize,
    course: Course,
    element: PhantomData<fn() -> T>,
}

/// How a stream's elements come.
#[derive(Clone, Copy)]
struct Course {
    /// It has a batch every so many intervals.
    slide: u64,
    /// For how many intervals after its own an element of the input can bear on it.
    reach: u64,
    /// The streams that have been united in it since the last stage.
    lanes: usize,
}

impl<T: Clone + Send + 'static> DStream<T> {
    /// Each element as `function` gives it.
    pub fn map<U: Clone + Send + 'static>(
        &self,
        function: impl Fn(T) -> U + Send + Sync + 'static,
    ) -> DStream<U> {
        self.by_piece("map", move |piece| piece.into_iter().map(&function).collect())
    }

    /// All that `function` gives for each element.
    pub fn flat_map<U: Clone + Send + 'static, I: IntoIterator<Item = U>>(
        &self,
        function: impl Fn(T) -> I + Send + Sync + 'static,
    ) -> DStream<U> {
        self.by_piece("flat_map", move |piece| piece.into_iter().flat_map(&function).collect())
    }

    /// The elements that `keep` is true of.
    pub fn filter(&self, keep: impl Fn(&T) -> bool + Send + Sync + 'static) -> Self {
        self.by_piece("filter", move |piece| piece.into_iter().filter(&keep).collect())
    }

    /// In each batch, the elements of this stream and then those of `other`.
    ///
    /// The two must have the same context and the same slide.
    pub fn union(&self, other: &Self) -> Self {
        if let Err(error) = self.check_union(other) {
            other.graph.refuse(error.clone());
            self.graph.refuse(error);
        }
        let (first, second, Course { slide, reach, lanes }) = (self.step, other.step, self.course);
        let course = Course {
            slide,
            reach: reach.max(other.course.reach),
            lanes: lanes.saturating_add(other.course.lanes),
        };
        let label = format!("union of #{first} and #{second}");
        Self::add(&self.graph, label, course, move |consumers, wiring| {
            wiring.attach(first, consumers.clone());
            let tap: Tap<T> =
                Arc::new(move |piece, lane, parts| consumers(piece, lanes + lane, parts));
            wiring.attach(second, tap);
            Ok(())
        })
    }

    /// This stream, with leave for a [checkpoint](RunOptions::checkpoint) to store elements of its
    /// type, in any stream of the context. A window that spans several batches needs that.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let (folder, interval) = (tempfile::tempdir()?, Duration::from_millis(10));
    /// let context = weirql::typed::StreamingContext::new(interval);
    /// let (readings, _) = context.queue_stream([vec![3.5, 9.0], vec![4.0]]);
    /// readings.storable().reduce_by_window(f64::max, 2 * interval, interval).print()?;
    /// let mut options = weirql::RunOptions::default();
    /// options.checkpoint = Some(folder.path().into());
    /// context.start_with_options(&options)?.wait()?;
    /// # Ok::<(), weirql::BoxError>(())
    /// ```
    pub fn storable(&self) -> Self
    where
        T: Serialize + DeserializeOwned,
    {
        self.graph.add_codec::<T>();
        self.clone()
    }

    /// The number of elements in each batch, which is 0 for an empty one.
    pub fn count(&self) -> DStream<u64> {
        self.counted("count", self.each_batch())
    }

    /// Each batch reduced to one element, or to none if it is empty.
    pub fn reduce(&self, function: impl Fn(T, T) -> T + Send + Sync + 'static) -> Self {
        self.folded("reduce", Reduce(function), self.each_batch(), None)
    }

    /// Every `slide`, the elements of the last `length`.
    ///
    /// Both must be positive multiples of this stream's own slide, which is the batch interval
    /// unless it comes from a window. Slides count from the start of the query.
    pub fn window(&self, length: Duration, slide: Duration) -> Self {
        self.folded("window", KeepAll, self.shape(length, slide), None)
    }

    /// As [`Self::window`] and then [`Self::reduce`], but it keeps only partial results.
    ///
    /// The work for a slide does not grow with `length`.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let interval = Duration::from_millis(10);
    /// let context = weirql::typed::StreamingContext::new(interval);
    /// let (readings, _) = context.queue_stream([vec![3, 9], vec![4], vec![1]]);
    /// let (sender, peaks) = std::sync::mpsc::channel();
    /// readings
    ///     .reduce_by_window(i32::max, 2 * interval, interval)
    ///     .for_each_batch(move |_time, peak| Ok(sender.send(peak)?))?;
    /// context.start()?.wait()?;
    /// assert_eq!(Vec::from_iter(peaks), [[9], [9], [4], [1]]);
    /// # Ok::<(), weirql::Error>(())
    /// ```
    pub fn reduce_by_window(
        &self,
        function: impl Fn(T, T) -> T + Send + Sync + 'static,
        length: Duration,
        slide: Duration,
    ) -> Self {
        self.folded("reduce_by_window", Reduce(function), self.shape(length, slide), None)
    }

    /// As [`Self::window`] and then [`Self::count`], but it keeps only counts.
    pub fn count_by_window(&self, length: Duration, slide: Duration) -> DStream<u64> {
        self.counted("count_by_window", self.shape(length, slide))
    }

    /// Calls `callback` with the time and the elements of each batch, empty ones too.
    ///
    /// Outputs run on the query's thread, in the order in which they were added. An error or a
    /// panic in one fails the query.
    ///
    /// Adding an output fails if a stream was built wrongly, or if the context has been started.
    pub fn for_each_batch(
        &self,
        mut callback: impl FnMut(DateTime<Utc>, Vec<T>) -> Result<(), BoxError> + Send + 'static,
    ) -> Result<(), crate::Error> {
        let method = "for_each_batch";
        let deliver = move |time, batch: Vec<T>| {
            let delivery = Delivery::Written(batch.len());
            call_user(method, || callback(time, batch)).map(|()| delivery)
        };
        self.output(method, Box::new(deliver))
    }

    /// An output that prints each batch's first ten elements, under the heading `Time: <ms> ms`.
    pub fn print(&self) -> Result<(), crate::Error>
    where
        T: Printable,
    {
        self.print_to(std::io::stdout())
    }

    /// As [`Self::print`], to `out`. The query stops if `out` is a closed pipe.
    pub fn print_to(&self, mut out: impl Write + Send + 'static) -> Result<(), crate::Error>
    where
        T: Printable,
    {
        // One more than is shown tells whether any are left out.
        let first = |piece: Vec<T>| piece.iter().take(print::SHOWN + 1).cloned().collect();
        let deliver = move |time, batch: Vec<T>| print::write(&mut out, time, &batch);
        self.by_piece("the first elements", first).output("print", Box::new(deliver))
    }
}

impl<K: Clone + Eq + Hash + Send + 'static, V: Clone + Send + 'static> DStream<(K, V)> {
    /// In each batch, one pair per key, with its values reduced. Keys keep their order of arrival.
    pub fn reduce_by_key(&self, function: impl Fn(V, V) -> V + Send + Sync + 'static) -> Self {
        self.folded("reduce_by_key", ReduceByKey(function), self.each_batch(), None)
    }

    /// As [`Self::window`] and then [`Self::reduce_by_key`], but it keeps only partial results.
    ///
    /// The work for a slide follows the number of keys in the window, and not `length`. The order
    /// of the keys is unspecified, but a run with the same batches of input gives the same order.
    pub fn reduce_by_key_and_window(
        &self,
        function: impl Fn(V, V) -> V + Send + Sync + 'static,
        length: Duration,
        slide: Duration,
    ) -> Self {
        let shape = self.shape(length, slide);
        self.folded("reduce_by_key_and_window", ReduceByKey(function), shape, None)
    }
}

impl<T: Clone + Send + 'static> DStream<T> {
    pub(super) fn input(
        graph: &Arc<Graph>,
        label: String,
        open: impl FnOnce(Tap<T>, &RunOptions) -> Result<Inlet> + Send + 'static,
    ) -> Self {
        Self::add(graph, label, Course { slide: 1, reach: 0, lanes: 1 }, |consumers, wiring| {
            open(consumers, &wiring.options).map(|inlet| wiring.circuit.inlets.push(inlet))
        })
    }

    /// A new stream. At the start, `connect` gets its consumers, if it has any.
    fn add(
        graph: &Arc<Graph>,
        label: String,
        course: Course,
        connect: impl FnOnce(Tap<T>, &mut Wiring) -> Result<()> + Send + 'static,
    ) -> Self {
        let step = graph.add(label, |step, wiring| {
            wiring.consumers(step).map_or(Ok(()), |consumers| connect(consumers, wiring))
        });
        Self { graph: graph.clone(), step, course, element: PhantomData }
    }

    fn by_piece<U: Clone + Send + 'static>(
        &self,
        method: &'static str,
        change: impl Fn(Vec<T>) -> Vec<U> + Send + Sync + 'static,
    ) -> DStream<U> {
        let parent = self.step;
        DStream::add(&self.graph, self.label(method), self.course, move |consumers, wiring| {
            let tap: Tap<T> = Arc::new(move |piece, lane, parts| {
                consumers(guard(method, || change(piece))?, lane, parts)
            });
            wiring.attach(parent, tap);
            Ok(())
        })
    }

    fn folded(
        &self,
        method: &'static str,
        fold: impl Fold<T>,
        shape: Shape,
        if_empty: Option<T>,
    ) -> Self {
        let parent = self.step;
        let reach = self.course.reach.saturating_add(shape.length - self.course.slide);
        let course = Course { slide: shape.slide, reach, lanes: 1 };
        let (label, spans_batches) = (self.label(method), shape.length > self.course.slide);
        Self::add(&self.graph, label.clone(), course, move |consumers, wiring| {
            let historian = (spans_batches && wiring.options.checkpoint.is_some())
                .then(|| Historian::new(label, wiring.codecs.get(), shape.meaning(method)));
            let (gather, tap) = Gather::new(method, fold, wiring.circuit.stages.len());
            let window = Window::new(gather, shape, if_empty, consumers, historian.transpose()?);
            wiring.circuit.stages.push(Box::new(window));
            wiring.attach(parent, tap);
            Ok(())
        })
    }

    fn counted(&self, method: &'static str, shape: Shape) -> DStream<u64> {
        let sizes = self.by_piece("the sizes", |piece| vec![piece.len() as u64]);
        sizes.folded(method, Reduce(|a, b| a + b), shape, Some(0))
    }

    fn output(&self, method: &'static str, deliver: Deliver<T>) -> Result<(), crate::Error> {
        self.graph.check().map_err(crate::Error::new)?;
        let (parent, Course { slide, reach, .. }) = (self.step, self.course);
        self.graph.add(self.label(method), move |_, wiring| {
            let (gather, tap) = Gather::new(method, KeepAll, wiring.circuit.stages.len());
            wiring.circuit.stages.push(Box::new(Output::new(gather, slide, deliver)));
            wiring.circuit.reach = wiring.circuit.reach.max(reach);
            wiring.attach(parent, tap);
            Ok(())
        });
        Ok(())
    }

    fn label(&self, method: &str) -> String {
        format!("{method} of #{}", self.step)
    }

    fn each_batch(&self) -> Shape {
        Shape::tumbling(self.course.slide)
    }

    /// A refused window gets a stand-in, so that the program can go on to where it is told.
    fn shape(&self, length: Duration, slide: Duration) -> Shape {
        Shape::new(length, slide, self.graph.interval, self.course.slide).unwrap_or_else(|error| {
            self.graph.refuse(error);
            self.each_batch()
        })
    }

    fn check_union(&self, other: &Self) -> Result<()> {
        if !Arc::ptr_eq(&self.graph, &other.graph) {
            return Err(Error::query("a union cannot take streams of two contexts")
                .with_help("make both streams from the same StreamingContext"));
        }
        if self.course.slide != other.course.slide {
            let (first, second) = (self.slide(), other.slide());
            let cause =
                format!("a union cannot take streams that slide by {first:?} and {second:?}");
            return Err(Error::query(cause).with_help("use window() to give them the same slide"));
        }
        Ok(())
    }
}

impl<T> DStream<T> {
    fn slide(&self) -> Duration {
        span(self.graph.interval, self.course.slide)
    }
}

impl<T> fmt::Debug for DStream<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DStream").field("slide", &self.slide()).finish_non_exhaustive()
    }
}

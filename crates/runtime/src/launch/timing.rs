//! Times contenders side by side, as CUDA graphs replayed in turn.

use std::sync::Arc;
use std::thread::{sleep, yield_now};
use std::time::{Duration, Instant};

use cudarc::driver::sys::{CUevent_flags, CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{CudaEvent, CudaGraph, CudaStream};

use super::Error;

/// How long and how often to measure.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Method {
    /// The GPU time of one graph.
    pub span: Duration,
    /// The calls in one graph, if not chosen to fill `span`.
    pub calls: Option<usize>,
    /// The pause before each replay, so that no contender inherits another's heat.
    pub rest: Duration,
    /// The replays of which the median counts.
    pub replays: usize,
}

impl Method {
    /// The profiler's: the median of 9 graphs of 5 ms, with 20 ms of rest before each.
    pub const STANDARD: Self = Self {
        span: Duration::from_millis(5),
        calls: None,
        rest: Duration::from_millis(20),
        replays: 9,
    };

    /// Rougher, and over ten times as fast.
    pub const QUICK: Self = Self {
        span: Duration::from_micros(1500),
        calls: None,
        rest: Duration::from_millis(4),
        replays: 3,
    };
}

impl std::fmt::Display for Method {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let length = self
            .calls
            .map_or(format!("{:?}", self.span), |calls| format!("{calls} calls"));
        write!(
            f,
            "median of {} replays of {length}, with {:?} of rest",
            self.replays, self.rest
        )
    }
}

/// A contender's graph, and what its replays took.
pub struct Lap {
    graph: CudaGraph,
    calls: usize,
    /// Microseconds a call, one for each replay.
    samples: Vec<f64>,
}

impl Lap {
    /// Microseconds a call: the median of its replays, or NaN before the first.
    pub fn median(&self) -> f64 {
        median(&self.samples)
    }
}

/// Times any work on a stream as `warpweave profile` does.
///
/// A call queues its work once, on the input set whose number it is given. Sets that total well over
/// the L2's size keep the cache out of the result.
///
/// ```no_run
/// use warpweave_kernels::launch::timing::{Method, Timer};
/// use warpweave_kernels::launch::{Args, Built, Error, Gpu};
///
/// fn best<'a>(kernels: &'a [Built], n: usize) -> Result<&'a Built, Error> {
///     let stream = Gpu::open(0)?.default_stream().context().new_stream()?;
///     // SAFETY: all the work is on one stream, which orders it.
///     unsafe { stream.context().disable_event_tracking() };
///     let loaded = kernels.iter().map(|kernel| kernel.load(stream.context()));
///     let loaded: Vec<_> = loaded.collect::<Result<_, _>>()?;
///     let (x, mut y) = (stream.clone_htod(&vec![1f32; n])?, stream.alloc_zeros::<f32>(n)?);
///     let ranking = Timer::new(&stream, Method::STANDARD)?.rank(&loaded, 1, |kernel, _| {
///         let args = Args::new().input("x", &x, [n]).output("y", &mut y, [n]);
///         // SAFETY: the kernels reach memory only through their tensors.
///         unsafe { kernel.launch(&stream, args) }
///     })?;
///     let (fastest, micros) = ranking[0];
///     println!("kernel {fastest} takes {micros:.1} us");
///     Ok(&kernels[fastest])
/// }
/// ```
pub struct Timer {
    stream: Arc<CudaStream>,
    start: CudaEvent,
    end: CudaEvent,
    /// How it measures.
    pub method: Method,
    /// How long a call or a replay may take before it counts as hung.
    pub patience: Duration,
}

impl Timer {
    /// A timer for work on `stream`.
    ///
    /// # Errors
    /// If CUDA could capture no graph there: on the legacy default stream, or while cudarc tracks
    /// the uses of buffers with events.
    pub fn new(stream: &Arc<CudaStream>, method: Method) -> Result<Self, Error> {
        if stream.cu_stream().is_null() {
            return Err(Error::argument(
                "stream",
                "is the legacy default stream, which cannot be timed; make one with `new_stream`",
            ));
        }
        if stream.context().is_managing_stream_synchronization() {
            return Err(Error::argument(
                "stream",
                "has cudarc's event tracking, which a CUDA graph cannot capture; call its context's \
                 `disable_event_tracking`",
            ));
        }
        let timed = Some(CUevent_flags::CU_EVENT_DEFAULT);
        Ok(Self {
            stream: stream.clone(),
            start: stream.context().new_event(timed)?,
            end: stream.context().new_event(timed)?,
            method,
            patience: Duration::MAX,
        })
    }

    /// Times `call` with each of `contenders`, in turn. Gives each one's index and its microseconds
    /// a call, fastest first.
    ///
    /// # Errors
    /// The first of `call`, or of the GPU.
    pub fn rank<K, E: From<Error>>(
        &self,
        contenders: &[K],
        sets: usize,
        mut call: impl FnMut(&K, usize) -> Result<(), E>,
    ) -> Result<Vec<(usize, f64)>, E> {
        let laps = contenders
            .iter()
            .map(|contender| self.prepare(sets, |set| call(contender, set)));
        let mut laps = laps.collect::<Result<Vec<Lap>, E>>()?;
        laps.iter().try_for_each(|lap| self.warm_up(lap))?;
        for _ in 0..self.method.replays {
            laps.iter_mut().try_for_each(|lap| self.replay(lap))?;
        }
        let mut ranking: Vec<_> = laps.iter().map(Lap::median).enumerate().collect();
        ranking.sort_by(|a, b| a.1.total_cmp(&b.1));
        Ok(ranking)
    }

    /// Captures calls that rotate through `sets` input sets and end on set 0.
    ///
    /// # Errors
    /// The first of `call`, or of the GPU.
    pub fn prepare<E: From<Error>>(
        &self,
        sets: usize,
        mut call: impl FnMut(usize) -> Result<(), E>,
    ) -> Result<Lap, E> {
        if sets == 0 || self.method.calls == Some(0) {
            return Err(
                Error::argument("sets", "and the calls of a graph must be at least 1").into(),
            );
        }
        let call = &mut call;
        // The first call may load code, which a capture does not allow.
        call(0)?;
        self.settle()?;
        let calls = match self.method.calls {
            Some(calls) => calls,
            None => calls_to_fill(self.method.span, self.estimate(sets, call)?, sets),
        };
        self.capture(calls, sets, call)
    }

    /// Replays `lap` once without timing it.
    ///
    /// # Errors
    /// As [`Timer::settle`].
    pub fn warm_up(&self, lap: &Lap) -> Result<(), Error> {
        lap.graph.launch()?;
        self.settle()
    }

    /// Waits for the stream.
    ///
    /// # Errors
    /// If its work crashed, or outlasts the timer's patience.
    pub fn settle(&self) -> Result<(), Error> {
        self.end.record(&self.stream)?;
        let since = Instant::now();
        while !self.end.try_is_complete()? {
            if since.elapsed() >= self.patience {
                return Err(Error::Kernel(format!(
                    "not finished after {:.0?}",
                    self.patience
                )));
            }
            yield_now();
        }
        Ok(())
    }

    /// Rests, then replays `lap` once and adds the time to its samples.
    ///
    /// # Errors
    /// As [`Timer::settle`].
    pub fn replay(&self, lap: &mut Lap) -> Result<(), Error> {
        sleep(self.method.rest);
        let micros = self.replayed(lap)?;
        lap.samples.push(micros / lap.calls as f64);
        Ok(())
    }

    /// Microseconds a call, roughly.
    fn estimate<E: From<Error>>(
        &self,
        sets: usize,
        call: &mut impl FnMut(usize) -> Result<(), E>,
    ) -> Result<f64, E> {
        const LAUNCH_MATTERS_BELOW: f64 = 60.0;
        const PILOT_CALLS: usize = 24;
        // One slow pilot would make the graph so short that its own launch counts in every replay.
        let mut single = || self.micros(|| call(1 % sets));
        let single = single()?.min(single()?);
        if single > LAUNCH_MATTERS_BELOW {
            return Ok(single);
        }
        let pilot = self.capture(PILOT_CALLS, sets, call)?;
        Ok(self.replayed(&pilot)?.min(self.replayed(&pilot)?) / PILOT_CALLS as f64)
    }

    fn capture<E: From<Error>>(
        &self,
        calls: usize,
        sets: usize,
        call: &mut impl FnMut(usize) -> Result<(), E>,
    ) -> Result<Lap, E> {
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        self.stream.begin_capture(mode).map_err(Error::from)?;
        let recorded = (0..calls).rev().try_for_each(|left| call(left % sets));
        // The capture must end even after a failed call, or the stream stays unusable.
        let graph = self.stream.end_capture(CUgraphInstantiate_flags(0));
        recorded?;
        let graph = graph.map_err(Error::from)?;
        let graph = graph.ok_or_else(|| Error::Kernel("the calls enqueued no work".into()))?;
        graph.upload().map_err(Error::from)?;
        Ok(Lap {
            graph,
            calls,
            samples: Vec::new(),
        })
    }

    fn replayed(&self, lap: &Lap) -> Result<f64, Error> {
        self.micros(|| Ok(lap.graph.launch()?))
    }

    fn micros<E: From<Error>>(&self, work: impl FnOnce() -> Result<(), E>) -> Result<f64, E> {
        self.start.record(&self.stream).map_err(Error::from)?;
        work()?;
        self.settle()?;
        Ok(f64::from(self.start.elapsed_ms(&self.end).map_err(Error::from)?) * 1e3)
    }
}

/// The calls that take about `span`, in whole rotations where that does not stretch it much.
fn calls_to_fill(span: Duration, micros_a_call: f64, sets: usize) -> usize {
    let calls = (span.as_secs_f64() * 1e6 / micros_a_call.max(1.0)).ceil() as usize;
    match calls.next_multiple_of(sets) {
        whole if whole <= 2 * calls => whole,
        _ => calls,
    }
}

fn median(samples: &[f64]) -> f64 {
    if samples.is_empty() {
        return f64::NAN;
    }
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_graph_fills_the_span_in_whole_rotations() {
        let span = Method::STANDARD.span;
        assert_eq!(calls_to_fill(span, 173.5, 3), 30);
        assert_eq!(calls_to_fill(span, 17_655.0, 1), 1);
        assert_eq!(calls_to_fill(span, 2.0, 12_500), 2500);
    }

    #[test]
    fn the_median_ignores_outliers() {
        assert_eq!(median(&[9.0, 1.0, 2.0]), 2.0);
        assert_eq!(median(&[9.0, 1.0, 2.0, 3.0]), 2.5);
    }
}

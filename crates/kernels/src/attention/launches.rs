//! Records the launches of each call.

use super::kernel::{Forward, Job, Side, Spec, dq_extents, statistics_tile};
use super::problem::{MOST_TOKENS, Operand, Problem};
use super::{Heads, Instructions, tiling};
use crate::Target;
use crate::element::Element;
use crate::launch::{Args, CachedKernel, Device, Error, Executor, Sequence, Slot, View};

/// The warps that an SM holds if each has all the registers that it can.
const WIDE_WARPS: usize = 8;

/// The most heads whose CTAs read the same tokens side by side.
const MOST_ABREAST: usize = 8;

/// A kernel's tensor.
type Binding = (&'static str, Slot, View);

/// The buffers of a call, by name.
#[derive(Default)]
pub(super) struct Slots(pub(super) Vec<(&'static str, Slot)>);

pub(super) struct Recorder<'a> {
    problem: &'a Problem,
    slots: &'a Slots,
    sequence: &'a mut Sequence,
    executor: &'a Executor,
    /// Each kernel takes those of these that it declares.
    dims: Vec<(&'static str, usize)>,
    scalars: Vec<(&'static str, f32)>,
}

impl<'a> Recorder<'a> {
    pub(super) fn new(
        problem: &'a Problem,
        slots: &'a Slots,
        sequence: &'a mut Sequence,
        executor: &'a Executor,
    ) -> Result<Recorder<'a>, Error> {
        problem.check(executor.device().target())?;
        let (q, k) = (problem.q.heads, problem.k.heads);
        let [left, right] = problem
            .window
            .map(|reach| reach.unwrap_or(0).min(MOST_TOKENS));
        let [k_scale, v_scale] = problem.cache_scales.map(|scale| scale.get());
        let cap = problem.soft_cap.map_or(1.0, |cap| cap.get());
        let dims = vec![
            ("sequences", problem.sequences()),
            ("heads", q.heads),
            ("kv_heads", k.heads),
            ("group", problem.group()),
            ("queries", q.tokens),
            ("keys", k.tokens),
            ("query_batches", q.batches),
            ("key_batches", k.batches),
            ("longest_queries", problem.longest(Side::Queries)),
            ("longest_keys", problem.longest(Side::Keys)),
            ("appended", problem.appended.min(MOST_TOKENS)),
            ("window_left", left),
            ("window_right", right),
        ];
        let scalars = vec![
            ("scale", problem.scale() * k_scale),
            ("k_scale", k_scale),
            ("v_scale", v_scale),
            ("soft_cap", cap),
            ("inverse_cap", cap.recip()),
        ];
        Ok(Recorder {
            problem,
            slots,
            sequence,
            executor,
            dims,
            scalars,
        })
    }

    /// The target, and the SMs. Those of the simulator are few, so that small problems take every path.
    fn device(&self) -> (Target, usize) {
        match self.executor.device() {
            Device::Gpu { gpu, .. } => (gpu.target, gpu.sm_count),
            Device::Simulator(simulator) => {
                (simulator.target, simulator.resident_clusters as usize)
            }
        }
    }

    fn slot(&self, name: &str) -> Slot {
        let found = self.slots.0.iter().find(|(known, _)| *known == name);
        found.expect("the call added each buffer of its problem").1
    }

    fn bind(&self, name: &'static str, operand: &Operand) -> Binding {
        (name, self.slot(operand.name), operand.heads.view())
    }

    fn scratch(&mut self, element: Element, extents: &[usize]) -> Slot {
        let bytes = extents
            .iter()
            .fold(4, |bytes: usize, &extent| bytes.saturating_mul(extent));
        self.sequence.scratch(element, bytes)
    }

    #[allow(unsafe_code)]
    fn kernel(&self, spec: &Spec, job: Job) -> Result<CachedKernel, Error> {
        let (target, _) = self.device();
        // SAFETY: the kernels clip every access at their tensors' edges, whatever the offsets, lengths
        // and pages hold, and write only their outputs. A variant's author has vouched for its rules.
        unsafe {
            self.executor
                .kernel((spec.clone(), job), || spec.build(job, target))
        }
    }

    /// Launches a kernel with those of `tensors` that it declares.
    fn launch(&mut self, spec: &Spec, job: Job, tensors: &[Binding]) -> Result<(), Error> {
        let (kernel, problem) = (self.kernel(spec, job)?, self.problem);
        let recipe = kernel.built().recipe();
        let [query_offsets, key_offsets] = problem.offsets.map(|offsets| Some(offsets?.0));
        let vectors = [query_offsets, key_offsets, problem.lengths, problem.sinks];
        let vectors = vectors
            .into_iter()
            .flatten()
            .map(|vector| (vector, [vector.len].into()));
        let shared = vectors.chain(problem.pages);
        let shared = shared.map(|(vector, view)| (vector.name, self.slot(vector.name), view));
        let mut args = Args::new();
        for (name, slot, view) in shared.chain(tensors.iter().copied()) {
            args = match recipe.tensors.iter().find(|declared| declared.name == name) {
                Some(declared) if declared.output => args.output(name, slot, view),
                Some(_) => args.input(name, slot, view),
                None => args,
            };
        }
        for &(name, view) in problem.tensors.iter().filter(|_| spec.variant.is_some()) {
            args = args.input(name, self.slot(name), view);
        }
        for &(name, value) in &self.dims {
            if recipe.dims.iter().any(|declared| declared == name) {
                args = args.dim(name, value);
            }
        }
        for &(name, value) in &self.scalars {
            if recipe.scalars.iter().any(|declared| declared.name == name) {
                args = args.scalar(name, value);
            }
        }
        self.sequence.launch(&kernel, args)
    }

    pub(super) fn forward(mut self, o: &Operand, has_lse: bool) -> Result<(), Error> {
        let (problem, group) = (self.problem, self.problem.group());
        o.check_like(&problem.q, &problem.v)?;
        let bandwidth = match self.executor.device() {
            Device::Gpu { gpu, .. } => gpu.memory_bandwidth,
            Device::Simulator(_) => 0,
        };
        let (forward, paired) = tiling::forward(problem, self.device(), bandwidth, has_lse)?;
        if problem.q.heads.is_empty() || problem.sequences() == 0 {
            return Ok(());
        }
        let mut tensors = vec![
            ("q", self.slot("q"), problem.q.heads.grouped(group)),
            self.bind("k", &problem.k),
            self.bind("v", &problem.v),
        ];
        let spec = Spec {
            paired,
            ..problem.spec()
        };
        let lse = has_lse.then(|| (self.slot("lse"), o.heads.log_sum_exp()));
        tensors.push(("o", self.slot("o"), o.heads.grouped(group)));
        tensors.extend(lse.map(|(slot, heads)| ("lse", slot, heads.grouped(group))));
        match forward.tiling.split {
            true => self.split(spec, forward, tensors),
            false => self.launch(&spec, Job::Forward(forward), &tensors),
        }
    }

    /// The CTAs of a split kernel that run at once.
    fn resident(&self, spec: &Spec, forward: Forward) -> Result<usize, Error> {
        let (target, sms) = self.device();
        if forward.tiling.instructions == Instructions::Wgmma {
            return Ok(sms);
        }
        let kernel = self.kernel(spec, Job::Forward(forward))?;
        let recipe = kernel.built().recipe();
        let fit = target.blocks_per_sm(recipe.threads, recipe.shared_bytes) as usize;
        Ok(sms * fit.min(WIDE_WARPS / forward.tiling.warps))
    }

    fn split(
        mut self,
        spec: Spec,
        forward: Forward,
        mut tensors: Vec<Binding>,
    ) -> Result<(), Error> {
        let (problem, joins) = (self.problem, forward.joins);
        let join_spec = Spec {
            sinks: spec.sinks,
            ..problem.plain_spec()
        };
        let spec = Spec {
            sinks: spec.sinks && joins,
            ..spec
        };
        let mainloop = Forward {
            lse: forward.lse && joins,
            ..forward
        };
        let resident = self.resident(&spec, mainloop)?;
        let packs = problem.group().div_ceil(forward.pack) * problem.k.heads.heads;
        let tiles = problem.query_tiles(forward.tokens()) * packs;
        let abreast = (2..=MOST_ABREAST.min(resident))
            .rfind(|&count| packs.is_multiple_of(count))
            .unwrap_or(1);
        let workers = resident / abreast * abreast;
        self.dims
            .extend([("workers", workers), ("abreast", abreast)]);

        // Each CTA after the first, and each tile, starts one part.
        let tokens = forward.tokens().min(problem.q.heads.tokens);
        let (slots, heads) = (workers + tiles, forward.pack.min(problem.group()));
        for (name, size) in [("part_o", problem.v.heads.size), ("part_lse", 1)] {
            let [slot, token, head] = Heads::new(slots, tokens, heads, size).strides;
            let extents = [slots, size, tokens, heads];
            let view = View::strided(extents, [slot, 1, token, head]);
            tensors.push((name, self.scratch(Element::F32, &extents), view));
        }
        if joins {
            return self.launch(&spec, Job::Forward(mainloop), &tensors);
        }
        let table = self.scratch(Element::S32, &[tiles, 2]);
        tensors.push(("parts", table, [tiles, 2].into()));
        self.launch(&spec, Job::Forward(mainloop), &tensors)?;
        let many = workers > 8 * tiles;
        self.launch(&join_spec, Job::Join { forward, many }, &tensors)
    }

    pub(super) fn backward(mut self, [o, d_o, dq, dk, dv]: &[Operand; 5]) -> Result<(), Error> {
        let (problem, (target, sms)) = (self.problem, self.device());
        let Problem { q, k, v, .. } = problem;
        let cache = problem.lengths.or(problem.pages.map(|(pages, _)| pages));
        if let Some(name) = cache
            .map(|vector| vector.name)
            .or((k.element != q.element).then_some("k"))
        {
            return Err(Error::argument(
                name,
                "belongs to a KV cache, which has no backward pass",
            ));
        }
        for (operand, rows, columns) in [(o, q, v), (d_o, q, v), (dq, q, q), (dk, k, k), (dv, v, v)]
        {
            operand.check_like(rows, columns)?;
        }
        if problem.sequences() == 0 || q.heads.heads == 0 {
            return Ok(());
        }
        let passes = tiling::backward(problem, target);
        let adds_dq = passes.iter().any(|pass| pass.adds_dq);
        let tile = statistics_tile(&problem.plain_spec());
        let padded = problem.query_tiles(tile) * tile;
        let mut tensors = [q, k, v, o, d_o, dq, dk, dv]
            .map(|operand| self.bind(operand.name, operand))
            .to_vec();
        tensors.push(("lse", self.slot("lse"), q.heads.log_sum_exp().view()));
        let extents = [padded, 2, q.heads.heads];
        let statistics = self.scratch(Element::F32, &extents);
        tensors.push(("statistics", statistics, extents.into()));
        if adds_dq {
            let extents = dq_extents(padded, q.heads.size, q.heads.heads);
            let sum = self.scratch(Element::F32, &extents);
            tensors.push(("dq_sum", sum, extents.into()));
        }

        self.launch(
            &problem.plain_spec(),
            Job::Prepare { zeroes: adds_dq },
            &tensors,
        )?;
        for pass in passes {
            let heads = [q, k][pass.side as usize].heads.heads * problem.sequences();
            let tiles = problem
                .longest(pass.side)
                .div_ceil(128)
                .saturating_mul(heads);
            let spec = Spec {
                paired: tiling::pairs(problem, tiles, sms),
                sinks: problem.sinks.is_some() && pass.makes == [false; 2],
                ..problem.spec()
            };
            self.launch(&spec, Job::Backward(pass), &tensors)?;
        }
        match adds_dq {
            true => self.launch(&problem.plain_spec(), Job::RoundDq, &tensors),
            false => Ok(()),
        }
    }

    pub(super) fn append(mut self) -> Result<(), Error> {
        let tensors =
            [&self.problem.q, &self.problem.k].map(|operand| self.bind(operand.name, operand));
        self.launch(&self.problem.plain_spec(), Job::Append, &tensors)
    }
}

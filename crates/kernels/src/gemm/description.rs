//! The one value from which a GEMM kernel, its name and its catalogue entry all follow.

use warpweave_layout::Element;
use warpweave_ptx::Target;

use super::resources::BOX_ACROSS_K;
use super::{Microscaling, Quantization, kernel};
use crate::element::is_scalar;
use crate::launch::{Built, Error};

/// The most stages that "as many as fit" gives. More hide no more latency.
pub(super) const MAX_STAGES: usize = 16;

/// A kernel for D = activation(alpha · scale_a · scale_b · A B + beta · C + bias), for any sizes.
///
/// Start from [`Description::new`] and set fields, or parse a name. `Display` gives the name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Description {
    /// The GPUs that it is for.
    pub target: Target,
    /// The M×K operand.
    pub a: Operand,
    /// The K×N operand.
    pub b: Operand,
    /// If B is [`Packed`](super::Packed), what its values mean.
    pub quantization: Option<Quantization>,
    /// Whether A and B have [block scales](super::Operands::block_scales).
    pub block_scales: bool,
    /// If A and B are [microscaled](super::Operands::microscaled), their format.
    pub microscaling: Option<Microscaling>,
    /// The type in which products are summed.
    pub accumulator: Element,
    /// The type of C, if the kernel has one. C has D's order.
    pub c: Option<Element>,
    /// The type of D.
    pub d: Element,
    /// The order of C and D.
    pub d_order: Order,
    /// The M, N and K of a CTA's tile.
    pub tile: [usize; 3],
    /// The CTAs of a cluster along M and N; under [`Split::Cluster`], along K and 1.
    pub cluster: [usize; 2],
    /// How many tiles of A and B shared memory holds.
    pub stages: usize,
    /// How a CTA's warps share the work.
    pub schedule: Schedule,
    /// Whether the kernel computes Dᵀ = Bᵀ Aᵀ, so that wgmma's N runs along M. `tile` and `cluster`
    /// stay in terms of the problem's M and N.
    pub swapped: bool,
    /// How CTAs share the work.
    pub split: Split,
    /// How D reaches global memory.
    pub store: Store,
    /// Whether 8-bit floats are summed by the tensor cores alone, which keep about 14 bits. tcgen05
    /// always sums them so, in tensor memory.
    pub fast_accumulation: bool,
    /// Whether the kernel may start while the previous one on its stream is finishing.
    pub dependent_launch: bool,
    /// Whether B is loaded evict-first, which suits weights that are read once.
    pub evict_b: bool,
    /// Whether TMA skips the rows of a tile that lie past M or N, rather than fill them with zeros,
    /// which is slow. It is for wgmma kernels that neither gather nor have groups along K.
    pub clipped: bool,
    /// Whether the stages of an MN-major operand along wgmma's N are rounded up to a multiple of 64
    /// rows. TMA then loads rows that are not multiplied, but in boxes of full width.
    pub padded: bool,
    /// Whether [`Store::Tma`] makes do with the shared memory that the stages leave, and sends
    /// smaller pieces. It is for a dense B on sm_90a.
    pub lean: bool,
    /// What the epilogue does beside alpha and beta.
    pub fusion: Fusion,
    /// The mode that groups divide, if they do. Their ends are in device memory.
    pub grouping: Option<Grouping>,
    /// Whether A's rows are [gathered](super::Operands::gather_a) by a list.
    pub gathered: bool,
}

/// The mode that the groups of a [grouped GEMM](super::Operands::grouped) divide.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Grouping {
    /// Each group of A's rows has a B of its own, as the tokens of an expert do.
    M,
    /// Each group along K has a D of its own, as the weight gradient of an expert does.
    K,
}

/// The type of A or B, and the mode along which it is contiguous.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Operand {
    /// The type of its elements.
    pub element: Element,
    /// Its unit-stride mode.
    pub major: Major,
}

/// The unit-stride mode of A or B.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Major {
    /// K: a row-major A, or a column-major B.
    K,
    /// M or N: a column-major A, or a row-major B.
    MN,
}

/// The order of a matrix in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Order {
    /// Each row is contiguous.
    RowMajor,
    /// Each column is contiguous.
    ColumnMajor,
}

/// How a CTA's warps share the work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Schedule {
    /// Every warp loads with cp.async and multiplies with mma.sync.
    Multistage {
        /// The warps along M and N.
        warps: [usize; 2],
    },
    /// A producer loads with TMA; consumer warpgroups each take a part of the same tile. On sm_100f
    /// tcgen05 multiplies for them, and a cluster of 2x1 is a CTA pair; on sm_120f, and for f64, they use mma.sync.
    Cooperative,
    /// A producer loads with TMA; two consumer warpgroups take alternate tiles, so that one's
    /// epilogue runs during the other's mainloop.
    Pingpong,
}

/// How CTAs share the work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Split {
    /// Each tile belongs to one CTA.
    Tiles,
    /// Tiles may be split along K, as [`Choice::splits`](super::Choice::splits) says at launch.
    StreamK,
    /// The CTAs of a cluster, 2x1 to 8x1, share one tile along K, and add their parts through
    /// distributed shared memory. It is for sm_90a's cooperative kernels.
    #[doc(alias = "split_k")]
    Cluster,
}

/// How D reaches global memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Store {
    /// Through shared memory and TMA. D's address, pitches and contiguous extent must be multiples of 16 bytes.
    Tma,
    /// By the threads' own stores, at any alignment.
    Direct,
}

/// What an epilogue does beside alpha and beta. Its scales are `f32`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Fusion {
    /// Whether each row of the product has a scale.
    pub scale_a: bool,
    /// Whether each column of the product has a scale.
    pub scale_b: bool,
    /// Whether each column has a bias.
    pub bias: bool,
    /// The function that is applied last.
    pub activation: Activation,
    /// The type of the bias, unless it is `f32`: `bf16`, `f16` or `f64`.
    pub bias_element: Option<Element>,
    /// Whether all of A has one scale, in device memory.
    pub tensor_scale_a: bool,
    /// Whether all of B has one scale, in device memory.
    pub tensor_scale_b: bool,
    /// Whether the first half of the columns [gates](super::Operands::gated) the second.
    pub gated: bool,
}

/// The function that an epilogue applies last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Activation {
    /// x.
    #[default]
    Identity,
    /// max(x, 0).
    Relu,
    /// x/2 · (1 + tanh(√(2/π) · (x + 0.044715 x³))), PyTorch's `approximate="tanh"`.
    Gelu,
    /// x / (1 + e⁻ˣ).
    Silu,
}

impl Fusion {
    /// Only alpha and beta.
    pub const NONE: Fusion = Fusion {
        scale_a: false,
        scale_b: false,
        bias: false,
        activation: Activation::Identity,
        bias_element: None,
        tensor_scale_a: false,
        tensor_scale_b: false,
        gated: false,
    };

    /// The values of [`Fusion::bias_element`].
    pub(super) const BIAS_ELEMENTS: [Element; 3] = [Element::BF16, Element::F16, Element::F64];

    /// The type of the bias, if there is one.
    pub(super) const fn bias_type(&self) -> Option<Element> {
        match (self.bias, self.bias_element) {
            (false, _) => None,
            (true, None) => Some(Element::F32),
            (true, element) => element,
        }
    }
}

impl Description {
    /// A plain kernel for K-major A and B of type `input` and a row-major D of type `output`, with
    /// no C, no clusters, and a tile and schedule that fit `target`.
    pub const fn new(target: Target, input: Element, output: Element) -> Description {
        let operand = Operand {
            element: input,
            major: Major::K,
        };
        let (bits, double) = (input.bits() as usize, matches!(input, Element::F64));
        let is_float = crate::element::is_float(input);
        let has_own = target.is(Target::Sm90a)
            || matches!(target, Target::Sm100f | Target::Sm120f) && is_float;
        let (tile, schedule, store) = match has_own && !double {
            true if target.is(Target::Sm120f) => {
                ([128, 128, 512 / bits], Schedule::Cooperative, Store::Tma)
            }
            true => ([128, 128, 1024 / bits], Schedule::Cooperative, Store::Tma),
            false if double => (
                [64, 64, 16],
                Schedule::Multistage { warps: [2, 2] },
                Store::Direct,
            ),
            // Promoted fp8 holds two accumulators.
            false => (
                [128, if is_float8(input) { 64 } else { 128 }, 512 / bits],
                Schedule::Multistage { warps: [2, 2] },
                Store::Direct,
            ),
        };
        Description {
            target,
            a: operand,
            b: operand,
            quantization: None,
            block_scales: false,
            microscaling: None,
            accumulator: accumulator_for(input),
            c: None,
            d: output,
            d_order: Order::RowMajor,
            tile,
            cluster: [1, 1],
            stages: 4,
            schedule,
            swapped: false,
            split: Split::Tiles,
            store,
            fast_accumulation: false,
            dependent_launch: false,
            evict_b: false,
            clipped: false,
            padded: false,
            lean: false,
            fusion: Fusion::NONE,
            grouping: None,
            gathered: false,
        }
    }

    /// Whether this kernel exists. It is much cheaper than [`Description::build`].
    ///
    /// # Errors
    /// With the reason why it does not.
    pub fn check(&self) -> Result<(), Error> {
        self.check_elements()?;
        kernel::check(self).map_err(|why| self.refuse(why))
    }

    /// Traces the kernel.
    ///
    /// # Errors
    /// As [`Description::check`].
    pub fn build(&self) -> Result<Built, Error> {
        self.check_elements()?;
        kernel::build(self).map_err(|why| self.refuse(why))
    }

    /// The same kernel with as many stages as fit, up to 16.
    ///
    /// # Errors
    /// If it exists with no number of stages.
    pub fn with_most_stages(self) -> Result<Description, Error> {
        let with = |stages| Description { stages, ..self };
        // Checks are costly, so they start from the most that A and B alone would allow.
        let [m, n, k] = self.tile.map(|extent| extent as f64);
        let bits = k * (m * self.a.element.bits() as f64 + n * self.b.element.bits() as f64);
        let most = (8.0 * f64::from(self.target.shared_limit()) / bits) as usize;
        let exists = |kernel: &Description| kernel.check().is_ok();
        let mut descending = (3..=most.min(MAX_STAGES)).rev().map(with);
        if let Some(kernel) = descending.by_ref().take(2).find(exists) {
            return Ok(kernel);
        }
        with(2).check()?;
        Ok(descending.find(exists).unwrap_or(with(2)))
    }

    /// Whether A must be K-major, since its tiles start at any row, where no vector along M would.
    pub(super) const fn needs_rows_of_a(&self) -> bool {
        self.gathered || matches!(self.grouping, Some(Grouping::M))
    }

    /// Whether some loads are cp.async even on Hopper: TMA neither gathers nor stops at a group's end.
    pub(super) const fn loads_with_threads(&self) -> bool {
        self.gathered || matches!(self.grouping, Some(Grouping::K))
    }

    /// Whether it may be [clipped](Description::clipped).
    pub(super) const fn can_clip(&self) -> bool {
        self.target.is(Target::Sm90a)
            && !matches!(self.schedule, Schedule::Multistage { .. })
            && !self.a.element.is(Element::F64)
            && !self.loads_with_threads()
    }

    /// Whether it may be [padded](Description::padded).
    pub(super) const fn can_pad(&self) -> bool {
        let (operand, rows) = match self.swapped {
            true => (self.a, self.tile[0]),
            false => (self.b, self.tile[1]),
        };
        self.can_clip()
            && self.quantization.is_none()
            && matches!(operand.major, Major::MN)
            && !rows.is_multiple_of(BOX_ACROSS_K)
    }

    /// Whether it may be [lean](Description::lean).
    pub(super) const fn can_be_lean(&self) -> bool {
        self.target.is(Target::Sm90a)
            && !matches!(self.schedule, Schedule::Multistage { .. })
            && matches!(self.store, Store::Tma)
            && self.quantization.is_none()
            && !self.a.element.is(Element::F64)
    }

    /// Whether partial sums leave the tensor cores, to be added in f32.
    pub(super) const fn promotes(&self) -> bool {
        let is_tcgen05 =
            self.target.is(Target::Sm100f) && !matches!(self.schedule, Schedule::Multistage { .. });
        is_float8(self.a.element)
            && !self.fast_accumulation
            && !is_tcgen05
            && self.microscaling.is_none()
    }

    fn check_elements(&self) -> Result<(), Error> {
        if let Some(why) = self.microscaling.and_then(|format| format.objection(self)) {
            return Err(self.refuse(why));
        }
        if self.a.element.bits() < 8 && self.microscaling.is_none() {
            return Err(self.refuse(format!(
                "A is {}, and only mxfp4 and nvfp4 have an A of under 8 bits",
                self.a.element
            )));
        }
        let inputs = [self.a.element, self.b.element]
            .into_iter()
            .filter(|&element| !is_scalar(element));
        let mut others = [self.accumulator, self.d].into_iter().chain(self.c);
        let is_odd = |element: &Element| {
            !is_scalar(*element)
                || element.bits() < 8
                || matches!(element, Element::UE8M0 | Element::UE4M3)
        };
        if let Some(element) = inputs.chain(others.clone().filter(is_odd)).next() {
            return Err(self.refuse(format!("no GEMM takes {element} there")));
        }
        let is_bias = |element| self.fusion.bias && Fusion::BIAS_ELEMENTS.contains(&element);
        if let Some(element) = self
            .fusion
            .bias_element
            .filter(|&element| !is_bias(element))
        {
            return Err(self.refuse(format!(
                "`bias_element` is {element}; it needs `bias`, and can be bf16, f16 or f64"
            )));
        }
        if self.promotes() && self.accumulator == Element::F16 {
            return Err(self.refuse(
                "partial sums are promoted only to f32; for an f16 accumulator, ask for fast accumulation",
            ));
        }
        match others.find(|&element| is_float8(element) && !self.target.has(Target::Sm89)) {
            Some(element) => Err(self.refuse(format!(
                "{} cannot convert {element}; the oldest target that can is sm_89",
                self.target
            ))),
            None => Ok(()),
        }
    }

    fn refuse(&self, why: impl std::fmt::Display) -> Error {
        Error::Kernel(format!("{self} cannot be built: {why}"))
    }
}

pub(super) const fn accumulator_for(input: Element) -> Element {
    match (input.is(Element::F64), crate::element::is_float(input)) {
        (true, _) => Element::F64,
        (false, true) => Element::F32,
        (false, false) => Element::S32,
    }
}

pub(super) const fn is_float8(element: Element) -> bool {
    matches!(element, Element::E4M3 | Element::E5M2)
}

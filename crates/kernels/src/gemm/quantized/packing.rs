//! The stored form of packed weights.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::element::{Element, is_float};
use crate::gemm::Matrix;
use crate::gemm::kernel::GATE_WIDTH;
use crate::gemm::operands::{B, BLOCK, BLOCKS_B, SCALE_B};
use crate::launch::{Args, Buffer, Error, MAX_EXTENT, View};
use crate::{Atom, Plan, Target, Type, Widening};
use warpweave_runtime::versioned::Format;

const FORMAT: Format = Format {
    name: "warpweave-weights",
    version: 2,
};
/// JSON, padded with spaces.
const HEADER_BYTES: usize = 512;
const PART_ALIGNMENT: usize = 128;
/// Groups of this size have scales of e4m3.
pub(in crate::gemm) const NVFP4_GROUP: usize = 16;
pub(in crate::gemm) const PANEL_COLUMNS: usize = 16;
pub(super) const PANEL_BYTES: usize = 512;

/// Which weights share a scale, and a zero point if there are any.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Scales {
    /// There are no scales: the values are the weights.
    #[default]
    None,
    /// Each column has one, in `f32`.
    Columns,
    /// Each group of this many weights along K has one, in the type of the activations, or in e4m3
    /// for NVFP4's groups of 16. Floats also have one for each column.
    Groups(usize),
}

/// How values of 4 or 8 bits stand for weights: weight = (value - zero point) · scale.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Quantization {
    /// Which weights share a scale.
    pub scales: Scales,
    /// Whether there are zero points.
    pub zeros: bool,
}

/// What a buffer of packed weights holds. The same bytes serve every target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Packing {
    /// The rows of B.
    pub k: usize,
    /// The columns of B.
    pub n: usize,
    /// The type of A that they are packed for.
    #[serde(with = "warpweave_runtime::spelled")]
    pub activations: Element,
    /// The type of the values.
    #[serde(with = "warpweave_runtime::spelled")]
    pub element: Element,
    /// What the values mean.
    #[serde(flatten)]
    pub quantization: Quantization,
    /// Whether K is reordered to bring groups together, so that each run first reorders A.
    pub permuted: bool,
    /// How many K×N matrices are [stacked](super::Weights::stack), one for each group.
    #[serde(default = "one", skip_serializing_if = "is_one")]
    pub batches: usize,
    /// Whether they are for a [gated](crate::gemm::Operands::gated) product.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub gated: bool,
    /// Whether each run first [quantizes A](super::Weights::quantizing_activations), for the 8-bit
    /// tensor cores.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub quantizes_activations: bool,
}

fn one() -> usize {
    1
}

fn is_one(count: &usize) -> bool {
    *count == 1
}

/// Weights in the order in which kernels read them, with their scales and zero points.
#[derive(Clone, PartialEq, Eq)]
pub struct Packed {
    pub(super) packing: Packing,
    pub(crate) bytes: Vec<u8>,
}

/// A tensor in packed weights, under the kernels' name for it.
pub(super) struct Part {
    pub(super) name: &'static str,
    pub(super) element: Element,
    view: View,
    pub(super) bytes: Range<usize>,
}

/// How values lie in a panel.
pub(super) struct PanelOrder {
    /// The column and row of each value in turn.
    pub(super) places: Vec<[usize; 2]>,
    /// For each field of a half word, the bits that each value sets.
    fields: Vec<Vec<u16>>,
}

impl PanelOrder {
    /// The first byte of the half word that has value number `index`, and its field.
    fn field(&self, index: usize) -> (usize, &[u16]) {
        let count = self.fields.len();
        (
            2 * (index >> count.ilog2()),
            &self.fields[index & (count - 1)],
        )
    }

    /// Writes the low bits of `value` into a panel that has zeros there.
    pub(super) fn write(&self, panel: &mut [u8], index: usize, value: u8) {
        let (at, field) = self.field(index);
        let [low, high] = field[usize::from(value) & (field.len() - 1)].to_le_bytes();
        panel[at] |= low;
        panel[at + 1] |= high;
    }

    pub(super) fn read(&self, panel: &[u8], index: usize) -> u8 {
        let (at, field) = self.field(index);
        let half = u16::from_le_bytes([panel[at], panel[at + 1]]);
        let bit = |bit: u32| u8::from(half & field[1 << bit] != 0) << bit;
        (0..field.len().ilog2()).map(bit).sum()
    }
}

impl Quantization {
    /// With these scales, and zero points or none.
    pub const fn new(scales: Scales, zeros: bool) -> Quantization {
        Quantization { scales, zeros }
    }

    /// The group of row `row` of packed weights.
    pub(super) const fn group_of(&self, row: usize) -> usize {
        match self.scales {
            Scales::Groups(group) => row / group,
            Scales::None | Scales::Columns => 0,
        }
    }

    pub(in crate::gemm) const fn has_column_scales(&self, element: Element) -> bool {
        match self.scales {
            Scales::None => false,
            Scales::Columns => true,
            Scales::Groups(_) => is_float(element),
        }
    }

    /// The type of a group's scale.
    pub(in crate::gemm) const fn scale_element(&self, activations: Element) -> Element {
        match self.scales {
            Scales::Groups(NVFP4_GROUP) => Element::E4M3,
            Scales::None | Scales::Columns | Scales::Groups(_) => activations,
        }
    }

    /// Why weights of `element` cannot have it, if they cannot.
    pub(in crate::gemm) const fn refusal(&self, element: Element) -> Option<&'static str> {
        match self.scales {
            _ if self.zeros && is_float(element) => Some("floats have no zero points"),
            Scales::Groups(NVFP4_GROUP) if !element.is(Element::E2M1) => {
                Some("only e2m1 has groups of 16")
            }
            Scales::None | Scales::Columns | Scales::Groups(_) => None,
        }
    }
}

pub(super) fn check_group(group: usize, element: Element) -> Result<(), String> {
    match group {
        32 | 64 => Ok(()),
        NVFP4_GROUP if element == Element::E2M1 => Ok(()),
        1.. if group.is_multiple_of(128) => Ok(()),
        _ => Err(format!(
            "has groups of {group}; a group has 32, 64 or a multiple of 128 weights, or all of a column"
        )),
    }
}

impl Packing {
    /// That of `[k, n]` values of type `element`, for planning ahead of the weights.
    ///
    /// # Errors
    /// If no kernel multiplies `activations` by such weights, or a size is past its limit.
    pub fn new(
        [k, n]: [usize; 2],
        activations: Element,
        element: Element,
        quantization: Quantization,
    ) -> Result<Packing, Error> {
        let packing = Packing {
            k,
            n,
            activations,
            element,
            quantization,
            permuted: false,
            batches: 1,
            gated: false,
            quantizes_activations: false,
        };
        packing.check().map(|()| packing)
    }

    pub(in crate::gemm) fn check(&self) -> Result<(), Error> {
        use Element::*;
        let Packing {
            k,
            n,
            activations,
            element,
            ..
        } = *self;
        let refuse = |why: String| Err(Error::argument("b", why));
        if !matches!(
            (element, activations),
            (S4 | U4 | S8 | U8 | E2M1 | E4M3 | E5M2, F16 | BF16) | (S4 | U4, S8)
        ) {
            return refuse(format!(
                "holds {element}, which cannot be packed for {activations} activations: s4 and u4 weights go with s8, f16 and bf16, and s8, u8, e2m1, e4m3 and e5m2 weights with f16 and bf16"
            ));
        }
        if let Scales::Groups(group) = self.quantization.scales {
            check_group(group, element).or_else(refuse)?;
            if activations == S8 {
                return refuse(format!(
                    "has a scale for each group of {group}, but with s8 activations it can have only one for each column"
                ));
            }
        }
        let [most_k, most_n] = [MAX_EXTENT / 8, MAX_EXTENT - PANEL_COLUMNS];
        if k > most_k || n > most_n {
            return refuse(format!("is {k}x{n}; the limit is {most_k}x{most_n}"));
        }
        if self.batches == 0 || self.padded_n() > MAX_EXTENT {
            return refuse(format!(
                "is a stack of {} with {n} columns each; a stack has 1 to {most_n} columns in all",
                self.batches
            ));
        }
        if let Some(why) = self.quantization.refusal(element) {
            return refuse(format!("holds {element}, and {why}"));
        }
        if self.gated && !n.is_multiple_of(2 * GATE_WIDTH) {
            return refuse(format!(
                "has {n} columns, but each half of a gate needs a multiple of {GATE_WIDTH}"
            ));
        }
        let has_kernel = matches!(
            (element, self.quantization.scales),
            (S8 | E4M3 | E5M2, Scales::Columns) | (E4M3 | E5M2, Scales::Groups(BLOCK))
        );
        if self.quantizes_activations && (!has_kernel || self.quantization.zeros || self.permuted) {
            return refuse(format!(
                "is {self}, but quantized activations need s8 or fp8 with a scale for each column, or fp8 with one for each 128x128, and no zero points"
            ));
        }
        Ok(())
    }

    /// The size of the buffer.
    pub fn bytes(&self) -> usize {
        if self.quantizes_activations {
            let [_, (_, _, scales)] = self.plain_operands();
            let count = scales.batch_stride.saturating_mul(self.batches);
            return count.saturating_add(scales.offset).saturating_mul(4);
        }
        self.parts()
            .last()
            .map_or(HEADER_BYTES, |part| part.bytes.end)
    }

    /// Binds `buffer`, which holds such weights, for a kernel with
    /// [`Mainloop::plan_packed`](crate::gemm::Mainloop::plan_packed).
    ///
    /// # Errors
    /// If the buffer holds something else, or the weights are permuted, stacked, gated or for
    /// quantized activations: those need the library's own kernels.
    pub fn bind<'a>(&self, args: Args<'a>, buffer: &'a Buffer<'_>) -> Result<Args<'a>, Error> {
        self.check_buffer(buffer, self.activations)?;
        if self.permuted {
            return Err(Error::argument(
                "b",
                "has its rows permuted, which only the library's own kernels undo",
            ));
        }
        if self.batches != 1 || self.gated || self.quantizes_activations {
            let why = format!("is {self}, which only the library's own kernels read");
            return Err(Error::argument("b", why));
        }
        Ok(self.bind_parts(args, buffer, |_| true))
    }

    /// Binds the parts whose names are `wanted`.
    pub(in crate::gemm) fn bind_parts<'a>(
        &self,
        args: Args<'a>,
        buffer: &'a Buffer<'_>,
        wanted: impl Fn(&str) -> bool,
    ) -> Args<'a> {
        let parts = self.parts().filter(|part| wanted(part.name));
        parts.fold(args, |args, part| {
            args.input(part.name, buffer.reborrow().cast(part.element), part.view)
        })
    }

    /// The K of a panel.
    pub(super) fn depth(&self) -> usize {
        8 * PANEL_BYTES / PANEL_COLUMNS / self.element.bits() as usize
    }

    /// The columns of all the matrices, each of which has whole panels.
    pub(super) fn padded_n(&self) -> usize {
        (self.n.div_ceil(PANEL_COLUMNS).saturating_mul(PANEL_COLUMNS)).saturating_mul(self.batches)
    }

    /// Where among those a column of matrix number `batch` is.
    pub(super) fn place(&self, batch: usize, column: usize) -> usize {
        let within = match self.gated {
            true => {
                let (half, column) = (column / (self.n / 2), column % (self.n / 2));
                (2 * (column / GATE_WIDTH) + half) * GATE_WIDTH + column % GATE_WIDTH
            }
            false => column,
        };
        batch * (self.padded_n() / self.batches) + within
    }

    /// The slots, types and places of the weights and their scales, if they lie as the operands of
    /// an 8-bit GEMM do.
    pub(in crate::gemm) fn plain_operands(&self) -> [(usize, Element, Matrix); 2] {
        let Packing { k, n, batches, .. } = *self;
        let stacked = |matrix: Matrix| matrix.with_batches(batches, matrix.pitch * matrix.columns);
        let weights = Matrix::column_major(k, n).with_pitch(k.next_multiple_of(PART_ALIGNMENT));
        let weights = stacked(weights).with_offset(HEADER_BYTES);
        let end = (weights.batch_stride.saturating_mul(batches)).saturating_add(HEADER_BYTES);
        let (slot, scales) = match self.quantization.scales {
            Scales::Groups(_) => (
                BLOCKS_B,
                Matrix::column_major(self.groups(), n.div_ceil(BLOCK)),
            ),
            Scales::None | Scales::Columns => (SCALE_B, Matrix::column_major(1, n)),
        };
        [
            (B, self.element, weights),
            (slot, Element::F32, stacked(scales).with_offset(end / 4)),
        ]
    }

    pub(super) fn groups(&self) -> usize {
        match self.quantization.scales {
            Scales::Groups(group) => self.k.div_ceil(group.max(1)),
            Scales::None | Scales::Columns => 1,
        }
    }

    pub(super) fn parts(&self) -> impl Iterator<Item = Part> + use<> {
        let Quantization { scales, zeros } = self.quantization;
        let words = self
            .k
            .div_ceil(self.depth())
            .saturating_mul(PANEL_BYTES / 4);
        let by_group = View::from([self.padded_n(), self.groups()]);
        let all = [
            (
                true,
                "b",
                Element::U32,
                [self.padded_n() / PANEL_COLUMNS, words].into(),
            ),
            (
                matches!(scales, Scales::Groups(_)),
                "scales",
                self.quantization.scale_element(self.activations),
                by_group,
            ),
            (
                self.quantization.has_column_scales(self.element),
                "column_scales",
                Element::F32,
                [if self.batches == 1 {
                    self.n
                } else {
                    self.padded_n()
                }]
                .into(),
            ),
            (zeros, "zeros", self.activations, by_group),
            (
                self.permuted,
                "order",
                Element::S32,
                if self.batches == 1 {
                    [self.k].into()
                } else {
                    View::strided([self.k, self.batches], [1, self.k])
                },
            ),
        ];
        all.into_iter().filter(|part| part.0).scan(
            HEADER_BYTES,
            |next, (_, name, element, view)| {
                let size = (element.bits() as usize).div_ceil(8);
                let length = view
                    .extents()
                    .iter()
                    .copied()
                    .fold(size, usize::saturating_mul);
                let bytes = *next..next.saturating_add(length);
                *next = bytes
                    .end
                    .div_ceil(PART_ALIGNMENT)
                    .saturating_mul(PART_ALIGNMENT);
                Some(Part {
                    name,
                    element,
                    view: view.offset(bytes.start / size),
                    bytes,
                })
            },
        )
    }

    pub(super) fn panel_order(&self) -> PanelOrder {
        let (p, ty) = (Plan::new(Target::Sm80), Type::dynamic(self.activations));
        let shape = [PANEL_COLUMNS, 8, 256 / self.activations.bits() as usize];
        let sum = Type::dynamic(crate::gemm::description::accumulator_for(self.activations));
        let mma = p.warp_mma(Atom::sync(shape, ty, ty, sum), p.threads(32), [1, 1], shape);
        let widening: Widening<_> = p.widening(Type::dynamic(self.element), mma.a);
        let bits = self.element.bits() as usize;
        let stored = |index: usize, value: usize| {
            let ones = (0..bits).filter(|bit| value >> bit & 1 == 1);
            ones.map(|bit| 1 << widening.bit(index, bit)).sum()
        };
        PanelOrder {
            places: (0..PANEL_COLUMNS * self.depth())
                .map(|index| widening.coordinate(index))
                .collect(),
            fields: (0..16 / bits)
                .map(|index| (0..1 << bits).map(|value| stored(index, value)).collect())
                .collect(),
        }
    }

    /// A buffer with its header, and zeros after that.
    pub(super) fn blank(&self) -> Vec<u8> {
        let is_old = !is_float(self.element)
            && self.batches == 1
            && !self.gated
            && !self.quantizes_activations;
        let format = Format {
            version: if is_old { 1 } else { 2 },
            ..FORMAT
        };
        let mut bytes = format!("{:HEADER_BYTES$}", format.write(self)).into_bytes();
        bytes.resize(self.bytes(), 0);
        bytes
    }

    fn of(bytes: &[u8]) -> Result<Packing, Error> {
        let header = String::from_utf8_lossy(&bytes[..bytes.len().min(HEADER_BYTES)]);
        let packing: Packing = FORMAT
            .read(&header)
            .map_err(|why| Error::argument("b", why))?;
        packing.check().map(|()| packing)
    }

    /// Refuses a buffer that does not hold this packing for `activations`. The header of one on a
    /// GPU is not read.
    pub(crate) fn check_buffer(
        &self,
        buffer: &Buffer<'_>,
        activations: Element,
    ) -> Result<(), Error> {
        self.check()?;
        let stored = buffer.host("b").ok().map(Packing::of).transpose()?;
        let why = match stored {
            _ if activations != self.activations => {
                format!(
                    "is packed for {} activations, but `a` holds {activations}; pack it again for those",
                    self.activations
                )
            }
            Some(stored) if stored != *self => format!("holds {stored}, but is given as {self}"),
            _ if buffer.bytes() != self.bytes() => format!(
                "has {} bytes, but {self} takes {}",
                buffer.bytes(),
                self.bytes()
            ),
            _ => return Ok(()),
        };
        Err(Error::argument("b", why))
    }
}

impl Packed {
    /// Takes back what [`Packed::bytes`] gave.
    ///
    /// # Errors
    /// If they are not packed weights, are of another version of the format, or are cut short.
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Packed, Error> {
        let packing = Packing::of(&bytes)?;
        packing.check_buffer(&(&bytes).into(), packing.activations)?;
        Ok(Packed { packing, bytes })
    }

    /// What to upload, or to store. It starts with a header that has the format's version.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// What the bytes hold.
    pub fn packing(&self) -> Packing {
        self.packing
    }
}

impl fmt::Display for Quantization {
    /// As in a kernel's name: `packed`, `percolumn` or `g128`, and then `_zeros` if it has them.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.scales {
            Scales::None => f.write_str("packed"),
            Scales::Columns => f.write_str("percolumn"),
            Scales::Groups(group) => write!(f, "g{group}"),
        }?;
        f.write_str(if self.zeros { "_zeros" } else { "" })
    }
}

impl fmt::Display for Packing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Packing {
            k,
            n,
            activations,
            element,
            quantization,
            permuted,
            batches,
            gated,
            quantizes_activations,
        } = *self;
        if batches != 1 {
            write!(f, "{batches}x")?;
        }
        write!(f, "{k}x{n} of {element} ({quantization}")?;
        let options = [
            (permuted, "permuted"),
            (gated, "gated"),
            (quantizes_activations, "quantizing activations"),
        ];
        for (_, word) in options.into_iter().filter(|option| option.0) {
            write!(f, ", {word}")?;
        }
        write!(f, ") for {activations}")
    }
}

impl fmt::Debug for Packed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Packed({})", self.packing)
    }
}

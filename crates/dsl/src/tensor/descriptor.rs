//! Derives the descriptors by which tensor cores read a shared tile from its layout.

use warpweave_layout::{Layout, Swizzle, Text, Tuple, coalesce, composition, zipped_divide};
use warpweave_ptx::{self as ptx, tcgen05};

use crate::format_message;
use crate::message::{Planned, algebra, each, ensure, tri};
use crate::plan::SharedPart;
use crate::sync::Stage;
use crate::sync::usage::Use;
use crate::trace::Val;
use crate::trace::grid::shared_base;
use crate::trace::raw::{Kind, Raw};

/// Descriptors count in these.
const CHUNK_BYTES: usize = 16;
/// The bits of an address that a descriptor holds.
const ADDRESS_MASK: i32 = 0x3ffff;
const TCGEN05: &str = "tcgen05";

/// A tile that tensor cores read from shared memory.
#[derive(Clone, Copy)]
pub(crate) struct Descriptors {
    pub(crate) part: SharedPart,
    pub(crate) pattern: Pattern,
    /// A descriptor of address 0.
    bits: u64,
    /// From an instruction, counted along M or N and then K, to its offset.
    instructions: Layout,
    pieces: Layout,
}

/// How a tile is swizzled, for the instruction `user`.
#[derive(Clone, Copy)]
pub(crate) struct Pattern {
    user: &'static str,
    pub(crate) transposed: bool,
    /// The elements of 16 bytes and of a row of the swizzle, and the rows after which it repeats.
    chunk: usize,
    pub(crate) width: usize,
    rows: usize,
}

/// The distance in `mode` between `count` positions that are `spacing` apart, if it is constant.
/// One position has the distance 0.
const fn distance(mode: &Layout, count: usize, spacing: usize) -> Option<usize> {
    if count <= 1 {
        return Some(0);
    }
    let Ok(positions) = Layout::line(count as i64, spacing as i64) else {
        return None;
    };
    let Ok(offsets) = composition(*mode, positions.tiler()) else {
        return None;
    };
    match coalesce(offsets) {
        Ok(offsets) if offsets.leaf_count() == 1 => Some(offsets.leaf(0).stride as usize),
        _ => None,
    }
}

const fn is(found: Option<usize>, wanted: usize) -> bool {
    matches!(found, Some(found) if found == wanted)
}

impl SharedPart {
    /// The bytes of a row of its swizzle, if TMA and tensor cores have that swizzle; 16 if it has none.
    pub(crate) const fn hardware_swizzle(&self, user: &str) -> Planned<usize> {
        let base = self.count_in(16).ilog2() as i64;
        match self.layout.swizzle() {
            Some(swizzle) if swizzle.bits() > 0 => {
                ensure!(
                    swizzle.bits() <= 3 && swizzle.base() == base && swizzle.shift() == 3,
                    "`{self.name}` has the layout {self.layout}, and for {self.element} {user} \
                     has only the swizzles Sw<1,{base},3>, Sw<2,{base},3> and Sw<3,{base},3>\n\
                     help: build it from `smem_atom`"
                );
                Ok(16 << swizzle.bits())
            }
            _ => Ok(16),
        }
    }

    const fn is_mn_major(&self) -> Planned<bool> {
        Ok(algebra!(coalesce(self.layout.mode(1).unswizzled()))
            .leaf(0)
            .stride
            != 1)
    }
}

impl Pattern {
    pub(crate) const fn of(part: &SharedPart, user: &'static str) -> Planned<Pattern> {
        Ok(Pattern {
            user,
            transposed: tri!(part.is_mn_major()),
            chunk: part.count_in(CHUNK_BYTES),
            width: part.count_in(tri!(part.hardware_swizzle(user))),
            rows: 8,
        })
    }

    const fn for_tcgen05(part: &SharedPart) -> Planned<Pattern> {
        if part.bytes() != 4 || !tri!(part.is_mn_major()) {
            return Pattern::of(part, TCGEN05);
        }
        let wanted = algebra!(Layout::UNIT.with_origin(Some(algebra!(Swizzle::new(2, 3, 2))), 0));
        ensure!(
            algebra!(Layout::UNIT.with_origin(part.layout.swizzle(), 0)).is(&wanted),
            "`{part.name}`, {part.layout}, is not contiguous along K, and tcgen05 transposes {part.element} only under Sw<2,3,2>\n\
             help: make it K-major, or build it from `smem_atom_32b` and fill it with cp.async"
        );
        Ok(Pattern {
            user: TCGEN05,
            transposed: true,
            chunk: 4,
            width: 32,
            rows: 4,
        })
    }

    /// Whether each stride either stays in a row or keeps the swizzle's phase.
    const fn is_kept_by(&self, layout: &Layout) -> bool {
        let Pattern {
            chunk, width, rows, ..
        } = *self;
        each!(i in layout.leaf_count() => {
            let (extent, stride) = (layout.leaf(i).extent, layout.leaf(i).stride as usize);
            let in_phase = width == chunk || stride < width || stride.is_multiple_of(rows * width);
            if extent > 1 && !(in_phase && stride.is_multiple_of(chunk)) {
                return false;
            }
        });
        true
    }

    pub(crate) const fn check_rows(&self, part: &SharedPart, rows: usize) -> Planned<()> {
        let Pattern { user, width, .. } = *self;
        ensure!(
            !self.transposed || rows.is_multiple_of(width) || width.is_multiple_of(rows),
            "a {user} of {rows} rows cannot read `{part.name}`, whose swizzle atoms are {width} \
             wide: {rows} is not a multiple of {width}\n\
             help: a {}-wide atom fits",
            super::tv_layout::gcd(rows, width)
        );
        Ok(())
    }

    pub(crate) const fn inexpressible(&self, part: &SharedPart) -> Text {
        let pitch =
            part.bytes_of(part.layout.mode(self.transposed as usize).leaf(0).stride as usize);
        let widest = part.count_in(128);
        format_message!(
            "{self.user} cannot read `{part.name}`, {part.layout} of {part.element}, whose rows are \
             {pitch} bytes apart: a descriptor expresses groups of 8 rows of 16 bytes, or of 32, 64 \
             or 128 bytes under the swizzle of that width\n\
             help: build it with `tile_to_shape` from an `smem_atom`, such as Sw<3,{},3> o {}",
            self.chunk.ilog2() as usize,
            match self.transposed {
                false => format_message!("(8,{widest}):({widest},1)"),
                true => format_message!("({widest},8):(1,{widest})"),
            }
        )
    }

    /// The descriptor of one instruction's operand, whose modes are (M or N, K).
    const fn fields(&self, operand: &Layout, part: &SharedPart) -> Option<ptx::Descriptor> {
        let Pattern {
            transposed,
            chunk,
            width,
            ..
        } = *self;
        let (row, rows) = (
            operand.mode(!transposed as usize),
            operand.mode(transposed as usize),
        );
        let length = row.size() as usize;
        let run = if length < width { length } else { width };
        let (Some(along_row), Some(next_rows), Some(swizzle), true) = (
            distance(&row, length / width, width),
            distance(&rows, rows.size() as usize / self.rows, self.rows),
            ptx::Swizzle::from_bits((width / chunk).ilog2()),
            is(distance(&row, run, 1), 1) && is(distance(&rows, self.rows, 1), width),
        ) else {
            return None;
        };
        // Without a swizzle the leading offset steps along K, whichever mode is contiguous.
        let (leading, stride) = if transposed && width == chunk {
            (next_rows, along_row)
        } else {
            (along_row, next_rows)
        };
        match Layout::flat(&[2, 2], &[leading as i64, stride as i64]) {
            Ok(steps) if self.is_kept_by(&steps) => Some(ptx::Descriptor {
                leading_bytes: if leading == 0 && !transposed {
                    CHUNK_BYTES
                } else {
                    part.bytes_of(leading)
                } as u32,
                stride_bytes: part.bytes_of(stride) as u32,
                swizzle,
            }),
            _ => None,
        }
    }
}

impl Descriptors {
    /// `operand` is one instruction's, and `instructions`, `pieces` and the caller's own `others`
    /// say where each starts. Its bits are wgmma's.
    pub(crate) const fn new(
        part: &SharedPart,
        pattern: Pattern,
        [operand, instructions, pieces, others]: [Layout; 4],
    ) -> Planned<(Descriptors, ptx::Descriptor)> {
        let pieces = tri!(part.pieces(pieces));
        let all = [
            others,
            instructions,
            pieces,
            algebra!(Layout::line(2, pieces.offset())),
        ];
        let mut fields = pattern.fields(&operand, part);
        each!(i in all.len() => {
            if !pattern.is_kept_by(&all[i]) {
                fields = None;
            }
        });
        let Some(fields) = fields else {
            return Err(pattern.inexpressible(part));
        };
        let bits = fields.encode();
        Ok((
            Descriptors {
                part: *part,
                pattern,
                bits,
                instructions,
                pieces,
            },
            fields,
        ))
    }

    /// For `tcgen05` instructions that each read `shape`, and together the whole tile.
    pub(crate) const fn tcgen05(part: &SharedPart, shape: [usize; 2]) -> Planned<Descriptors> {
        let pattern = tri!(Pattern::for_tcgen05(part));
        tri!(pattern.check_rows(part, shape[0]));
        let tiler = Tuple::of([shape[0] as i64, shape[1] as i64]).tiler();
        let Ok(divided) = zipped_divide(part.layout.unswizzled(), tiler) else {
            return Err(pattern.inexpressible(part));
        };
        let layouts = [divided.mode(0), divided.mode(1), Layout::UNIT, Layout::UNIT];
        let (descriptors, fields) = tri!(Descriptors::new(part, pattern, layouts));
        Ok(Descriptors {
            bits: tcgen05::matrix_descriptor(fields, pattern.rows == 4),
            ..descriptors
        })
    }

    /// Refuses a tile that one `issue` does not read whole.
    pub(crate) fn check_whole(&self) {
        if self.pieces.size() > 1 {
            crate::trace::builder::fail(format!(
                "this MMA reads 1 of the {} pieces of `{}`, and `over` would leave the others out\n\
                 help: plan it over the whole tile, or `issue` each piece in a loop of your own",
                self.pieces.size(),
                self.part.name
            ));
        }
    }

    /// The descriptor of each instruction, `offset` elements further on.
    pub(crate) fn of(&self, stage: Stage, offset: Val<i32>) -> Vec<ptx::Operand> {
        (0..self.instructions.size() as usize)
            .map(self.by_number(stage, offset))
            .collect()
    }

    /// As `of`, but each descriptor is traced only when it is asked for.
    pub(crate) fn by_number(
        &self,
        stage: Stage,
        offset: Val<i32>,
    ) -> impl Fn(usize) -> ptx::Operand {
        self.part.note(Use::AsyncRead);
        let (chunk, group) = (self.pattern.chunk as i64, offset / self.pattern.chunk);
        let at = self
            .part
            .locate(stage, &self.pieces, CHUNK_BYTES)
            .local(self.pattern.user);
        let (moving, piece) = at.piece;
        let first: Val<i32> = ((shared_base() & ADDRESS_MASK) / CHUNK_BYTES)
            + group
            + at.stage
            + moving.natural() / chunk as i32
            + self.bits as i32;
        move |index| {
            let low = first + ((piece + self.instructions.at(index as i64)) / chunk) as i32;
            let high = Raw::bits(Kind::U32, self.bits >> 32);
            low.raw.joined(high).operand()
        }
    }
}

#[cfg(test)]
mod conformance {
    use warpweave_layout::Element;

    use super::*;

    #[test]
    #[ignore = "needs ../shared"]
    fn tcgen05_descriptors_are_cutes() {
        let path = concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/../../../shared/conformance/blackwell.tsv"
        );
        let text = std::fs::read_to_string(path).unwrap();
        let rows: Vec<_> = text
            .lines()
            .filter_map(|line| line.strip_prefix("smem_desc\t"))
            .collect();
        assert!(!rows.is_empty());
        for line in rows {
            let row: Vec<_> = line.split('\t').collect();
            let element = match row[0] {
                "4" => Element::E2M1,
                "8" => Element::E4M3,
                "16" => Element::F16,
                _ => Element::TF32,
            };
            let (tile, shape): (Layout, Tuple) = (row[2].parse().unwrap(), row[3].parse().unwrap());
            let part = SharedPart::planned("tile", element, 1, tile).unwrap();
            let shape =
                [shape.leaf(0).unwrap(), shape.leaf(1).unwrap()].map(|extent| extent as usize);
            let ours =
                Descriptors::tcgen05(&part, shape).unwrap_or_else(|why| panic!("{line}: {why}"));
            let base = u64::from_str_radix(&row[4][2..], 16).unwrap();
            let spell = |offset| {
                format!(
                    "{:#018x}",
                    ours.bits + (base + part.bytes_of(offset as usize) as u64) / 16
                )
            };
            let all: Vec<_> = ours.instructions.offsets().map(spell).collect();
            assert_eq!(
                (ours.pattern.transposed, all.join(",").as_str()),
                (row[1] == "MN", row[5]),
                "{line}"
            );
        }
    }
}

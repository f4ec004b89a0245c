//! Shared memory, and its budget.

use warpweave_layout::{Element, Layout};

use super::arguments::same_name;
use super::state::{Allocation, shape_of};
use super::{Compact, PLACEHOLDER_TILE, State};
use crate::format_message;
use crate::message::{Planned, algebra, each, ensure, tri};

/// TMA needs this much; a swizzle may need more.
const ALIGNMENT: usize = 128;
/// Far past any GPU's shared memory, and small enough that sums of sizes cannot overflow.
const MOST_ELEMENTS: i64 = 1 << 32;

pub(crate) const fn fits_a_register(element: Element) -> Planned<()> {
    ensure!(
        element.bits() <= 64,
        "a kernel has no values of {element}\nhelp: declare its parts as f64"
    );
    Ok(())
}

pub(super) const fn fits_memory(name: &str, element: Element) -> Planned<()> {
    tri!(fits_a_register(element));
    ensure!(
        element.bits() >= 8 || element.bits() == 4,
        "`{name}` holds {element}, and a tensor has elements of whole bytes or of 4 bits\n\
         help: declare it as u8, and `recast` the fragments that you load"
    );
    Ok(())
}

/// Gives a tensor's `element` its sizes in memory.
macro_rules! sizes {
    ($($part:ty),*) => {$(
        impl $part {
            /// The elements that share an address: two of 4 bits, which every access takes together.
            pub(crate) const fn per_address(&self) -> usize {
                if self.element.bits() < 8 { 2 } else { 1 }
            }

            /// The bytes from one address to the next.
            pub(crate) const fn bytes(&self) -> usize {
                (self.element.bits() as usize).div_ceil(8)
            }

            pub(crate) const fn bytes_of(&self, count: usize) -> usize {
                count.div_ceil(self.per_address()) * self.bytes()
            }

            /// The elements in so many bytes.
            pub(crate) const fn count_in(&self, bytes: usize) -> usize {
                bytes / self.bytes() * self.per_address()
            }
        }
    )*};
}

sizes!(SharedPart, super::GlobalPart);

// The names of shared tiles that a plan declares for the author, who does not choose their stages.
pub(crate) const STORE_BUFFERS: &str = "store buffers";
pub(crate) const PARTIAL_SUMS: &str = "partial sums";
pub(crate) const REDUCTION: &str = "reduction";
pub(crate) const SCAN: &str = "scan";

const fn is_authors(name: &str) -> bool {
    let planned = [STORE_BUFFERS, PARTIAL_SUMS, REDUCTION, SCAN];
    each!(i in planned.len() => {
        if same_name(name, planned[i]) {
            return false;
        }
    });
    true
}

/// A tensor in shared memory.
#[derive(Clone, Copy)]
pub(crate) struct SharedPart {
    pub(crate) name: &'static str,
    pub(crate) element: Element,
    /// Of one stage: rows and columns.
    pub(crate) layout: Layout,
    /// Of a view: where each of its tiles starts in a stage, before the swizzle.
    pub(crate) tiles: Option<Compact>,
    pub(crate) offset: usize,
    pub(crate) stages: usize,
    pub(crate) stage_bytes: usize,
    /// The pipeline whose stages these are.
    pub(crate) ring: Option<usize>,
}

impl SharedPart {
    pub(crate) const PLACEHOLDER: SharedPart = SharedPart {
        name: "",
        element: Element::U8,
        layout: PLACEHOLDER_TILE,
        tiles: None,
        offset: 0,
        stages: 1,
        stage_bytes: 0,
        ring: None,
    };

    pub(crate) const fn tiles(&self) -> Option<Layout> {
        Compact::expand(&self.tiles)
    }

    pub(crate) const fn shape(&self) -> [usize; 2] {
        shape_of(&self.layout)
    }

    /// The coordinate that lies at `byte`, for the simulator's reports.
    pub(crate) fn describe(&self, byte: usize) -> String {
        let (stage, offset) = (
            byte / self.stage_bytes,
            self.count_in(byte % self.stage_bytes),
        );
        let rows = self.shape()[0] as i64;
        let place =
            match (0..self.layout.size()).find(|&index| self.layout.at(index) == offset as i64) {
                Some(index) => format!("{}, {}", index % rows, index / rows),
                None => format!("padding at element {offset}"),
            };
        if self.stages > 1 {
            format!("({place}, stage {stage})")
        } else {
            format!("({place})")
        }
    }

    pub(crate) const fn planned(
        name: &'static str,
        element: Element,
        stages: usize,
        layout: Layout,
    ) -> Planned<SharedPart> {
        tri!(fits_memory(name, element));
        ensure!(
            matches!(stages, 1..=1024),
            "`{name}` has {stages} stages, and can have 1 to 1024\nhelp: a single tile is 1 stage"
        );
        ensure!(
            layout.rank() <= 2,
            "`{name}` has the layout {layout} of rank {layout.rank()}, and a tile has rows and \
             columns\n\
             help: `group` its modes, or make the last one stages"
        );
        let mut plain = !layout.has_basis_strides() && layout.offset() == 0;
        each!(i in layout.leaf_count() => { plain &= layout.leaf(i).stride >= 0 });
        ensure!(
            plain,
            "`{name}` has the layout {layout}, and shared memory needs offset 0 and integer \
             strides of 0 or more\n\
             help: write it as SHAPE:STRIDE, with or without a swizzle"
        );
        ensure!(
            layout.cosize() <= MOST_ELEMENTS,
            "`{name}` spans {layout.cosize()} elements, far more than shared memory holds\n\
             help: use a smaller tile, or smaller strides"
        );
        let unswizzled = layout.unswizzled();
        let layout = match layout.rank() {
            2 => layout,
            _ => algebra!(
                algebra!(Layout::from_modes(&[
                    unswizzled.mode(0),
                    unswizzled.mode(1)
                ]))
                .with_origin(layout.swizzle(), 0)
            ),
        };
        let mut part = SharedPart {
            name,
            element,
            layout,
            stages,
            ..SharedPart::PLACEHOLDER
        };
        part.stage_bytes = part
            .bytes_of(layout.cosize() as usize)
            .next_multiple_of(part.alignment());
        Ok(part)
    }

    /// The hardware swizzles addresses, so a swizzled tile starts where the pattern does.
    const fn alignment(&self) -> usize {
        let period = match self.layout.swizzle() {
            Some(swizzle) if swizzle.bits() > 0 => {
                swizzle.bits() + swizzle.base() + swizzle.shift().abs()
            }
            _ => 0,
        };
        let bytes = self.bytes_of(1 << if period < 32 { period } else { 32 });
        if bytes > ALIGNMENT { bytes } else { ALIGNMENT }
    }
}

impl State {
    pub(crate) const fn allocate(
        &mut self,
        part: Planned<SharedPart>,
        ring: Option<usize>,
    ) -> Planned<SharedPart> {
        let mut part = tri!(part);
        part.offset = self.tensor_bytes.next_multiple_of(part.alignment());
        part.ring = ring;
        self.tensor_bytes = part.offset + part.stages * part.stage_bytes;
        tri!(self.allocations.push(
            Allocation {
                part,
                is_alias: false
            },
            "shared tensors"
        ));
        Ok(part)
    }

    pub(crate) const fn alias(
        &mut self,
        part: Planned<SharedPart>,
        of: &SharedPart,
    ) -> Planned<SharedPart> {
        let mut part = tri!(part);
        let room = of.stages * of.stage_bytes;
        ensure!(
            part.stage_bytes <= room,
            "`{part.name}` needs {part.stage_bytes} bytes, and `{of.name}` has {room}\n\
             help: declare the larger one, and make the smaller its alias"
        );
        ensure!(
            of.offset.is_multiple_of(part.alignment()),
            "`{part.name}` must start at a multiple of {part.alignment()} bytes, and `{of.name}` \
             starts at {of.offset}\n\
             help: declare `{of.name}` first"
        );
        part.offset = of.offset;
        tri!(self.allocations.push(
            Allocation {
                part,
                is_alias: true
            },
            "shared tensors"
        ));
        Ok(part)
    }

    /// The tile numbered `index`, if it has stages whose number is the author's choice.
    const fn staged_part(&self, index: usize) -> Option<&SharedPart> {
        match self.allocations.get(index) {
            Some(Allocation {
                part,
                is_alias: false,
            }) if part.stages > 1 && is_authors(part.name) => Some(part),
            _ => None,
        }
    }

    /// The stages that take the most memory, and the bytes of all the tiles in one of them.
    const fn largest_stages(&self) -> (usize, usize) {
        let mut largest = (0, 0);
        each!(i in self.allocations.len() => {
            let Some(first) = self.staged_part(i) else { continue };
            let mut bytes = 0;
            each!(j in self.allocations.len() => {
                if let Some(part) = self.staged_part(j) && part.stages == first.stages {
                    bytes += part.stage_bytes;
                }
            });
            if first.stages * bytes > largest.0 * largest.1 {
                largest = (first.stages, bytes);
            }
        });
        largest
    }

    pub(crate) const fn check_shared_memory(&self) -> Planned<()> {
        let (needed, available) = (self.shared_bytes(), self.target.shared_limit() as usize);
        if needed <= available {
            return Ok(());
        }
        let (stages, per_stage) = self.largest_stages();
        let fit: usize = if per_stage == 0 {
            0
        } else {
            stages.saturating_sub((needed - available).div_ceil(per_stage))
        };
        let mut parts = 1;
        each!(i in self.allocations.len() => {
            if let Some(tile) = self.allocations.get(i) && same_name(tile.part.name, PARTIAL_SUMS) {
                parts = tile.part.stages + 1;
            }
        });
        let help = match fit {
            0 if parts > 2 => format_message!(
                "use smaller tiles, or split K over fewer than {parts} CTAs: each receives from all others"
            ),
            0 => format_message!("use smaller tiles"),
            _ => format_message!(
                "each of the {stages} stages takes {per_stage} bytes, so {fit}{}",
                if fit == 1 {
                    " stage fits"
                } else {
                    " stages fit"
                }
            ),
        };
        Err(format_message!(
            "the kernel needs {needed} bytes of shared memory, and {self.target} has {available}\n\
             help: {help}"
        ))
    }
}

//! How many elements one instruction can move, and the registers that hold them.

use warpweave_layout::{Element, Layout, coalesce};

use crate::message::{Planned, each, ensure, tri};
use crate::plan::GlobalPart;
use crate::tensor::tv_layout::{axis_of, gcd};
use crate::tensor::{Fragment, TvLayout};
use crate::trace::Val;
use crate::trace::builder::fail;
use crate::trace::convert::unpack;
use crate::trace::raw::{Kind, Raw};

pub(super) const WIDEST_BYTES: usize = 16;

/// The largest number that divides every stride along `axis`, from leaf `first` on.
const fn common_step(layout: &Layout, first: usize, axis: usize, mut common: usize) -> usize {
    each!(i in layout.leaf_count() => {
        if i >= first && axis_of(layout.leaf(i)) == axis {
            common = gcd(common, layout.leaf(i).stride as usize);
        }
    });
    common
}

/// How many of a thread's values lie side by side in memory, in aligned groups of 16 bytes at most.
pub(super) const fn widest_vector(part: &GlobalPart, tv: &TvLayout) -> Planned<usize> {
    let [threads, values] = tri!(part.places(tv));
    let first = values.leaf(0);
    Ok(match part.unit_mode {
        Some(axis) if first.stride == 1 && axis_of(first) == axis => {
            let run = gcd(first.extent as usize, part.count_in(WIDEST_BYTES));
            common_step(&threads, 0, axis, common_step(&values, 1, axis, run))
        }
        _ => 1,
    })
}

impl GlobalPart {
    /// Refuses a layout whose threads would share a byte.
    pub(super) const fn check_pairs(&self, tv: &TvLayout) -> Planned<()> {
        ensure!(
            self.per_address() == 1 || tri!(widest_vector(self, tv)) > 1,
            "`{self.name}` holds {self.element}, two to a byte, and a thread's values lie at {tv.values}\n\
             help: give each thread pairs that lie side by side in the contiguous mode, as `coalesced` does"
        );
        Ok(())
    }

    /// The axis of a tile along which its elements are contiguous, if there is one.
    pub(crate) const fn contiguous_axis(&self) -> Option<usize> {
        let (Some(view), Some(unit)) = (&self.view(), self.unit_mode) else {
            return match self.unit_mode {
                Some(axis @ (0 | 1)) => Some(axis),
                _ => None,
            };
        };
        each!(axis in 2 => {
            if let Ok(mode) = coalesce(view.mode(axis)) && mode.leaf(0).stride == 1 && axis_of(mode.leaf(0)) == unit {
                return Some(axis);
            }
        });
        None
    }

    /// The same axis, or a refusal for `user`, which needs one.
    pub(super) const fn check_contiguous(&self, user: &str) -> Planned<usize> {
        match (self.contiguous_axis(), self.unit_mode) {
            (Some(axis), _) => Ok(axis),
            (None, Some(unit)) => Err(crate::format_message!(
                "{user} needs a tile that runs along mode {unit}, where `{self.name}` is contiguous, and this one does not\n\
                 help: take a `view` whose columns have the stride 1@{unit}"
            )),
            (None, None) => Err(crate::format_message!(
                "{user} needs a contiguous mode, and none of the strides of `{self.name}` is known to be 1\n\
                 help: declare it as ROW_MAJOR or COLUMN_MAJOR"
            )),
        }
    }

    /// Refuses padding, for a `user` that fills with zeros.
    pub(super) const fn check_unpadded(&self, user: &str) -> Planned<()> {
        ensure!(
            self.fill.to_bits() == 0,
            "{user} fills with zeros, and `{self.name}` is padded with another value\n\
             help: load it into registers, or mask the tile there with `clip`"
        );
        Ok(())
    }
}

pub(super) const fn check_width(bytes: usize, element: Element) -> Planned<usize> {
    let size = (element.bits() as usize).div_ceil(8);
    ensure!(
        bytes.is_power_of_two() && bytes >= size && bytes <= WIDEST_BYTES,
        "a vector of {element} has a power of two from {size} to 16 bytes, not {bytes}\n\
         help: `Via` counts bytes, not elements; `copy` picks the widest that fits"
    );
    Ok(8 * bytes / element.bits() as usize)
}

/// The elements in a vector of `bytes`, if `tv` can move such vectors to or from the tensor.
pub(super) const fn check_vectors(
    part: &GlobalPart,
    tv: &TvLayout,
    bytes: usize,
) -> Planned<usize> {
    let (count, name) = (tri!(check_width(bytes, part.element)), part.name);
    let widest = tri!(widest_vector(part, tv));
    if count == 1 {
        return Ok(1);
    }
    let along = axis_of(tv.values.leaf(0));
    let Some(_) = part.unit_mode else {
        return Err(crate::format_message!(
            "a copy of {bytes} bytes needs stride 1 in mode {along} of `{name}`, and none of its \
             strides is known to be 1\n\
             help: declare `{name}` as {}",
            if along == 1 {
                "ROW_MAJOR"
            } else {
                "COLUMN_MAJOR"
            }
        ));
    };
    let unit = tri!(part.check_contiguous("a copy of vectors"));
    let (rows, columns) = if unit == 0 {
        (count, 1usize)
    } else {
        (1, count)
    };
    ensure!(
        widest >= count,
        "a copy of {bytes} bytes needs {count} values side by side in mode {unit}, where `{name}` \
         is contiguous, but a thread's values {}\n\
         help: use the values ({rows},{columns})",
        if along == unit || tv.values() == 1 {
            "there are fewer"
        } else {
            "run along the strided mode"
        }
    );
    ensure!(
        part.alignment >= bytes,
        "a copy of {bytes} bytes needs that alignment, and `{name}` is declared with \
         {part.alignment}\n\
         help: declare it with `.aligned({bytes})`, or copy {part.alignment} bytes at a time"
    );
    Ok(count)
}

/// The fragment made of `vectors`, each the words of `count` elements.
pub(super) fn assemble<T>(
    tv: TvLayout,
    element: Element,
    count: usize,
    vectors: Vec<Vec<Raw>>,
) -> Fragment<T> {
    if count * element.bits() as usize >= 32 {
        return Fragment::from_words(tv, element, vectors.concat());
    }
    let elements = |words: &Vec<Raw>| match (element.bits(), count) {
        // Packing masks a lone byte, and ptxas would not see that extracting it does nothing.
        (8, 1) => vec![words[0].retagged(Kind::One(element))],
        _ => unpack(words[0], element).into_iter().take(count).collect(),
    };
    let values: Vec<Raw> = vectors.iter().flat_map(elements).collect();
    Fragment::from_raw(tv, element, &values)
}

/// The words of each `count` of a fragment's values. A vector of less than a word is in its low bits.
pub(super) fn vectors_of<T>(values: Fragment<T>, element: Element, count: usize) -> Vec<Vec<Raw>> {
    let data = values.data();
    if data.element != element {
        fail(format!(
            "this stores {} in a tensor of {element}\nhelp: `cast` the fragment",
            data.element
        ));
        return Vec::new();
    }
    let bits = count * element.bits() as usize;
    if bits >= 32 {
        return data
            .words
            .chunks(bits / data.words[0].kind.class().bits() as usize)
            .map(<[Raw]>::to_vec)
            .collect();
    }
    let shifted = |first: usize| {
        vec![(Val::<u32>::new(data.words[first / 32].retagged(Kind::U32)) >> (first % 32)).raw]
    };
    (0..data.tv.values() / count)
        .map(|index| shifted(index * bits))
        .collect()
}

//! The address of one element: loads, stores and atomics.

use std::marker::PhantomData;

use warpweave_ptx::{Atomic, Binary, Op, Order, RegClass, Space};

use super::builder::{fail, mark};
use super::convert::{pack, unpack};
use super::grid::in_block;
use super::memory::Access;
use super::raw::{Kind, Raw};
use super::{IntoIndex, IntoVal, U32, Val, space};
use crate::element::Element;
use crate::launch::MAX_RANK;

/// The address of an element in global or shared memory. Nothing checks its bounds on a GPU.
pub struct Pointer<T, S = space::Global> {
    pub(crate) address: Raw,
    pub(crate) element: Element,
    pub(crate) access: Access,
    /// False where the window that it came from has ended: it then reads zero and writes nothing.
    pub(crate) inside: Val<bool>,
    /// Its coordinate in a tensor, and that tensor's rank, for the simulator to check at each access.
    coordinate: Option<([Val<i32>; MAX_RANK], usize)>,
    marker: PhantomData<*const (T, S)>,
}

crate::handle!(Pointer<T, S>);

impl<T, S> Pointer<T, S> {
    pub(crate) fn new(address: Raw, element: Element, access: Access) -> Self {
        if element.bits() < 8 {
            fail(format!(
                "a single {element} has no address\nhelp: load a fragment whose threads hold pairs, or declare the tensor as u8"
            ));
        }
        Pointer {
            address,
            element,
            access,
            inside: true.into(),
            coordinate: None,
            marker: PhantomData,
        }
    }

    pub(crate) fn at_coordinate(self, coordinate: [Val<i32>; MAX_RANK], rank: usize) -> Self {
        // In a vector, the address tells as much.
        let coordinate = (rank > 1).then_some((coordinate, rank));
        Pointer { coordinate, ..self }
    }

    /// The address for an access.
    fn checked(self) -> Raw {
        if let Some((coordinate, rank)) = self.coordinate {
            let coords = coordinate[..rank]
                .iter()
                .map(|at| at.raw.operand())
                .collect();
            let address = self.address.address();
            self.inside.raw.emit_if(Op::InTensor { address, coords });
        }
        self.address
    }

    pub(crate) fn only_if(self, condition: Val<bool>) -> Self {
        Pointer {
            inside: self.inside & condition,
            ..self
        }
    }

    pub(crate) fn retyped<U>(self) -> Pointer<U, S> {
        Pointer::new(self.address, self.element, self.access).only_if(self.inside)
    }

    pub(crate) fn bytes(self) -> usize {
        (self.element.bits() as usize).div_ceil(8)
    }

    /// The address `count` elements further on in memory, whatever the tensor's layout.
    #[track_caller]
    pub fn offset(self, count: impl IntoIndex) -> Self {
        mark();
        let kind = self.address.kind;
        let bytes =
            (count.into().raw.cast(kind)).binary(Binary::Mul, Raw::bits(kind, self.bytes() as u64));
        Pointer {
            address: self.address.binary(Binary::Add, bytes),
            coordinate: None,
            ..self
        }
    }

    /// Reads the element.
    #[track_caller]
    pub fn load(self) -> Val<T> {
        mark();
        let words = (self.access).load(self.checked(), self.bytes(), self.element, self.inside);
        Val::new(unpack(words[0], self.element)[0])
    }

    /// Writes the element.
    #[track_caller]
    pub fn store(self, value: impl IntoVal<T>) {
        mark();
        let word = pack(&[self.written(value.into())], self.element);
        (self.access).store(self.checked(), self.bytes(), &[word], self.inside);
    }

    pub(crate) fn check_writable(self) {
        if self.access.order == Order::ReadOnly {
            fail("this writes to an input\nhelp: declare the tensor with `output`");
        }
    }

    fn written(self, value: Val<T>) -> Raw {
        self.check_writable();
        value.raw.cast(Kind::One(self.element))
    }

    /// The old value, or 0 where it does not run.
    fn atomic(self, kind: Atomic, value: Raw, order: Order) -> Raw {
        let (address, src) = (self.checked().address(), value.operand());
        let old = match self.inside.raw.known() {
            Some(1) => Raw::fresh(value.kind),
            _ => Raw::bits(value.kind, 0).copied(),
        };
        self.inside.raw.emit_if(Op::Atomic {
            kind,
            ty: value.kind.ptx(),
            space: self.access.space,
            dst: Some(old.reg()),
            address,
            src,
            order,
        });
        old
    }

    /// Adds atomically and returns the old value. It orders no other access: see
    /// [`fence_device`](super::fence_device).
    #[doc(alias = "atomicAdd")]
    #[track_caller]
    pub fn fetch_add(self, value: impl IntoVal<T>) -> Val<T> {
        mark();
        let value = self.written(value.into());
        check_adds_atomically(self.element);
        Val::new(self.atomic(Atomic::Add, value, Order::Relaxed))
    }

    /// Keeps the greater value, atomically, and returns the old one. Floats are in the order of
    /// `total_cmp`.
    #[track_caller]
    pub fn fetch_max(self, value: impl IntoVal<T>) -> Val<T> {
        mark();
        self.extreme([Atomic::Max, Atomic::Min], value.into())
    }

    /// Keeps the lesser value, as [`Pointer::fetch_max`] does the greater.
    #[track_caller]
    pub fn fetch_min(self, value: impl IntoVal<T>) -> Val<T> {
        mark();
        self.extreme([Atomic::Min, Atomic::Max], value.into())
    }

    /// Writes `new` if the element has the bits of `expected`, atomically, and returns the old value.
    #[track_caller]
    pub fn compare_exchange(self, expected: impl IntoVal<T>, new: impl IntoVal<T>) -> Val<T> {
        mark();
        let (expected, new) = (self.written(expected.into()), self.written(new.into()));
        let kind = Atomic::CompareExchange(expected.reg().into());
        let old = self.atomic(kind, new.retagged(integers(new.kind)[0]), Order::Relaxed);
        Val::new(old.retagged(new.kind))
    }

    fn extreme(self, [wanted, opposite]: [Atomic; 2], value: Val<T>) -> Val<T> {
        let value = self.written(value);
        if value.kind.is_integer() {
            return Val::new(self.atomic(wanted, value, Order::Relaxed));
        }
        // A positive float's bits compare as a signed integer, and a negative one's as an unsigned
        // integer in reverse.
        let [signed, unsigned] = integers(value.kind).map(|kind| value.retagged(kind));
        let positive = Val::<()>::new(signed).ge(Val::new(Raw::bits(signed.kind, 0)));
        let [by_sign, reversed] = [(positive, wanted, signed), (!positive, opposite, unsigned)]
            .map(|(chosen, kind, bits)| {
                (self.only_if(chosen).atomic(kind, bits, Order::Relaxed)).retagged(value.kind)
            });
        Val::new(positive.raw.select(by_sign, reversed))
    }
}

/// The signed and the unsigned integers as wide as `kind`.
fn integers(kind: Kind) -> [Kind; 2] {
    if kind.class() == RegClass::B64 {
        return [Kind::S64, Kind::U64];
    }
    if kind.class() != RegClass::B32 || kind.is_narrow() {
        fail(format!(
            "this atomic takes 32 or 64 bits, not {kind}\nhelp: keep the tensor in a wider type"
        ));
    }
    [Kind::S32, Kind::U32]
}

pub(crate) fn check_adds_atomically(element: Element) {
    if Kind::One(element).is_narrow() || element == Element::TF32 {
        fail(format!(
            "{element} has no atomics\nhelp: keep the tensor in a wider type"
        ));
    }
}

impl<T> Pointer<T> {
    /// The address in the global state space, for inline PTX.
    pub fn address(self) -> Val<u64> {
        Val::new(self.address.retagged(Kind::U64))
    }

    /// Asks L2 to fetch the element. At the start of a body it runs while a
    /// [dependent launch](crate::Plan::dependent_launch) still waits.
    #[track_caller]
    pub fn prefetch(self) {
        mark();
        let address = self.address.address();
        self.inside.raw.emit_if(Op::Prefetch { address });
    }
}

impl<T> Pointer<T, space::Shared> {
    /// The address in the shared state space, for inline PTX.
    pub fn address(self) -> Val<u32> {
        Val::new(self.address.retagged(Kind::U32))
    }

    /// The same element in the cluster's CTA `rank`. That CTA must have started and must not exit
    /// too soon: [`sync_cluster`](crate::sync_cluster) sees to both.
    #[doc(alias = "mapa", alias = "dsmem")]
    #[track_caller]
    pub fn in_block(self, rank: impl IntoIndex) -> Self {
        mark();
        Pointer {
            address: in_block(self.address, rank.into()),
            access: Access {
                space: Space::Cluster,
                ..self.access
            },
            ..self
        }
    }
}

impl Pointer<u32> {
    /// Counts one of `expected` arrivals, and tells whether it was the last, which also resets the
    /// counter to 0. The last arriver sees what every arriver wrote or had seen before arriving.
    #[track_caller]
    pub fn arrive(self, expected: Val<i32>) -> Val<bool> {
        mark();
        let last = (expected - 1).cast(U32);
        self.inside & Val::new(self.atomic(Atomic::Inc, self.written(last), Order::AcqRel)).eq(last)
    }
}

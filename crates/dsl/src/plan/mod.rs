//! The part of a kernel that can be refused for its layouts, and that rustc can check.

mod arguments;
mod compact;
pub(crate) mod convolution;
mod memory;
mod registers;
pub(crate) mod roles;
pub(crate) mod state;
pub(crate) mod tmem;

use std::cell::Cell;
use std::panic::Location;

use warpweave_layout::{Error, Layout, Text, layout};
use warpweave_ptx::{Needs, Target};

use crate::message::{Planned, ensure};
pub(crate) use arguments::GlobalPart;
pub use arguments::{
    C_ORDER, COLUMN_MAJOR, Dim, K_MAJOR, MN_MAJOR, ROW_MAJOR, STRIDED, Strides, Uniform,
};
pub(crate) use compact::Compact;
pub use convolution::ConvMode;
pub(crate) use memory::{
    PARTIAL_SUMS, REDUCTION, SCAN, STORE_BUFFERS, SharedPart, fits_a_register,
};
pub use roles::Role;
pub(crate) use state::{State, planned};
pub(crate) use tmem::TmemPart;

use crate::trace::builder::Line;

/// Stands for a refused tile. It holds any atom, so that what an author divides by is not 0.
pub(crate) const PLACEHOLDER_TILE: Layout = layout!((64,64):(64,1));

/// Declares a kernel's arguments, roles, shared memory, copies and MMAs, and checks them.
///
/// Every method is a `const fn` that returns a `Copy` handle for the body to use. After a mistake
/// the handles are placeholders, and [`Kernel::build`](crate::Kernel::build) returns the first error.
pub struct Plan {
    state: Cell<State>,
    pub(crate) refusal: Cell<Option<(Text, Line)>>,
    panics: bool,
}

impl Plan {
    /// A plan whose first mistake becomes the error of [`Kernel::build`](crate::Kernel::build).
    pub const fn new(target: Target) -> Plan {
        Plan {
            state: Cell::new(State::new(target)),
            refusal: Cell::new(None),
            panics: false,
        }
    }

    /// A plan for a `const` item: it panics at its first mistake, which rustc reports.
    pub const fn fixed(target: Target) -> Plan {
        Plan {
            panics: true,
            ..Plan::new(target)
        }
    }

    /// The GPUs that the kernel is for.
    pub const fn target(&self) -> Target {
        self.state.get().target
    }

    /// Refuses the kernel, in words made by [`format_message!`](crate::format_message).
    ///
    /// # Panics
    /// If the plan is [`Plan::fixed`].
    #[track_caller]
    pub const fn refuse(&self, message: Text) {
        assert!(!self.panics, "{}", message.as_str());
        if self.refusal.get().is_none() {
            self.refusal.replace(Some((message, Location::caller())));
        }
    }

    /// The layout that an operation of the algebra gave, or a refusal. `layout!(p, ..)` calls it.
    #[track_caller]
    pub const fn check(&self, result: Result<Layout, Error>) -> Layout {
        match result {
            Ok(layout) => layout,
            Err(error) => self.or_placeholder(Err(error.text()), PLACEHOLDER_TILE),
        }
    }

    /// Groups CTAs into clusters of this many along M and N.
    #[track_caller]
    pub const fn cluster(&self, shape: [usize; 2]) {
        const fn check(state: &State, shape: [usize; 2]) -> Planned<()> {
            ensure!(
                !state.cluster_is_used,
                "the cluster is declared after a scheduler or a multicast that depends on it\n\
                 help: call `cluster` first"
            );
            let blocks = shape[0].saturating_mul(shape[1]);
            ensure!(
                matches!(blocks, 1..=8),
                "a cluster has 1 to 8 blocks, and {shape} has {blocks}\n\
                 help: use a cluster such as 2x1 or 2x2"
            );
            match blocks {
                1 => Ok(()),
                _ => available(
                    state.target,
                    Needs::CLUSTER,
                    "a cluster",
                    "use a cluster of 1x1",
                ),
            }
        }
        self.commit(
            State {
                cluster: shape,
                ..self.state()
            },
            check(&self.state(), shape),
            (),
        );
    }

    /// Lets the kernel set itself up while the previous one on its stream is finishing. It still
    /// waits for that one before it reads or writes global memory.
    #[track_caller]
    pub const fn dependent_launch(&self) {
        let state = State {
            dependent_launch: true,
            ..self.state()
        };
        let planned = available(
            state.target,
            Needs::DEPENDENT_LAUNCH,
            "dependent launch",
            "leave it out",
        );
        self.commit(state, planned, ());
    }

    /// The cluster's shape, which can no longer change.
    pub(crate) const fn settled_cluster(&self) -> [usize; 2] {
        self.state
            .replace(State {
                cluster_is_used: true,
                ..self.state()
            })
            .cluster
    }

    pub(crate) const fn state(&self) -> State {
        self.state.get()
    }

    /// Keeps `state` and returns the result, or refuses and returns `placeholder`.
    #[track_caller]
    pub(crate) const fn commit<T: Copy>(
        &self,
        state: State,
        planned: Planned<T>,
        placeholder: T,
    ) -> T {
        if planned.is_ok() {
            self.state.replace(state);
        }
        self.or_placeholder(planned, placeholder)
    }

    #[track_caller]
    pub(crate) const fn or_placeholder<T: Copy>(&self, planned: Planned<T>, placeholder: T) -> T {
        match planned {
            Ok(value) => value,
            Err(message) => {
                self.refuse(message);
                placeholder
            }
        }
    }
}

/// Refuses `what` on a target that lacks it.
pub(crate) const fn available(
    target: Target,
    needs: Needs,
    what: &str,
    otherwise: &str,
) -> Planned<()> {
    ensure!(
        needs.met_by(target) || target.capability().0 <= needs.target.capability().0,
        "{what} does not exist on {target}; only {needs.target} has it\n\
         help: plan for {needs.target}, or {otherwise}"
    );
    ensure!(
        needs.met_by(target),
        "{what} does not exist on {target}; the oldest target that has it is {needs.target}\n\
         help: plan for {needs.target}, or {otherwise}"
    );
    Ok(())
}

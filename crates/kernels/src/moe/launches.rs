//! Checks an expert layer, and records its launches.

use super::Gate;
use super::kernel::{Key, UNROLLED_ROUTES, VECTOR};
use crate::element::Element::{self, BF16, F16, F32, S32, S64};
use crate::gemm::{Activation, Grouping, Matrix, Operands, Order, WeightForm, record_within};
use crate::launch::{Args, Buffer, Error, Executor, MAX_EXTENT, Sequence, Slot, View};

/// All of a call but its buffers.
#[derive(Clone, Copy, PartialEq, Hash)]
pub(super) struct Layer {
    pub(super) x: Matrix,
    pub(super) w13: WeightForm,
    pub(super) w2: WeightForm,
    pub(super) has_biases: [bool; 2],
    pub(super) gate: Gate,
    pub(super) top_k: usize,
    pub(super) y: Matrix,
}

pub(super) struct Slots {
    pub(super) x: Slot,
    pub(super) w13: Slot,
    pub(super) w2: Slot,
    pub(super) w13_bias: Option<Slot>,
    pub(super) w2_bias: Option<Slot>,
    pub(super) ids: Slot,
    pub(super) weights: Slot,
    pub(super) y: Slot,
}

/// The experts, K and N.
fn shape(form: WeightForm) -> [usize; 3] {
    match form {
        WeightForm::Dense(_, matrix) => [matrix.batches, matrix.rows, matrix.columns],
        WeightForm::Packed(packing) => [packing.batches, packing.k, packing.n],
    }
}

/// Gives a GEMM's operands the layer's names, if its B is `weights`.
pub(super) fn of(weights: &str) -> impl Fn(Error) -> Error {
    move |mut error| {
        if let Error::Argument { name, .. } = &mut error {
            match name.as_str() {
                "a" => *name = "x".into(),
                "b" => *name = weights.into(),
                "bias" => *name = format!("{weights}_bias"),
                _ => {}
            }
        }
        error
    }
}

/// 16 if all of `offsets`, in elements of `slot`, are multiples of 16 bytes from an aligned start.
fn alignment(slot: Slot, offsets: usize) -> usize {
    let buffer = Buffer::from(slot);
    let bytes = offsets.wrapping_mul(buffer.element.bits() as usize / 8) | buffer.misalignment();
    if bytes.is_multiple_of(16) { 16 } else { 1 }
}

fn element(slot: Slot) -> Element {
    Buffer::from(slot).element
}

/// Of a row-major matrix.
fn view(matrix: Matrix) -> View {
    View::strided([matrix.rows, matrix.columns], [matrix.pitch, 1]).offset(matrix.offset)
}

/// A row-major matrix in scratch memory, whose rows are aligned.
fn rows_of(sequence: &mut Sequence, ty: Element, [rows, width]: [usize; 2]) -> (Slot, Matrix) {
    let matrix = Matrix::row_major(rows, width).with_pitch(width.next_multiple_of(VECTOR));
    let bytes = (2 * rows).saturating_mul(matrix.pitch);
    (sequence.scratch(ty, bytes), matrix)
}

fn gemm(
    into: (&mut Sequence, &Executor),
    operands: Operands<'_>,
    named: &[(&str, Slot)],
    bias: Option<Slot>,
) -> Result<(), Error> {
    match bias {
        Some(bias) => record_within(
            into,
            &operands.bias(bias),
            &[named, &[("bias", bias)]].concat(),
        ),
        None => record_within(into, &operands, named),
    }
}

impl Layer {
    /// Returns the number of routes.
    fn check(&self, slots: &Slots) -> Result<usize, Error> {
        let (x, y, ty) = (self.x, self.y, element(slots.x));
        let of_stack = |form| matches!(form, WeightForm::Dense(..)).then_some(ty);
        for (name, slot, types) in [
            ("x", slots.x, &[BF16, F16][..]),
            ("y", slots.y, &[ty]),
            ("w13", slots.w13, of_stack(self.w13).as_slice()),
            ("w2", slots.w2, of_stack(self.w2).as_slice()),
            ("topk_ids", slots.ids, &[S32, S64]),
            ("topk_weights", slots.weights, &[F32, BF16, F16]),
        ] {
            if !types.is_empty() && !types.contains(&element(slot)) {
                let types: Vec<_> = types.iter().map(|ty| ty.name()).collect();
                let why = format!(
                    "holds {}, but must hold {}",
                    element(slot),
                    types.join(" or ")
                );
                return Err(Error::argument(name, why));
            }
        }
        let ([experts, h, gated], [others, i, width]) = (shape(self.w13), shape(self.w2));
        for (what, (first, one), (second, other)) in [
            ("the number of experts", ("w13", experts), ("w2", others)),
            ("H", ("x", x.columns), ("w13", h)),
            ("H", ("x", x.columns), ("w2", width)),
            ("H", ("x", x.columns), ("y", y.columns)),
            ("2I", ("w13", gated), ("w2", i.saturating_mul(2))),
            ("the number of tokens", ("x", x.rows), ("y", y.rows)),
        ] {
            if one != other {
                return Err(Error::Sizes(format!(
                    "{what} is {one} in `{first}` but {other} in `{second}`"
                )));
            }
        }
        self.gate.check()?;
        if matches!(self.w13, WeightForm::Packed(packing) if packing.gated)
            && self.gate != Gate::SWIGLU
        {
            let why = format!("is packed for SwiGLU, but the gate is {:?}", self.gate);
            return Err(Error::argument("w13", why));
        }
        if experts == 0 {
            return Err(Error::argument("w13", "has no experts"));
        }
        if x.batches != 1 || y.batches != 1 || y.order != Order::RowMajor {
            return Err(Error::argument(
                "y",
                "must be one row-major matrix, and `x` one matrix",
            ));
        }
        let (routes, most) = (x.rows.saturating_mul(self.top_k), MAX_EXTENT / 2);
        if self.top_k == 0 || routes > most {
            let why = format!(
                "is {} for {} tokens; it is at least 1, and their product at most {most}",
                self.top_k, x.rows
            );
            return Err(Error::argument("top_k", why));
        }
        for (name, slot) in [("topk_ids", slots.ids), ("topk_weights", slots.weights)] {
            let held = Buffer::from(slot).bytes() * 8 / element(slot).bits() as usize;
            if held != routes {
                let why = format!(
                    "has {held} values, but {} tokens with {} experts each need {routes}",
                    x.rows, self.top_k
                );
                return Err(Error::argument(name, why));
            }
        }
        Ok(routes)
    }

    pub(super) fn record(
        &self,
        slots: &Slots,
        sequence: &mut Sequence,
        executor: &Executor,
    ) -> Result<(), Error> {
        let (routes, ty, [experts, i, h]) = (self.check(slots)?, element(slots.x), shape(self.w2));
        let (tokens, top_k) = (self.x.rows, self.top_k);
        if tokens == 0 || h == 0 {
            return Ok(());
        }
        let [ends, sources, rows] =
            [experts, routes, routes].map(|count| sequence.scratch(S32, 4 * count));
        let [hidden, products] = [i, h].map(|width| rows_of(sequence, ty, [routes, width]));

        let sort = Key::Sort {
            ids: element(slots.ids),
            alignment: alignment(slots.ids, 0),
        };
        let args = Args::new()
            .input("ids", slots.ids, [routes])
            .output("ends", ends, [experts])
            .output("tokens", sources, [routes])
            .output("rows", rows, [routes]);
        sequence.launch(&sort.kernel(executor)?, args.dim("top_k", top_k))?;

        let is_fused = match self.w13 {
            WeightForm::Dense(..) => self.gate == Gate::SWIGLU && i.is_multiple_of(8),
            WeightForm::Packed(packing) => packing.gated,
        };
        let first = match is_fused {
            true => hidden,
            false => rows_of(sequence, ty, [routes, 2 * i]),
        };
        let mut up = Operands::with_weights((slots.x, self.x), (slots.w13, self.w13), first)
            .grouped(Grouping::M, ends)
            .gather_a(sources);
        if is_fused {
            up = up.activation(Activation::Silu).gated();
        }
        let named = [
            ("a", slots.x),
            ("b", slots.w13),
            ("d", first.0),
            ("group_ends", ends),
            ("a_rows", sources),
        ];
        gemm((sequence, executor), up, &named, slots.w13_bias).map_err(of("w13"))?;
        if !is_fused && i > 0 {
            self.record_gate((sequence, executor), first, hidden)?;
        }

        let down = Operands::with_weights(hidden, (slots.w2, self.w2), products)
            .grouped(Grouping::M, ends);
        let named = [
            ("a", hidden.0),
            ("b", slots.w2),
            ("d", products.0),
            ("group_ends", ends),
        ];
        gemm((sequence, executor), down, &named, slots.w2_bias).map_err(of("w2"))?;

        let combine = Key::Combine {
            element: ty,
            weights: element(slots.weights),
            unrolled: top_k.div_ceil(top_k.div_ceil(UNROLLED_ROUTES)),
            alignment: alignment(slots.y, self.y.pitch | self.y.offset),
        };
        let pitch = products.1.pitch;
        let in_vectors = View::strided([routes, VECTOR, pitch / VECTOR], [pitch, 1, VECTOR]);
        let args = Args::new()
            .input("products", products.0, in_vectors)
            .input("rows", rows, [tokens, top_k])
            .input("weights", slots.weights, [tokens, top_k])
            .output("y", slots.y, view(self.y));
        sequence.launch(&combine.kernel(executor)?, args)
    }

    fn record_gate(
        &self,
        (sequence, executor): (&mut Sequence, &Executor),
        (both, of_both): (Slot, Matrix),
        (hidden, of_hidden): (Slot, Matrix),
    ) -> Result<(), Error> {
        let (
            Gate {
                alpha,
                beta,
                limit,
                interleaved,
            },
            i,
        ) = (self.gate, of_hidden.columns);
        let mut args = Args::new()
            .input("both", both, view(of_both))
            .output("hidden", hidden, view(of_hidden))
            .scalar("alpha", alpha)
            .scalar("beta", beta)
            .scalar("limit", limit);
        if !interleaved {
            let second = Matrix {
                columns: i,
                ..of_both
            }
            .with_offset(i);
            args = args.input("values", both, view(second));
        }
        let key = Key::Gate {
            element: element(hidden),
            interleaved,
            alignment: alignment(both, if interleaved { 0 } else { i }),
        };
        sequence.launch(&key.kernel(executor)?, args)
    }
}

//! `matmul` and `linear`: PyTorch's shapes and strides as the library's operands.

use pyo3::prelude::*;
use warpweave_kernels::element::Element;
use warpweave_kernels::gemm::{Activation, Matrix, Operands, Order, Problem, WeightForm};
use warpweave_kernels::launch::Error;

use crate::array::{Array, dtype};
use crate::call::{Call, deferred};
use crate::error::{raise, type_error, value_error};
use crate::modes::{self, Mode, Shape, extents, size};
use crate::operand::{
    BLOCK, activation_named, addressed, contiguous, input_type, output_type, require_type,
};
use crate::weights::Weights;

/// The shape of a product, by PyTorch's rules.
struct Product {
    is_linear: bool,
    batches: Vec<usize>,
    /// None for the side of an operand that is a vector.
    m: Option<usize>,
    n: Option<usize>,
    k: usize,
    /// Whether one B serves all batches, so that they are more rows of A.
    tall: bool,
}

impl Product {
    fn new(names: [&str; 2], a: &[Mode], b: &[Mode], is_linear: bool) -> PyResult<Product> {
        let refuse = |why: &str| {
            let ([first, second], a, b) = (names, Shape(a), Shape(b));
            value_error(format!(
                "`{first}` has the shape {a} and `{second}` {b}: {why}"
            ))
        };
        if a.is_empty() || b.is_empty() {
            return Err(refuse("both need at least one dimension"));
        }
        if is_linear && b.len() > 2 {
            return Err(refuse("a weight has one or two dimensions"));
        }
        let (oriented, k) = (b_modes(b, is_linear), a[a.len() - 1].extent);
        let (of_b, [depth, n]) = oriented.split_last_chunk().expect("it has two modes");
        if depth.extent != k {
            return Err(refuse(&format!(
                "K is {k} in one and {} in the other",
                depth.extent
            )));
        }
        let of_a = &a[..a.len().saturating_sub(2)];
        Ok(Product {
            is_linear,
            batches: modes::common_shape(of_a, of_b)
                .ok_or_else(|| refuse("their batch dimensions do not broadcast"))?,
            m: (a.len() > 1).then(|| a[a.len() - 2].extent),
            n: (b.len() > 1).then_some(n.extent),
            k,
            tall: size(of_b) == 1,
        })
    }

    fn batched(&self, last: impl IntoIterator<Item = usize>) -> Vec<usize> {
        self.batches.iter().copied().chain(last).collect()
    }

    /// A, or its block scales, which have `depth` in place of K.
    fn a(&self, modes: &[Mode], depth: usize) -> Option<Matrix> {
        let modes = modes::broadcast(modes, &self.batched([self.m.unwrap_or(1), depth]))?;
        modes::matrix(&modes, self.tall, Order::RowMajor)
    }

    /// B, or its block scales.
    fn b(&self, modes: &[Mode]) -> Option<Matrix> {
        let mut modes = b_modes(modes, self.is_linear);
        if !self.tall {
            modes = modes::broadcast(&modes, &self.batched(extents(&modes[modes.len() - 2..])))?;
        }
        modes::matrix(&modes, false, Order::ColumnMajor)
    }

    /// C or D, whose shape is `shape`.
    fn d(&self, modes: &[Mode], shape: &[usize]) -> Option<Matrix> {
        let mut modes = modes::broadcast(modes, shape)?;
        modes.extend(self.n.is_none().then_some(Mode::UNIT));
        if self.m.is_none() {
            modes.insert(modes.len() - 1, Mode::UNIT);
        }
        modes::matrix(&modes, self.tall, Order::RowMajor)
    }

    /// `modes` with all the batches, if they are those of matrices.
    fn expanded(&self, modes: &[Mode]) -> Vec<usize> {
        self.batched(extents(&modes[modes.len().saturating_sub(2)..]))
    }
}

/// B's modes, ending with K and N.
fn b_modes(modes: &[Mode], is_linear: bool) -> Vec<Mode> {
    match *modes {
        [k] => vec![k, Mode::UNIT],
        [n, k] if is_linear => vec![k, n],
        _ => modes.to_vec(),
    }
}

/// The scales of A and of B.
enum Scales<'py> {
    /// For each, one value for each row or column, or one for all.
    Vectors([Option<Array<'py>>; 2]),
    Blocks([(Array<'py>, Matrix); 2]),
}

impl<'py> Scales<'py> {
    fn new(
        call: &Call<'_, 'py>,
        product: &Product,
        [a, b]: [&[Mode]; 2],
        given: [Option<&Bound<'py, PyAny>>; 2],
    ) -> PyResult<Self> {
        const NAMES: [&str; 2] = ["scale_a", "scale_b"];
        if let [None, None] = given {
            return Ok(Scales::Vectors([None, None]));
        }
        let arrays = [
            call.optional(NAMES[0], given[0])?,
            call.optional(NAMES[1], given[1])?,
        ];
        for (name, array) in NAMES.iter().zip(&arrays) {
            array
                .iter()
                .try_for_each(|array| require_type(name, array, &[Element::F32]))?;
        }
        let (rows, n) = (extents(&a[..a.len() - 1]), product.n.unwrap_or(1));
        let with_last = |last| rows.iter().copied().chain([last]).collect::<Vec<_>>();
        let depth = product.k.div_ceil(BLOCK);
        let vectors = [
            [rows.clone(), with_last(1)],
            [
                vec![n],
                if product.is_linear {
                    vec![n, 1]
                } else {
                    vec![1, n]
                },
            ],
        ];
        let mut blocks = [with_last(depth), extents(b)];
        blocks[1]
            .iter_mut()
            .rev()
            .take(2)
            .for_each(|extent| *extent = extent.div_ceil(BLOCK));

        let shapes = arrays
            .each_ref()
            .map(|array| array.as_ref().map(|array| extents(&array.modes)));
        let is_vector = |side: usize| {
            shapes[side].as_ref().is_none_or(|shape| {
                shape.iter().all(|&extent| extent == 1) || vectors[side].contains(shape)
            })
        };
        let wrong = (0..2).find(|&side| !is_vector(side));
        match (wrong, arrays) {
            (None, [Some(of_a), _])
                if !product.tall && size(&of_a.modes) > product.m.unwrap_or(1) =>
            {
                Err(value_error(format!(
                    "`scale_a` has the shape {}, but with batches of `b` all batches share their scales",
                    Shape(&of_a.modes)
                )))
            }
            (None, [of_a, of_b]) => {
                let vector = |name, array: Option<_>| {
                    array.map(|array| contiguous(call, name, array)).transpose()
                };
                Ok(Scales::Vectors([
                    vector(NAMES[0], of_a)?,
                    vector(NAMES[1], of_b)?,
                ]))
            }
            (_, [Some(of_a), Some(of_b)]) if shapes.iter().flatten().eq(&blocks) => {
                Ok(Scales::Blocks([
                    addressed(
                        call,
                        (NAMES[0], of_a),
                        |modes| product.a(modes, depth),
                        |modes| product.expanded(modes),
                    )?,
                    addressed(
                        call,
                        (NAMES[1], of_b),
                        |modes| product.b(modes),
                        |modes| product.expanded(modes),
                    )?,
                ]))
            }
            (Some(side), _) => Err(value_error(format!(
                "`{}` has the shape {:?}, but must have one value, or the shape {:?} or {:?}; block scales have the shapes {:?} and {:?}",
                NAMES[side],
                shapes[side].as_deref().unwrap_or_default(),
                vectors[side][0],
                vectors[side][1],
                blocks[0],
                blocks[1]
            ))),
        }
    }

    fn bind<'a>(&'a self, mut operands: Operands<'a>) -> Operands<'a> {
        match self {
            Scales::Blocks([(a, of_a), (b, of_b)]) => {
                operands.block_scales((a.buffer(), *of_a), (b.buffer(), *of_b))
            }
            Scales::Vectors([a, b]) => {
                operands = match a {
                    Some(a) if size(&a.modes) == 1 => operands.tensor_scale_a(a.buffer()),
                    Some(a) => operands.scale_a(a.buffer()),
                    None => operands,
                };
                match b {
                    Some(b) if size(&b.modes) == 1 => operands.tensor_scale_b(b.buffer()),
                    Some(b) => operands.scale_b(b.buffer()),
                    None => operands,
                }
            }
        }
    }
}

/// What `_gemm.py` documents. With `is_linear`, `b` is N×K, or `Weights`. If it `prepares`, it
/// computes nothing and returns the names of kernels, which are chosen by any `measure`.
#[pyfunction]
#[expect(clippy::too_many_arguments, reason = "they are the Python call's")]
pub(crate) fn gemm<'py>(
    framework: &Bound<'py, PyAny>,
    is_linear: bool,
    a: &Bound<'py, PyAny>,
    b: &Bound<'py, PyAny>,
    bias: Option<&Bound<'py, PyAny>>,
    c: Option<&Bound<'py, PyAny>>,
    scale_a: Option<&Bound<'py, PyAny>>,
    scale_b: Option<&Bound<'py, PyAny>>,
    activation: Option<&str>,
    alpha: f64,
    mut beta: f64,
    out_dtype: Option<&str>,
    fast_accumulation: bool,
    allow_tf32: Option<bool>,
    prepares: bool,
    measure: Option<Py<PyAny>>,
) -> PyResult<Bound<'py, PyAny>> {
    let names = if is_linear {
        ["x", "weight"]
    } else {
        ["a", "b"]
    };
    let (activation, gated) = activation_named(activation)?;
    let (call, a) = Call::new(framework, names[0], a)?;
    let layer = b.cast::<Weights>().ok().map(Bound::get);
    let (b, b_modes, form, inputs) = match layer {
        Some(layer) => {
            let (experts, n, k) = layer.shape();
            if experts != 1 {
                return Err(value_error(format!(
                    "`weight` is a stack of {experts} experts: use `grouped_mm` or `moe`"
                )));
            }
            let (form, bytes) = layer.on_device(&call, names[0], a.element, gated)?;
            (
                bytes,
                vec![Mode::new(n, 0), Mode::new(k, 0)],
                Some(form),
                [a.element; 2],
            )
        }
        None => {
            let b = call.array(names[1], b)?;
            let (inputs, modes) = (
                input_type(&call, names, [a.element, b.element], allow_tf32)?,
                b.modes.to_vec(),
            );
            (b, modes, None, inputs)
        }
    };
    let product = Product::new(names, &a.modes, &b_modes, is_linear)?;
    if gated && !product.n.is_some_and(|n| n.is_multiple_of(16)) {
        let n = product.n.unwrap_or(1);
        return Err(value_error(format!(
            "N is {n}, but SwiGLU needs a multiple of 16"
        )));
    }
    let whole = product.batched(product.m.into_iter().chain(product.n));
    let width = product.n.map(|n| if gated { n / 2 } else { n });
    let shape = product.batched(product.m.into_iter().chain(width));
    let scales = Scales::new(&call, &product, [&a.modes, &b_modes], [scale_a, scale_b])?;

    let is_scaled = form.is_some() || bias.is_some() || scale_a.is_some() || scale_b.is_some();
    let output = output_type(
        a.element,
        out_dtype,
        is_scaled || activation != Activation::Identity,
    )?;
    let own_bias = layer
        .filter(|_| bias.is_none())
        .map(|layer| layer.bias_on_device(&call));
    let own_bias = own_bias.transpose()?.flatten();
    let (mut bias, mut c) = (call.optional("bias", bias)?, call.optional("c", c)?);
    if let Some(c) = &c {
        if modes::broadcast(&c.modes, &shape).is_none() {
            return Err(value_error(format!(
                "`c` has the shape {}, which does not broadcast to the result's {shape:?}",
                Shape(&c.modes)
            )));
        }
        if c.element != output {
            return Err(type_error(format!(
                "`c` holds {}, but the result holds {}",
                dtype(c.element),
                dtype(output)
            )));
        }
    }
    if let Some(given) = bias.take() {
        let n = product.n.unwrap_or(1);
        let is_vector = given
            .modes
            .last()
            .is_some_and(|last| last.extent == n && size(&given.modes) == n);
        if product.n.is_none() && size(&given.modes) != 1
            || product.n.is_some() && modes::broadcast(&given.modes, &whole).is_none()
        {
            return Err(value_error(format!(
                "`bias` has the shape {}, but N is {n} and the result has the shape {shape:?}",
                Shape(&given.modes)
            )));
        }
        let own = if a.width() > 1 { a.element } else { output };
        if given.element != own && given.element != Element::F32 {
            return Err(type_error(format!(
                "`bias` holds {}, but must hold {} or float32",
                dtype(given.element),
                dtype(own)
            )));
        }
        if size(&given.modes) == 1 && !is_vector {
            let shape: Vec<_> = (1..given.modes.len()).map(|_| 1).chain([n]).collect();
            bias = Some(call.compact("bias", &given, &shape)?);
        } else if is_vector {
            bias = Some(contiguous(&call, "bias", given)?);
        } else if gated {
            return Err(value_error(format!(
                "`bias` has the shape {}, but with SwiGLU it is one vector",
                Shape(&given.modes)
            )));
        } else if prepares {
            // One row of it would be a vector, which needs other kernels.
            return Err(value_error(format!(
                "`bias` has the shape {}, but a prepared layer's is one vector: pass a matrix as `c`",
                Shape(&given.modes)
            )));
        } else {
            // The library's bias is a vector. Any other is added as C.
            let sum = match c.filter(|_| beta != 0.0) {
                Some(c) => call.array("bias", &c.object.mul(beta)?.add(&given.object)?)?,
                None => given,
            };
            (c, beta) = (Some(sum), 1.0);
        }
    }

    let expanded = |modes: &[Mode]| product.expanded(modes);
    let (a, of_a) = addressed(
        &call,
        (names[0], a),
        |modes| product.a(modes, product.k),
        expanded,
    )?;
    let (b, form) = match form {
        Some(form) => (b, form),
        None => {
            let (b, of_b) = addressed(&call, (names[1], b), |modes| product.b(modes), expanded)?;
            (b, WeightForm::Dense(inputs[1], of_b))
        }
    };
    let c = c
        .map(|c| {
            addressed(
                &call,
                ("c", c),
                |modes| product.d(modes, &shape),
                |_| shape.clone(),
            )
        })
        .transpose()?;
    let d = call.empty(&shape, output)?;
    let of_d = product
        .d(&d.modes, &shape)
        .filter(|_| d.writable && d.element == output);
    let of_d = of_d.ok_or_else(|| {
        type_error(format!(
            "the framework of `{}` gives no writable array of {}",
            names[0],
            dtype(output)
        ))
    })?;

    // SAFETY: the array is new, so nothing else refers to its memory.
    #[allow(unsafe_code)]
    let (first, result) = (
        (a.buffer().cast(inputs[0]), of_a),
        (unsafe { d.buffer_mut() }, of_d),
    );
    let mut operands = Operands::with_weights(first, (b.buffer(), form), result);
    if gated {
        operands = operands.gated();
    }
    operands = scales
        .bind(operands)
        .alpha(alpha)
        .activation(activation)
        .fast_accumulation(fast_accumulation);
    if let Some(bias) = &bias {
        operands = operands.bias(bias.buffer());
    } else if let Some(bytes) = &own_bias {
        operands = operands.bias(bytes.buffer().cast(Element::F32));
    }
    if let Some((c, of_c)) = &c {
        operands = operands.c(beta, (c.buffer(), *of_c));
    }
    if prepares {
        let layer = operands.problem().map_err(raise)?;
        return prepare(&call, layer, measure)?.into_pyobject(framework.py());
    }
    call.run(|gemm| gemm.run(operands))?;
    Ok(d.object)
}

/// `measure` gets a number of rows, and gives the seconds of a call with as many.
fn prepare(
    call: &Call<'_, '_>,
    layer: Problem,
    measure: Option<Py<PyAny>>,
) -> PyResult<Vec<String>> {
    let kernels = call.run(|gemm| match measure {
        None => gemm.prepare(&layer, 1..=layer.m),
        Some(measure) => gemm.prepare_timed(&layer, 1..=layer.m, |_, plan| {
            let seconds = |py: Python<'_>| measure.bind(py).call1((plan.problem().m,))?.extract();
            Python::attach(seconds)
                .map_err(|error| deferred(error, Error::Kernel("no time".into())))
        }),
    })?;
    Ok(kernels.iter().map(ToString::to_string).collect())
}

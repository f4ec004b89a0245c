//! Every float, and every integer less every zero point, at every place in a word.

use warpweave_kernels::element::Element::{self, *};
use warpweave_kernels::launch::{Args, Buffer, BufferMut, Device};
use warpweave_kernels::{
    Body, Dyn, Kernel, Plan, ROW_MAJOR, Registers, Target, Type, Widening, element,
};

const fn widening(p: &Plan, from: Element, to: Element) -> (Widening<Dyn>, Registers<Dyn>) {
    let operand = p.operand_a(Type::dynamic(to), p.threads(128), [64, 32]);
    (p.widening(Type::dynamic(from), operand), operand)
}

/// Sets the bits of value number `index`.
fn put(widening: &Widening<Dyn>, words: &mut [u32], index: usize, field: u32) {
    for bit in (0..8).filter(|bit| field >> bit & 1 == 1) {
        let at = widening.bit(index, bit);
        words[at / 32] |= 1 << (at % 32);
    }
}

const fn widen(p: Plan, from: Element, to: Element, has_zeros: bool) -> Kernel<impl Body> {
    let (widening, operand) = widening(&p, from, to);
    let [panels, length, rows, depth] = p.dims(["panels", "length", "rows", "depth"]);
    let words = p.input(
        warpweave_kernels::U32,
        "words",
        &[panels, length],
        ROW_MAJOR,
    );
    let zeros = p.input(operand.ty(), "zeros", &[rows], ROW_MAJOR);
    let wide = p.output(operand.ty(), "wide", &[rows, depth], ROW_MAJOR);
    let tiles = p.persistent(wide, [64, widening.panel()[1]]);
    p.body(move || {
        tiles.for_each(|tile| {
            let words = words.load((tile.m / 16, 0), widening.words);
            let zeros = has_zeros.then(|| zeros.load((tile.m, 0), operand.per_row()));
            for slice in 0..widening.slices() {
                wide.store((tile.m, slice * 32), widening.run(words, slice, zeros));
            }
        })
    })
}

#[expect(unsafe_code, reason = "a GPU cannot check an author's own kernel")]
fn check(device: &Device, from: Element, to: Element, has_zeros: bool) {
    let (bits, target) = (from.bits() as usize, device.target());
    let (widening, _) = widening(&Plan::new(target), from, to);
    let (count, depth) = (1usize << bits, widening.panel()[1]);
    let least = if matches!(from, S4 | S8) {
        -(count as i64) / 2
    } else {
        0
    };
    // Rows run through the zero points, then the values, then the steps between neighbours.
    let points = if has_zeros { count + 1 } else { 1 };
    let rows = points * count * if bits == 8 && has_zeros { 1 } else { 16 };
    let zero = |row: usize| {
        if has_zeros {
            least + (row % points) as i64
        } else {
            0
        }
    };
    let value = |[row, column]: [usize; 2]| {
        least + ((row / points + column * (row / points / count + 1)) % count) as i64
    };

    let places: Vec<_> = (0..16 * depth)
        .map(|index| widening.coordinate(index))
        .collect();
    let mut words = vec![0u32; rows * depth * bits / 32];
    for index in 0..rows * depth {
        let [row, column] = places[index % places.len()];
        let field = value([index / places.len() * 16 + row, column]) as u32 % count as u32;
        put(&widening, &mut words, index, field);
    }
    let bytes = |count| vec![0u8; count * to.bits() as usize / 8];
    let (mut zeros, mut wide) = (bytes(rows), bytes(rows * depth));
    (0..rows).for_each(|row| element::write(to, &mut zeros, row, zero(row) as f64));
    let args = Args::new()
        .input("words", &words, [rows / 16, 128])
        .input("zeros", Buffer::from(&zeros).cast(to), [rows])
        .output("wide", BufferMut::from(&mut wide).cast(to), [rows, depth]);
    let kernel = widen(Plan::new(target), from, to, has_zeros)
        .build()
        .unwrap();
    // SAFETY: the kernel reaches memory only through tensors, which clip each access.
    unsafe { device.run(&kernel, args) }.unwrap();
    for index in 0..rows * depth {
        let (value, zero) = (value([index / depth, index % depth]), zero(index / depth));
        let expected = match element::is_float(from) {
            true => element::read(from, &[value as u8], 0),
            false => (value - zero) as f64,
        };
        let found = element::read(to, &wide, index);
        assert!(
            found == expected || !expected.is_finite(),
            "{from} {value} less {zero}, as {to}: {found}"
        );
    }
}

const fn widen_scaled(
    p: Plan,
    [from, of_scales, to]: [Element; 3],
    is_down: bool,
) -> Kernel<impl Body> {
    let (widening, operand) = widening(&p, from, to);
    let [panels, length, rows, depth] = p.dims(["panels", "length", "rows", "depth"]);
    let (word, scale) = (warpweave_kernels::U32, Type::dynamic(of_scales));
    let words = p.input(word, "words", &[panels, length], ROW_MAJOR);
    let scales = p.input(scale, "scales", &[rows], ROW_MAJOR);
    let wide = p.output(operand.ty(), "wide", &[rows, depth], ROW_MAJOR);
    let tiles = p.persistent(wide, [64, widening.panel()[1]]);
    p.body(move || {
        tiles.for_each(|tile| {
            let words = words.load((tile.m / 16, 0), widening.words);
            let scales = [scales.load((tile.m, 0), operand.of(scale).per_row())];
            for slice in 0..widening.slices() {
                let products = match is_down {
                    true => widening.run_scaled_down(words, slice, &scales),
                    false => widening.run_scaled(words, slice, None, &scales),
                };
                wide.store((tile.m, slice * 32), products);
            }
        })
    })
}

/// Each row has another scale: a code of e4m3, times `factor`.
#[expect(unsafe_code, reason = "a GPU cannot check an author's own kernel")]
fn check_scaled(
    device: &Device,
    types @ [from, of_scales, to]: [Element; 3],
    factor: f64,
    is_down: bool,
) {
    let (bits, rows) = (from.bits() as usize, 256);
    let (widening, _) = widening(&Plan::new(device.target()), from, to);
    let depth = widening.panel()[1];
    let code = |[row, column]: [usize; 2]| ((3 * row + column) % (1 << bits)) as u8;
    let mut words = vec![0u32; rows * depth * bits / 32];
    for index in 0..rows * depth {
        let [row, column] = widening.coordinate(index % (16 * depth));
        let field = code([index / (16 * depth) * 16 + row, column]);
        put(&widening, &mut words, index, field.into());
    }
    let headroom = f64::from(if is_down {
        Widening::<Dyn>::HEADROOM
    } else {
        1.0
    });
    let scale = |row: usize| element::read(E4M3, &[row as u8], 0) * factor;
    let mut scales = vec![0u8; rows * of_scales.bits() as usize / 8];
    let mut wide = vec![0u8; 2 * rows * depth];
    (0..rows).for_each(|row| element::write(of_scales, &mut scales, row, scale(row)));
    let args = Args::new()
        .input("words", &words, [rows / 16, 128])
        .input("scales", Buffer::from(&scales).cast(of_scales), [rows])
        .output("wide", BufferMut::from(&mut wide).cast(to), [rows, depth]);
    let kernel = widen_scaled(Plan::new(device.target()), types, is_down);
    // SAFETY: the kernel reaches memory only through tensors, which clip each access.
    unsafe { device.run(&kernel.build().unwrap(), args) }.unwrap();
    for index in 0..rows * depth {
        let value = element::read(from, &[code([index / depth, index % depth])], 0);
        let (product, mut rounded) = (value * scale(index / depth) / headroom, [0; 2]);
        element::write(to, &mut rounded, 0, product);
        let expected = if from == E2M1 {
            product
        } else {
            element::read(to, &rounded, 0)
        };
        let found = element::read(to, &wide, index);
        assert!(
            found == expected || !product.is_finite(),
            "{from} {value} times {of_scales} {}, as {to}: {found}",
            scale(index / depth)
        );
    }
}

fn every_pair(device: &Device) {
    for to in [F16, BF16] {
        for from in [E2M1, E4M3, E5M2] {
            check(device, from, to, false);
        }
        for from in [E2M1, E4M3, E5M2, S4, U4, S8, U8] {
            check_scaled(device, [from, to, to], 1.0 / 256.0, false);
        }
        check_scaled(device, [E2M1, E4M3, to], 1.0, true);
    }
    // Scales on both sides of 2, within a warp too, and near both ends of bf16's range.
    for (from, exponent) in [S4, U4, S8, U8]
        .into_iter()
        .flat_map(|from| [-110, -8, 0, 1, 117].map(|exponent| (from, exponent)))
    {
        check_scaled(device, [from, BF16, BF16], 2f64.powi(exponent), true);
    }
    for (from, to) in [S4, U4, S8, U8]
        .into_iter()
        .flat_map(|from| [S8, F16, BF16].map(|to| (from, to)))
    {
        if from.bits() < to.bits() {
            check(device, from, to, false);
            check(device, from, to, true);
        }
    }
}

#[test]
fn scales_of_the_wrong_types_are_refused() {
    for (of_scales, words) in [
        ([BF16, E4M3], "both bf16 and e4m3"),
        ([F16, F16], "s4 cannot be scaled down by f16"),
    ] {
        let p = Plan::new(Target::Sm90a);
        let (widening, operand) = widening(&p, S4, BF16);
        let kernel = p.body(move || {
            let scales = of_scales.map(|ty| operand.of(Type::dynamic(ty)).per_row().filled(0.0));
            widening.run_scaled_down(widening.words.filled(0.0), 0, &scales);
        });
        let error = kernel.build().unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn every_conversion_is_exact() {
    every_pair(&Device::simulator(Target::Sm90a));
}

#[test]
#[ignore = "needs a GPU"]
fn every_conversion_is_exact_on_the_gpu() {
    every_pair(&Device::gpu().unwrap());
}

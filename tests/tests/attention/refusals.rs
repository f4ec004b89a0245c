//! Calls that are refused, and what they are told.

use warpweave_kernels::Target;
use warpweave_kernels::attention::{Append, Attention, Gradients, Heads, Tiling};
use warpweave_kernels::element::{bf16, e4m3, f16};

const Q: Heads = Heads::new(2, 5, 4, 64);
const KV: Heads = Heads::new(2, 7, 2, 64);
static X: [bf16; 1 << 13] = [bf16::ONE; 1 << 13];

fn refusal_on(target: Target, attention: Attention<'_>, heads: Heads) -> String {
    let mut o = vec![bf16::ZERO; X.len()];
    let outcome = attention.forward(&mut crate::simulator(target), (&mut o, heads), None);
    assert!(o.iter().all(|&value| value == bf16::ZERO));
    outcome.unwrap_err().to_string()
}

fn refusal(attention: Attention<'_>) -> String {
    refusal_on(Target::Sm90a, attention, Q)
}

fn of(q: Heads, k: Heads, v: Heads) -> Attention<'static> {
    Attention::new((&X, q), (&X, k), (&X, v))
}

#[test]
fn shapes_that_disagree_are_both_named() {
    let other = Heads::new;
    for (attention, message) in [
        (
            of(other(2, 5, 3, 64), KV, KV),
            "`q` has 3 heads, which is not a multiple of the 2 of `k`",
        ),
        (
            of(Q, other(2, 7, 2, 32), KV),
            "the head size is 32 in `k` but 64 in `q`",
        ),
        (
            of(Q, KV, other(2, 6, 2, 64)),
            "the number of tokens is 6 in `v` but 7 in `k`",
        ),
        (
            of(Q, other(3, 7, 2, 64), other(3, 7, 2, 64)),
            "the batch size is 3 in `k` but 2 in `q`",
        ),
        (
            of(Q, KV, other(2, 7, 2, 32)),
            "the head size is 64 in `o` but 32 in `v`",
        ),
        (
            of(Q, KV, KV).lengths(&[1, 2, 3]),
            "`lengths` has 3 elements, and needs 2: one for each sequence",
        ),
        (
            of(Q, KV, KV).sinks(&[0f32]),
            "`sinks` has 1 elements, and needs 4: one for each query head",
        ),
        (
            of(Q, KV, KV).pages(&[0; 3], [3, 1]),
            "`pages` has the extents [3, 1], and needs a row for each of 2 sequences",
        ),
        (
            of(Q, KV, KV).ragged_queries(&[0, 2, 5], 3),
            "`q` has 2 batches, and with `query_offsets` it has 1",
        ),
    ] {
        assert_eq!(refusal(attention), message);
    }
}

#[test]
fn what_no_kernel_takes_is_refused() {
    let (sized, halves) = (|size| Heads::new(1, 2, 1, size), [f16::ONE; KV.len()]);
    for (attention, message) in [
        (
            of(sized(20), KV, KV),
            "`q` has a head size of 20; in bf16 it must be a multiple of 8 up to 256",
        ),
        (
            of(sized(264), KV, KV),
            "`q` has a head size of 264; in bf16 it must be a multiple of 8 up to 256",
        ),
        (
            of(Q.with_strides([1400, 260, 64]), KV, KV),
            "`q` has a token stride of 260, and needs a multiple of 8",
        ),
        (
            Attention::new((&X, Q), (&halves, KV), (&halves, KV)),
            "`k` holds f16, but `q` holds bf16",
        ),
        (
            of(Q, KV, KV).lengths(&[1i64, 2]),
            "`lengths` holds s64, and must hold s32",
        ),
        (
            of(Q, KV, KV).scale(f32::NAN),
            "`scale` is NaN, and must be finite",
        ),
        (
            of(Q, KV, KV).soft_cap(0.0),
            "`soft_cap` is 0, and must be positive and finite",
        ),
        (
            of(Q, KV, KV).cache_scales(2.0, 1.0),
            "`k` holds bf16, and only e4m3 has scales",
        ),
        (
            of(Q, KV, KV).appended(1),
            "`appended` counts from `lengths`, which the call lacks",
        ),
        (
            of(Q, KV, KV).lengths(&[1, 2]).lengths(&[1, 2]),
            "`lengths` is given twice",
        ),
        (
            of(Q, KV, KV).tensor("slopes", &[0f32], [1]),
            "`slopes` is a variant's tensor, and the call has no variant",
        ),
    ] {
        assert_eq!(refusal(attention), message);
    }
    let large = Heads::new(2, 70, 2, 64);
    assert!(
        refusal(of(Q, large, large)).ends_with("needs 17920 elements, but its buffer holds 8192")
    );
    assert!(
        refusal(of(Q, KV, KV).tiling(Tiling::wgmma(96, 64)))
            .ends_with("a warpgroup for each 64 queries")
    );
    assert_eq!(
        refusal_on(Target::Sm75, of(Q, KV, KV), Q),
        "attention needs sm_80 or later, and this is sm_75"
    );
    let cache = vec![e4m3::default(); KV.len()];
    let narrow = Attention::new((&X, Q), (&cache, KV), (&cache, KV));
    assert_eq!(
        refusal_on(Target::Sm80, narrow, Q),
        "an e4m3 cache needs sm_89 or later, and this is sm_80"
    );
}

#[test]
fn a_cache_has_no_backward_pass_and_takes_its_own_heads() {
    let executor = &mut crate::simulator(Target::Sm90a);
    let [mut dq, mut dk, mut dv] = [(); 3].map(|()| X.to_vec());
    let gradients = Gradients {
        o: ((&X).into(), Q),
        lse: (&[0f32; 40]).into(),
        d_o: ((&X).into(), Q),
        dq: ((&mut dq).into(), Q),
        dk: ((&mut dk).into(), KV),
        dv: ((&mut dv).into(), KV),
    };
    let error = of(Q, KV, KV)
        .lengths(&[1, 2])
        .backward(executor, gradients)
        .unwrap_err();
    assert_eq!(
        error.to_string(),
        "`lengths` belongs to a KV cache, which has no backward pass"
    );
    let append = Append::new((&X, Q), (&mut dk, KV), &[0, 0]);
    let error = append.run(executor).unwrap_err();
    assert_eq!(
        error.to_string(),
        "the number of heads is 4 in `new` but 2 in `cache`"
    );
}

//! `warpweave list`, `ptx` and `export`.

use std::io::{BufWriter, Write};
use std::path::PathBuf;

use anyhow::ensure;
use clap::Args;
use serde::Serialize;
use warpweave_kernels::element::Element;
use warpweave_kernels::gemm::{
    Catalogue, Choice, Description, Grouping, Order, Quantization, Scales, Split,
};
use warpweave_kernels::launch::Built;
use warpweave_ptx::Target;

use crate::atomic;
use crate::console::note;
use crate::flags::{self, Dtype, Orders};

#[derive(Args)]
pub(crate) struct ListArgs {
    /// A name, ours or CUTLASS's, or a pattern in which * is any text; a fragment needs no *
    pattern: Option<String>,
    /// Only kernels for these targets
    #[arg(long, value_name = "TARGETS", value_delimiter = ',')]
    arch: Vec<Target>,
    /// Only kernels whose A has one of these types, or with a format such as w4a16 or nvfp4
    #[arg(long, value_name = "TYPES", value_delimiter = ',')]
    dtype: Vec<Dtype>,
    /// Only kernels whose D has one of these types
    #[arg(long, value_name = "TYPES", value_delimiter = ',', value_parser = flags::output_type)]
    out_dtype: Vec<Element>,
    /// Every value of each field that the pattern leaves open, not just the usual ones
    #[arg(long)]
    all: bool,
    /// Print an array of objects, with every field of each kernel
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub(crate) struct KernelArgs {
    /// The kernel's name, as `warpweave list` or CUTLASS gives it
    name: String,
    /// Write to this file instead
    #[arg(long, short, value_name = "FILE")]
    out: Option<PathBuf>,
}

#[derive(Serialize)]
struct Entry {
    name: String,
    arch: &'static str,
    a: &'static str,
    b: &'static str,
    c: Option<&'static str>,
    d: &'static str,
    accumulator: &'static str,
    microscaling: Option<String>,
    quantization: Option<String>,
    block_scales: bool,
    grouping: Option<String>,
    gathered: bool,
    gated: bool,
    orders: String,
    tile: [usize; 3],
    cluster: [usize; 2],
    stages: usize,
    schedule: String,
    store: String,
    swapped: bool,
    stream_k: bool,
    split_k: bool,
    fast_accumulation: bool,
    dependent_launch: bool,
    evict_b: bool,
    clipped: bool,
    padded: bool,
    lean: bool,
    scale_a: bool,
    scale_b: bool,
    tensor_scale_a: bool,
    tensor_scale_b: bool,
    bias: bool,
    bias_element: Option<&'static str>,
    activation: Option<&'static str>,
}

impl From<Description> for Entry {
    fn from(kernel: Description) -> Self {
        Self {
            name: kernel.to_string(),
            arch: kernel.target.name(),
            a: kernel.a.element.name(),
            b: kernel.b.element.name(),
            c: kernel.c.map(Element::name),
            d: kernel.d.name(),
            accumulator: kernel.accumulator.name(),
            microscaling: kernel.microscaling.map(|format| format.to_string()),
            quantization: kernel.quantization.map(|kind| kind.to_string()),
            block_scales: kernel.block_scales,
            grouping: kernel.grouping.map(|mode| mode.to_string()),
            gathered: kernel.gathered,
            gated: kernel.fusion.gated,
            orders: Orders::of(&kernel).to_string(),
            tile: kernel.tile,
            cluster: kernel.cluster,
            stages: kernel.stages,
            schedule: kernel.schedule.to_string(),
            store: kernel.store.to_string(),
            swapped: kernel.swapped,
            stream_k: kernel.split == Split::StreamK,
            split_k: kernel.split == Split::Cluster,
            fast_accumulation: kernel.fast_accumulation,
            dependent_launch: kernel.dependent_launch,
            evict_b: kernel.evict_b,
            clipped: kernel.clipped,
            padded: kernel.padded,
            lean: kernel.lean,
            scale_a: kernel.fusion.scale_a,
            scale_b: kernel.fusion.scale_b,
            tensor_scale_a: kernel.fusion.tensor_scale_a,
            tensor_scale_b: kernel.fusion.tensor_scale_b,
            bias: kernel.fusion.bias,
            bias_element: kernel.fusion.bias_element.map(Element::name),
            activation: kernel.fusion.activation.name(),
        }
    }
}

/// The kernels that `text` selects. As in cutlass_profiler, what is no whole name is a fragment.
pub(crate) fn matching(text: &str) -> anyhow::Result<Catalogue> {
    let text = text.trim();
    if text.contains('*') {
        return Ok(Catalogue::matching(text)?);
    }
    let as_name = named(text);
    if as_name.is_err() {
        let fragment = Catalogue::matching(&format!("*{text}*"))?;
        if fragment.iter().next().is_some() {
            return Ok(fragment);
        }
    }
    Ok(Catalogue::matching(&as_name?.to_string())?)
}

/// The one kernel of that name. For a name of CUTLASS's, says which kernel stands in for it.
fn named(name: &str) -> anyhow::Result<Description> {
    let Choice {
        description,
        reason,
        ..
    } = name.parse()?;
    description.check()?;
    if reason != Choice::from(description).reason {
        note(format_args!("note: {description}: {reason}"));
    }
    Ok(description)
}

/// The quantized and grouped kernels that a list with no pattern has after those of `plain`.
fn usual_variants(plain: &Catalogue) -> Vec<Catalogue> {
    let mut usual = plain.clone();
    (usual.c, usual.d_orders, usual.splits) =
        (vec![None], vec![Order::RowMajor], vec![Split::Tiles]);
    if usual.d.is_empty() {
        usual.d = vec![Element::BF16];
    }
    if usual.a.is_empty() {
        usual.a = vec![Element::BF16, Element::E4M3, Element::S8];
    }
    let mut lists = vec![usual; 3];
    lists[0].groupings = vec![Some(Grouping::M), Some(Grouping::K)];
    (lists[1].block_scales, lists[1].groupings) = (vec![true], vec![None, Some(Grouping::M)]);
    let scales = [
        Scales::Columns,
        Scales::Groups(128),
        Scales::Groups(32),
        Scales::Groups(16),
    ];
    lists[2].quantizations = scales
        .map(|scales| Some(Quantization::new(scales, false)))
        .into();
    lists.truncate(if plain.quantizations.is_empty() { 3 } else { 1 });
    lists
}

pub(crate) fn list(args: ListArgs, out: &mut dyn Write) -> anyhow::Result<()> {
    let pattern = args.pattern.as_deref().unwrap_or("*");
    let mut catalogue = matching(pattern)?;
    (catalogue.targets, catalogue.d) = (args.arch, args.out_dtype);
    let inputs =
        |dtype: &Dtype| [Element::BF16, Element::F16].map(|usual| dtype.activations(usual));
    catalogue.a = args.dtype.iter().flat_map(inputs).collect();
    if args.dtype.iter().any(|dtype| dtype.scales(None).is_some()) {
        let quantization = |dtype: &Dtype| {
            dtype
                .scales(None)
                .map(|scales| Quantization::new(scales, false))
        };
        for kind in args.dtype.iter().map(quantization) {
            if !catalogue.quantizations.contains(&kind) {
                catalogue.quantizations.push(kind);
            }
        }
    }
    catalogue.exhaustive = args.all;
    let variants = if args.pattern.is_none() {
        usual_variants(&catalogue)
    } else {
        Vec::new()
    };
    let (mut out, mut count) = (BufWriter::new(out), 0);
    let is_wanted = |kernel: &Description| {
        args.dtype.is_empty() || args.dtype.iter().any(|dtype| dtype.suits(kernel))
    };
    let lists = [&catalogue].into_iter().chain(&variants);
    for kernel in lists.flat_map(Catalogue::iter).filter(is_wanted) {
        match args.json {
            true => {
                let before = if count == 0 { "[" } else { "," };
                write!(
                    out,
                    "{before}\n{}",
                    serde_json::to_string(&Entry::from(kernel))?
                )?;
            }
            false => writeln!(out, "{kernel}")?,
        }
        count += 1;
    }
    if args.json {
        writeln!(out, "{}", if count == 0 { "[]" } else { "\n]" })?;
    }
    out.flush()?;
    ensure!(count > 0, "no kernel matches `{pattern}`");
    Ok(())
}

pub(crate) fn ptx(args: KernelArgs, out: &mut dyn Write) -> anyhow::Result<()> {
    args.print(|kernel| kernel.ptx().to_owned(), out)
}

pub(crate) fn export(args: KernelArgs, out: &mut dyn Write) -> anyhow::Result<()> {
    args.print(Built::export, out)
}

impl KernelArgs {
    fn print(&self, text: fn(&Built) -> String, out: &mut dyn Write) -> anyhow::Result<()> {
        let text = text(&named(&self.name)?.build()?);
        match &self.out {
            Some(path) => atomic::write(path, text),
            None => Ok(writeln!(out, "{}", text.trim_end())?),
        }
    }
}

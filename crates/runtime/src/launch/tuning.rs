//! The kernels that were measured to be fastest, and the file that keeps them.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::ErrorKind;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Device, Error};
use crate::{file, versioned};

const FILE: versioned::Format = versioned::Format {
    name: "warpweave-tuning",
    version: 2,
};

/// The only operator of version 1, whose entries have a key of their own.
const GEMM: &str = "gemm";
/// The words that version 1 has in a kernel's name, apart from orders and from sizes such as `2x1` and `g128`.
const FIRST_WORDS: &str = "sm80 sm86 sm89 sm90 sm90a \
    void u1 s4 u4 s8 u8 s32 e4m3 e5m2 f16 bf16 tf32 f32 f64 \
    cooperative pingpong tma direct packed percolumn zeros \
    blockscales swapped streamk fastaccum pdl scalea scaleb bias relu gelu silu";

/// By device, then by problem.
type Entries = BTreeMap<String, BTreeMap<String, Tuned>>;

/// For each operator, kind of device and problem, the kernel that was fastest. An operator spells its
/// own problems and kernels.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TuningTable {
    #[serde(rename = "devices")]
    gemm: Entries,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    operators: BTreeMap<String, Entries>,
}

/// An entry of a [`TuningTable`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Tuned {
    /// The kernel's name.
    pub kernel: String,
    /// Into how many parts a launch splits its reduction; 0 if the operator has no such choice.
    pub splits: usize,
    /// The time that it took.
    pub microseconds: f64,
}

impl Tuned {
    /// An entry for a kernel that took `seconds`.
    pub fn new(kernel: impl Display, splits: usize, seconds: f64) -> Tuned {
        // JSON has no NaN, and an entry without a number could not be read back.
        let microseconds = Some((seconds * 1e9).round() / 1e3).filter(|time| time.is_finite());
        Tuned {
            kernel: kernel.to_string(),
            splits,
            microseconds: microseconds.unwrap_or(0.0),
        }
    }

    /// Whether a reader of version 1 can parse this GEMM kernel's name.
    fn has_only_first_words(&self) -> bool {
        self.kernel.split('_').all(|word| {
            let size = word
                .trim_start_matches("multistage")
                .trim_start_matches('g');
            FIRST_WORDS.split(' ').any(|first| first == word)
                || word.chars().all(|letter| matches!(letter, 't' | 'n'))
                || size.split('x').all(|number| number.parse::<u16>().is_ok())
        })
    }
}

impl Device {
    /// What devices that share tuning entries have in common. GPUs of one name can differ in their
    /// number of SMs, as when one is partitioned.
    pub fn kind(&self) -> String {
        match self {
            Device::Gpu { gpu, .. } => format!("{}, {} SMs", gpu.name, gpu.sm_count),
            Device::Simulator(_) => self.to_string(),
        }
    }
}

impl TuningTable {
    /// The entry of `operator` for `problem` on devices like `device`.
    pub fn get(&self, operator: &str, device: &Device, problem: impl Display) -> Option<&Tuned> {
        self.of(operator)?
            .get(&device.kind())?
            .get(&problem.to_string())
    }

    /// Sets the entry of `operator` for `problem` on devices like `device`.
    pub fn insert(&mut self, operator: &str, device: &Device, problem: impl Display, tuned: Tuned) {
        let entries = match operator {
            GEMM => &mut self.gemm,
            _ => self.operators.entry(operator.into()).or_default(),
        };
        entries
            .entry(device.kind())
            .or_default()
            .insert(problem.to_string(), tuned);
    }

    /// All entries of `operator`.
    pub fn entries(&self, operator: &str) -> impl Iterator<Item = &Tuned> {
        self.of(operator)
            .into_iter()
            .flat_map(Entries::values)
            .flat_map(BTreeMap::values)
    }

    fn of(&self, operator: &str) -> Option<&Entries> {
        match operator {
            GEMM => Some(&self.gemm),
            _ => self.operators.get(operator),
        }
    }

    /// Reads a tuning file. `check` says what is wrong with the entries of the caller's operator.
    ///
    /// # Errors
    /// If the file is missing, damaged or of a newer version, or `check` refuses it.
    pub fn load(
        path: impl AsRef<Path>,
        check: impl Fn(&TuningTable) -> Result<(), String>,
    ) -> Result<TuningTable, Error> {
        let path = path.as_ref();
        let bytes =
            std::fs::read(path).map_err(|error| match error.kind() == ErrorKind::NotFound {
                true => "does not exist".into(),
                false => format!("cannot be read: {error}"),
            });
        bytes
            .and_then(|bytes| parse(&bytes, &check))
            .map_err(|why| refuse(path, why))
    }

    /// Adds these entries to the file at `path`, which is created if need be. Its other entries stay,
    /// even if several threads or processes save at once. A reader sees the old file or the new.
    ///
    /// # Errors
    /// If [`TuningTable::load`] would refuse the file there, or it cannot be replaced. It is left as it is.
    pub fn save(
        &self,
        path: impl AsRef<Path>,
        check: impl Fn(&TuningTable) -> Result<(), String>,
    ) -> Result<(), Error> {
        let path = path.as_ref();
        let merge = |old: Option<&[u8]>| {
            let mut merged = old
                .map(|old| parse(old, &check))
                .transpose()?
                .unwrap_or_default();
            extend(&mut merged.gemm, &self.gemm);
            for (operator, entries) in &self.operators {
                extend(
                    merged.operators.entry(operator.clone()).or_default(),
                    entries,
                );
            }
            let is_first = merged.operators.is_empty()
                && merged.entries(GEMM).all(Tuned::has_only_first_words);
            let version = if is_first { 1 } else { 2 };
            Ok(versioned::Format { version, ..FILE }.write(&merged))
        };
        file::update(path, merge)
            .unwrap_or_else(|error| Err(format!("cannot be written: {error}")))
            .map_err(|why| refuse(path, why))
    }
}

fn extend(all: &mut Entries, more: &Entries) {
    for (device, entries) in more {
        all.entry(device.clone())
            .or_default()
            .extend(entries.clone());
    }
}

fn parse(
    bytes: &[u8],
    check: &impl Fn(&TuningTable) -> Result<(), String>,
) -> Result<TuningTable, String> {
    let json = str::from_utf8(bytes).map_err(|error| format!("is not UTF-8 text: {error}"))?;
    // Editors on Windows add a byte-order mark.
    let table = FILE.read(json.trim_start_matches('\u{feff}'))?;
    check(&table).map_err(|why| format!("is damaged: {why}"))?;
    Ok(table)
}

fn refuse(path: &Path, why: String) -> Error {
    Error::File(format!("the tuning file {} {why}", path.display()))
}

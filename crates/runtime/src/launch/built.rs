//! A kernel that is ready to launch, simulate or export.

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use warpweave_ptx::{ParamKind, Program, ReadError, ReadOptions, Target, Version};

use super::{Error, MAX_RANK, Parameter, Recipe};
use crate::{element, spelled, versioned};

const EXPORT: versioned::Format = versioned::Format {
    name: "warpweave-kernel",
    version: 2,
};

/// A traced kernel with its launch recipe.
#[derive(Clone, Serialize, Deserialize)]
pub struct Built {
    name: String,
    entry: String,
    #[serde(with = "spelled")]
    target: Target,
    ptx_version: (u8, u8),
    recipe: Recipe,
    ptx: String,
    #[serde(skip)]
    program: Option<Program>,
    /// What the PTX of an imported kernel reads as, once it has been simulated.
    #[serde(skip)]
    read: OnceLock<Result<Program, ReadError>>,
}

impl Built {
    /// Joins instructions with their recipe, and prints them.
    ///
    /// # Errors
    /// If the program's target lacks an instruction, or the recipe does not fit the program.
    pub fn new(program: Program, recipe: Recipe) -> Result<Built, Error> {
        let refused = |error: warpweave_ptx::Error| {
            Error::Kernel(match error.location() {
                Some(location) => format!("{error}\n  at {location}"),
                None => error.to_string(),
            })
        };
        let Version(major, minor) = program.check().map_err(refused)?;
        check_recipe(&recipe)
            .and_then(|()| check_program(&recipe, &program))
            .map_err(Error::Recipe)?;
        Ok(Built {
            name: program.name.clone(),
            entry: program.entry(),
            target: program.target,
            ptx_version: (major, minor),
            recipe,
            ptx: program.to_ptx().map_err(refused)?,
            program: Some(program),
            read: OnceLock::new(),
        })
    }

    /// The kernel's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The kernel's symbol in its PTX.
    pub fn entry(&self) -> &str {
        &self.entry
    }

    /// The GPUs that it is for.
    pub fn target(&self) -> Target {
        self.target
    }

    /// The kernel as PTX.
    pub fn ptx(&self) -> &str {
        &self.ptx
    }

    /// The version of the PTX ISA that it needs.
    pub fn ptx_version(&self) -> Version {
        Version(self.ptx_version.0, self.ptx_version.1)
    }

    /// How to launch it.
    pub fn recipe(&self) -> &Recipe {
        &self.recipe
    }

    /// Its instructions. An imported kernel has only their PTX.
    pub fn program(&self) -> Option<&Program> {
        self.program.as_ref()
    }

    /// The instructions to simulate: those that were traced, or else those of its PTX.
    pub(crate) fn instructions(&self) -> Result<&Program, Error> {
        if let Some(program) = &self.program {
            return Ok(program);
        }
        let read = self.read.get_or_init(|| {
            let mut options = ReadOptions::default();
            (options.entry, options.shared_bytes) =
                (Some(self.entry.clone()), self.recipe.shared_bytes);
            (options.block, options.cluster) =
                (Some([self.recipe.threads, 1, 1]), Some(self.recipe.cluster));
            Program::read(&self.ptx, &options)
        });
        read.as_ref()
            .map_err(|error| Error::Simulation(warpweave_sim::Fault::unreadable(error)))
    }

    /// The PTX and the recipe as versioned JSON: enough to launch the kernel from any language.
    /// It has the oldest version that can hold the recipe.
    pub fn export(&self) -> String {
        let is_new = |parameter| {
            matches!(
                parameter,
                &(Parameter::Im2colMap(_) | Parameter::EdgeMap(_))
            )
        };
        let version = 1 + u32::from(self.recipe.parameters.iter().any(is_new));
        versioned::Format { version, ..EXPORT }.write(self)
    }

    /// Reads what [`Built::export`] wrote. The kernel can be launched and simulated.
    ///
    /// # Errors
    /// If the text is damaged, of another format, or of a newer version.
    pub fn import(json: &str) -> Result<Built, Error> {
        let built: Built = EXPORT
            .read(json)
            .map_err(|why| Error::File(format!("the export {why}")))?;
        check_recipe(&built.recipe).map_err(Error::Recipe)?;
        Ok(built)
    }
}

impl std::fmt::Debug for Built {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Built")
            .field("name", &self.name)
            .field("target", &self.target)
            .finish_non_exhaustive()
    }
}

fn check_recipe(recipe: &Recipe) -> Result<(), String> {
    let tensors = recipe.tensors.iter().map(|tensor| &tensor.name);
    let scalars = recipe.scalars.iter().map(|scalar| &scalar.name);
    for names in [
        tensors.collect::<Vec<_>>(),
        scalars.collect(),
        recipe.dims.iter().collect(),
    ] {
        if let Some(index) = (0..names.len()).find(|&index| names[..index].contains(&names[index]))
        {
            return Err(format!("`{}` is declared twice", names[index]));
        }
    }
    for tensor in &recipe.tensors {
        let (name, rank) = (&tensor.name, tensor.extents.len());
        if rank > MAX_RANK {
            return Err(format!(
                "`{name}` has {rank} modes; the limit is {MAX_RANK}"
            ));
        }
        if let Some(mode) = tensor.unit_mode.filter(|&mode| mode >= rank) {
            return Err(format!(
                "the unit mode of `{name}` is {mode}, but it has {rank} modes"
            ));
        }
        if !tensor.alignment.is_power_of_two() {
            return Err(format!(
                "the alignment of `{name}` is {}, not a power of two",
                tensor.alignment
            ));
        }
    }
    if let Some(scalar) = recipe
        .scalars
        .iter()
        .find(|scalar| !element::is_scalar(scalar.element))
    {
        return Err(format!(
            "`{}` is {}, which cannot be passed by value",
            scalar.name, scalar.element
        ));
    }
    if recipe
        .cluster
        .iter()
        .any(|blocks| !(1..=16).contains(blocks))
    {
        return Err(format!(
            "the cluster is {:?}; each extent must be 1 to 16",
            recipe.cluster
        ));
    }
    Ok(())
}

fn check_program(recipe: &Recipe, program: &Program) -> Result<(), String> {
    let ours = (recipe.threads, recipe.cluster, recipe.shared_bytes);
    let theirs = (program.threads, program.cluster, program.shared_bytes);
    if ours != theirs {
        return Err(format!(
            "its threads, cluster and shared bytes are {ours:?}, but the program's are {theirs:?}"
        ));
    }
    let wide = |name: &str| {
        recipe
            .scalars
            .iter()
            .any(|scalar| scalar.name == name && scalar.element.bits() > 32)
    };
    let kind = |parameter: &Parameter| match parameter {
        Parameter::Address(_) | Parameter::Workspace(_) | Parameter::S64(_) => ParamKind::B64,
        Parameter::Scalar(name) if wide(name) => ParamKind::B64,
        Parameter::Scalar(_) | Parameter::S32(_) | Parameter::U32(_) => ParamKind::B32,
        Parameter::TensorMap(_) | Parameter::Im2colMap(_) | Parameter::EdgeMap(_) => {
            ParamKind::TensorMap
        }
    };
    let ours: Vec<_> = recipe.parameters.iter().map(kind).collect();
    let theirs: Vec<_> = program.params.iter().map(|param| param.kind).collect();
    if ours != theirs {
        return Err(format!(
            "it passes {ours:?}, but the program takes {theirs:?}"
        ));
    }
    Ok(())
}

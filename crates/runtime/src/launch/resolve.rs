//! Evaluates a recipe for given sizes.

use warpweave_layout::Element;
use warpweave_ptx as ptx;

use super::bind::Values;
use super::{EdgeMap, Error, Im2colMap, Parameter, TensorMap};

/// The most CTAs that CUDA allows along each axis of a grid.
const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];

/// Where the tensor map of an empty tensor points: aligned, and never mapped.
const DUMMY_ADDRESS: u64 = 256;

/// A launch, but for its addresses and scalars.
pub(super) struct Resolved {
    pub(super) grid: [u32; 3],
    pub(super) workspace_bytes: usize,
    pub(super) zeroed_bytes: usize,
    /// Empty if the grid is.
    pub(super) parameters: Vec<Value>,
}

/// A parameter. Tensors and scalars are numbered as in the recipe.
pub(super) enum Value {
    Address(usize),
    Workspace(u64),
    Integer(i64),
    Scalar(usize),
    Map(Map),
}

pub(super) struct Map {
    /// None for an empty tensor.
    tensor: Option<usize>,
    /// All but the base address.
    pub(super) map: ptx::TensorMap,
}

impl Resolved {
    pub(super) fn new(values: &Values<'_>) -> Result<Resolved, Error> {
        let recipe = values.recipe;
        for requirement in &recipe.requirements {
            if values.get::<i64>("a requirement", &requirement.holds)? == 0 {
                return Err(values.refuse(&requirement.message));
            }
        }
        let mut grid = [0; 3];
        for (axis, name) in ['x', 'y', 'z'].into_iter().enumerate() {
            let blocks: u64 = values.get("the grid", &recipe.grid[axis])?;
            let (limit, cluster) = (MAX_GRID[axis], recipe.cluster[axis]);
            if blocks > limit.into() {
                return Err(values.refuse(format!(
                    "the grid has {blocks} blocks along {name}; the limit is {limit}"
                )));
            }
            if !blocks.is_multiple_of(cluster.into()) {
                return Err(values.refuse(format!("the grid has {blocks} blocks along {name}, not a multiple of the cluster's {cluster}")));
            }
            grid[axis] = blocks as u32;
        }
        if grid.contains(&0) {
            return Ok(Resolved {
                grid,
                workspace_bytes: 0,
                zeroed_bytes: 0,
                parameters: Vec::new(),
            });
        }
        let zeroed_bytes = values.get("the zeroed part of the workspace", &recipe.zeroed_bytes)?;
        let workspace_bytes: usize = values.get("the workspace", &recipe.workspace_bytes)?;
        let parameters = recipe
            .parameters
            .iter()
            .map(|parameter| Value::new(parameter, values));
        Ok(Resolved {
            grid,
            workspace_bytes: workspace_bytes.max(zeroed_bytes),
            zeroed_bytes,
            parameters: parameters.collect::<Result<_, _>>()?,
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.grid.contains(&0)
    }
}

fn position<'a>(mut names: impl Iterator<Item = &'a String>, name: &str) -> Result<usize, Error> {
    let unknown = || {
        Error::Recipe(format!(
            "a parameter comes from `{name}`, which is not an argument"
        ))
    };
    names.position(|known| known == name).ok_or_else(unknown)
}

impl Value {
    fn new(parameter: &Parameter, values: &Values<'_>) -> Result<Value, Error> {
        let tensor = |name| {
            position(
                values.recipe.tensors.iter().map(|tensor| &tensor.name),
                name,
            )
        };
        let scalars = values.recipe.scalars.iter().map(|scalar| &scalar.name);
        let what = "a size that the kernel computes with";
        Ok(match parameter {
            Parameter::Address(name) => Value::Address(tensor(name)?),
            Parameter::Workspace(offset) => {
                Value::Workspace(values.get("a workspace offset", offset)?)
            }
            Parameter::S32(expr) => Value::Integer(values.get::<i32>(what, expr)?.into()),
            Parameter::U32(expr) => Value::Integer(values.get::<u32>(what, expr)?.into()),
            Parameter::S64(expr) => Value::Integer(values.get(what, expr)?),
            Parameter::Scalar(name) => Value::Scalar(position(scalars, name)?),
            Parameter::TensorMap(map) => {
                Value::Map(Map::new(map, None, tensor(&map.tensor)?, values)?)
            }
            Parameter::Im2colMap(im2col @ Im2colMap { map, .. }) => {
                let walks = Some(walks(im2col, values)?);
                Value::Map(Map::new(map, walks, tensor(&map.tensor)?, values)?)
            }
            Parameter::EdgeMap(EdgeMap { map, rows }) => {
                let (name, mut map) = (&map.tensor, map.clone());
                let second = map.box_extents.get_mut(1).ok_or_else(|| {
                    Error::Recipe(format!("the edge map of `{name}` has no second mode"))
                })?;
                *second = values.get("the rows of a box", rows)?;
                Value::Map(Map::new(&map, None, tensor(name)?, values)?)
            }
        })
    }

    /// The bits of any parameter but a tensor map.
    pub(super) fn word(&self, tensors: &[u64], workspace: u64, scalars: &[u64]) -> u64 {
        match *self {
            Value::Address(tensor) => tensors[tensor],
            Value::Workspace(offset) => workspace.wrapping_add(offset),
            Value::Integer(value) => value as u64,
            Value::Scalar(scalar) => scalars[scalar],
            Value::Map(_) => 0,
        }
    }
}

fn walks(declared: &Im2colMap, values: &Values<'_>) -> Result<Vec<ptx::PixelWalk>, Error> {
    let Im2colMap {
        map,
        lower_corner,
        upper_corner,
        traversal_strides,
    } = declared;
    let lengths = [lower_corner, upper_corner, traversal_strides].map(Vec::len);
    if lengths != [lengths[0]; 3] {
        return Err(Error::Recipe(format!(
            "the corners and traversal strides of `{}` have the unequal lengths {lengths:?}",
            map.tensor
        )));
    }
    let walk = |mode: usize| {
        Ok(ptx::PixelWalk {
            lower_corner: values.get("a tensor map's corner", &lower_corner[mode])?,
            upper_corner: values.get("a tensor map's corner", &upper_corner[mode])?,
            stride: values.get("a traversal stride", &traversal_strides[mode])?,
        })
    };
    (0..lengths[0]).map(walk).collect()
}

impl Map {
    fn new(
        declared: &TensorMap,
        im2col: Option<Vec<ptx::PixelWalk>>,
        tensor: usize,
        values: &Values<'_>,
    ) -> Result<Map, Error> {
        let evaluate = |what, exprs: &[_]| {
            exprs
                .iter()
                .map(|expr| values.get::<u64>(what, expr))
                .collect::<Result<Vec<_>, _>>()
        };
        let refuse = |why: &dyn std::fmt::Display| {
            Error::argument(
                &declared.tensor,
                format!("cannot have its tensor map: {why}"),
            )
        };
        let swizzle = match declared.swizzle_bytes {
            0 => ptx::Swizzle::None,
            32 => ptx::Swizzle::B32,
            64 => ptx::Swizzle::B64,
            128 => ptx::Swizzle::B128,
            bytes => return Err(refuse(&format!("no swizzle is {bytes} bytes wide"))),
        };
        let unknown = || refuse(&format!("TMA does not move {}", declared.element));
        let mut map = ptx::TensorMap::new(
            map_element(declared.element).ok_or_else(unknown)?,
            DUMMY_ADDRESS,
            evaluate("a tensor map's extent", &declared.extents)?,
            evaluate("a tensor map's stride", &declared.byte_strides)?,
            declared.box_extents.clone(),
        );
        map.swizzle = swizzle;
        map.im2col = im2col;
        let empty = map.extents.contains(&0);
        if empty {
            map.extents.fill(1);
            map.strides.fill(0);
            for walk in map.im2col.iter_mut().flatten() {
                (walk.lower_corner, walk.upper_corner) = (0, 0);
            }
        }
        map.check().map_err(|why| refuse(&why))?;
        Ok(Map {
            tensor: (!empty).then_some(tensor),
            map,
        })
    }

    /// The whole map, given the address of each tensor.
    pub(super) fn at(&self, tensors: &[u64]) -> ptx::TensorMap {
        let mut map = self.map.clone();
        map.base = self.base(tensors);
        map
    }

    pub(super) fn base(&self, tensors: &[u64]) -> u64 {
        self.tensor.map_or(DUMMY_ADDRESS, |tensor| tensors[tensor])
    }
}

/// Copies need only the width of an element; reductions add in the map's type, and tf32 rounds.
fn map_element(element: Element) -> Option<ptx::Element> {
    use Element::*;
    Some(match element {
        S4 | U4 => ptx::Element::U4,
        S8 | U8 | E4M3 | E5M2 | UE8M0 | UE4M3 => ptx::Element::U8,
        F16 => ptx::Element::F16,
        S16 | U16 => ptx::Element::U16,
        BF16 => ptx::Element::Bf16,
        F32 => ptx::Element::F32,
        TF32 => ptx::Element::Tf32,
        S32 | U32 => ptx::Element::S32,
        F64 => ptx::Element::F64,
        // Unsigned sums have the same bits, and TMA adds no s64.
        S64 | U64 => ptx::Element::U64,
        U1 | C64 | GC64 | E2M1 | E2M3 | E3M2 => return None,
        _ => return None,
    })
}

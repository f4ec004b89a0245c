//! How to launch a kernel, as data.

use serde::{Deserialize, Serialize};
use warpweave_layout::Element;

use super::Expr;
use crate::spelled;

/// Everything that a launch needs beside the instructions: what the caller binds, and how the
/// kernel's parameters, grid and workspace follow from it. The GPU, the simulator and programs that
/// read an export all evaluate the same recipe.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Recipe {
    /// The named sizes, each in `0..2^31`. One that is a tensor's extent is read off that tensor;
    /// the caller binds the others by hand.
    pub dims: Vec<String>,
    /// The tensors that the caller binds.
    pub tensors: Vec<TensorArgument>,
    /// The scalars that the caller binds.
    pub scalars: Vec<ScalarArgument>,
    /// The kernel's parameters, in order.
    pub parameters: Vec<Parameter>,
    /// The grid, in CTAs: a multiple of `cluster`. An empty grid launches nothing.
    pub grid: [Expr; 3],
    /// The threads of a CTA.
    pub threads: u32,
    /// The CTAs of a cluster.
    pub cluster: [u32; 3],
    /// The dynamic shared memory of a CTA.
    pub shared_bytes: u32,
    /// The scratch memory of a launch. It is aligned to [`WORKSPACE_ALIGNMENT`].
    pub workspace_bytes: Expr,
    /// How many leading bytes of the workspace must be zero. The kernel leaves them zero again.
    pub zeroed_bytes: Expr,
    /// Whether the kernel may start before the previous one on its stream has finished.
    pub dependent_launch: bool,
    /// What the arguments must satisfy.
    pub requirements: Vec<Requirement>,
}

/// The alignment of a workspace, in bytes.
pub const WORKSPACE_ALIGNMENT: usize = 256;

impl Default for Recipe {
    /// One warp, with no arguments.
    fn default() -> Self {
        Recipe {
            dims: Vec::new(),
            tensors: Vec::new(),
            scalars: Vec::new(),
            parameters: Vec::new(),
            grid: [1, 1, 1].map(Expr::Const),
            threads: 32,
            cluster: [1; 3],
            shared_bytes: 0,
            workspace_bytes: Expr::Const(0),
            zeroed_bytes: Expr::Const(0),
            dependent_launch: false,
            requirements: Vec::new(),
        }
    }
}

/// A tensor in global memory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TensorArgument {
    /// The name by which it is bound.
    pub name: String,
    /// The type of its elements.
    #[serde(with = "spelled")]
    pub element: Element,
    /// The extent of each mode.
    pub extents: Vec<Expr>,
    /// The mode whose stride must be 1.
    pub unit_mode: Option<usize>,
    /// What its address must be a multiple of, in bytes. With a unit mode, the other strides too.
    pub alignment: usize,
    /// Whether the kernel may write it.
    pub output: bool,
}

/// A number that is passed by value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScalarArgument {
    /// The name by which it is bound.
    pub name: String,
    /// Its type.
    #[serde(with = "spelled")]
    pub element: Element,
}

/// Where one of the kernel's parameters comes from.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Parameter {
    /// The 64-bit address of the named tensor's first element.
    Address(String),
    /// The 64-bit address of the workspace, plus this many bytes.
    Workspace(Expr),
    /// A 32-bit integer in `-2^31..2^31`.
    S32(Expr),
    /// A 32-bit integer in `0..2^32`.
    U32(Expr),
    /// A 64-bit integer.
    S64(Expr),
    /// The named scalar: 64 bits if its type has that many, else in the low bits of 32.
    Scalar(String),
    /// A 128-byte tensor map for TMA.
    TensorMap(TensorMap),
    /// A 128-byte tensor map for TMA's im2col mode.
    Im2colMap(Im2colMap),
    /// A 128-byte tensor map whose box ends where its tensor does.
    EdgeMap(EdgeMap),
}

/// A tiled tensor map whose base is a tensor's first element. Its modes go innermost first.
///
/// If an extent is 0, the map describes a tensor of one element in each mode at a dummy address,
/// and the kernel must not use it. An outer mode with a stride of 0 repeats its data.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TensorMap {
    /// The name of the tensor.
    pub tensor: String,
    /// The type in which extents and the box count: 8 bits wide or more.
    #[serde(with = "spelled")]
    pub element: Element,
    /// The extent of each mode.
    pub extents: Vec<Expr>,
    /// The stride of each mode but the first, in bytes.
    pub byte_strides: Vec<Expr>,
    /// The extents of the box that one instruction moves.
    pub box_extents: Vec<u32>,
    /// The width of the swizzle in shared memory: 0, 32, 64 or 128 bytes.
    pub swizzle_bytes: u32,
}

/// A tensor map for im2col mode. Its lists have an entry for each spatial mode, innermost first.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Im2colMap {
    /// The channels, the spatial modes and the images. Its box has two extents: channels and pixels.
    #[serde(flatten)]
    pub map: TensorMap,
    /// The filter's first position.
    pub lower_corner: Vec<Expr>,
    /// The filter's last position, counted from the last pixel.
    pub upper_corner: Vec<Expr>,
    /// The step from one position to the next.
    pub traversal_strides: Vec<Expr>,
}

/// A tiled tensor map for the rows that are left after the last whole box.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct EdgeMap {
    /// The map of a whole box.
    #[serde(flatten)]
    pub map: TensorMap,
    /// The box's second extent, in place of the whole box's.
    pub rows: Expr,
}

/// A condition on the arguments.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Requirement {
    /// Must not be 0.
    pub holds: Expr,
    /// What is required, in words. The error adds the value of every dim.
    pub message: String,
}

//! The recorder behind a running body.

use std::any::{Any, TypeId};
use std::cell::{Cell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::panic::Location;

use warpweave_ptx::{Guard, Instruction, Op, ParamKind, Program, Reg, RegClass, Target};

use super::BuildError;
use crate::launch::{Parameter, Recipe};

pub(crate) type Line = &'static Location<'static>;

/// Names a block of instructions. No two blocks of one thread's traces share a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Scope(u32);

impl Scope {
    /// The scope of constants.
    pub(crate) const EVERYWHERE: Scope = Scope(0);
}

struct Block {
    scope: Scope,
    instructions: Vec<Instruction>,
    /// The result of each pure operation, keyed with a blank destination.
    shared: HashMap<Op, Reg>,
}

impl Block {
    fn new() -> Block {
        thread_local!(static LAST: Cell<u32> = const { Cell::new(0) });
        LAST.set(LAST.get().wrapping_add(1).max(1));
        Block {
            scope: Scope(LAST.get()),
            instructions: Vec::new(),
            shared: HashMap::new(),
        }
    }
}

pub(crate) struct Builder {
    pub(crate) program: Program,
    pub(crate) recipe: Recipe,
    /// The cluster's extents along M and N.
    pub(crate) cluster: [usize; 2],
    pub(crate) line: Line,
    blocks: Vec<Block>,
    error: Option<BuildError>,
    /// The state of each feature above single instructions, by its type.
    slots: HashMap<TypeId, Box<dyn Any>>,
    /// What threads must do before they exit, by the slot that asked.
    pub(crate) exit_actions: VecDeque<(TypeId, fn())>,
    /// What runs on the host once the body is traced.
    final_actions: Vec<(TypeId, fn())>,
}

thread_local! {
    // Outside a trace this one absorbs what is recorded; its values are refused in any real trace.
    static BUILDER: RefCell<Builder> =
        RefCell::new(Builder::new(Program::new("", Target::Sm80, 32), Recipe::default()));
}

impl Builder {
    #[track_caller]
    pub(crate) fn new(program: Program, recipe: Recipe) -> Builder {
        let blocks = vec![Block::new()];
        Builder {
            program,
            recipe,
            cluster: [1, 1],
            line: Location::caller(),
            blocks,
            error: None,
            slots: HashMap::new(),
            exit_actions: VecDeque::new(),
            final_actions: Vec::new(),
        }
    }

    /// Runs `body` with this as the thread's builder.
    pub(crate) fn trace(self, body: impl FnOnce()) -> Result<(Program, Recipe), BuildError> {
        struct Restore(Option<Builder>);
        impl Drop for Restore {
            fn drop(&mut self) {
                if let Some(outer) = self.0.take() {
                    BUILDER.set(outer);
                }
            }
        }
        let mut restore = Restore(Some(BUILDER.replace(self)));
        body();
        while let Some((_, action)) = with(|builder| builder.final_actions.pop()) {
            action();
        }
        let mut done = BUILDER.replace(restore.0.take().expect("taken only here and on drop"));
        done.program.body = done.blocks.swap_remove(0).instructions;
        done.error.map_or(Ok((done.program, done.recipe)), Err)
    }

    /// This trace's `S`, which starts as its default.
    pub(crate) fn slot<S: Default + 'static>(&mut self) -> &mut S {
        let slot = self.slots.entry(TypeId::of::<S>());
        (slot
            .or_insert_with(|| Box::new(S::default()))
            .downcast_mut())
        .expect("a slot is keyed by its type")
    }

    pub(crate) fn scope(&self) -> Scope {
        self.blocks[self.blocks.len() - 1].scope
    }

    pub(crate) fn root(&self) -> Scope {
        self.blocks[0].scope
    }

    pub(crate) fn fail(&mut self, message: String) {
        self.error
            .get_or_insert(BuildError::new(message, self.line));
    }

    pub(crate) fn check_scope(&mut self, scope: Scope) {
        if !self.is_open(scope) {
            self.fail(
                "this value was made inside a loop, a branch, a role or a kernel that has ended\n\
                 help: declare a `Var` outside it, and `set` that inside"
                    .into(),
            );
        }
    }

    pub(crate) fn fresh(&mut self, class: RegClass) -> Reg {
        self.program.registers.fresh(class)
    }

    pub(crate) fn push(&mut self, op: Op, guard: Option<Guard>) {
        let instruction = Instruction {
            op,
            guard,
            location: self.line,
        };
        let innermost = self.blocks.len() - 1;
        self.blocks[innermost].instructions.push(instruction);
    }

    /// Records `op(result)`, unless an enclosing block already holds the same result.
    pub(crate) fn pure(&mut self, class: RegClass, op: impl Fn(Reg) -> Op) -> (Reg, Scope) {
        let key = op(Reg {
            class,
            index: u32::MAX,
        });
        let known = |block: &Block| Some((*block.shared.get(&key)?, block.scope));
        if let Some(found) = self.blocks.iter().find_map(known) {
            return found;
        }
        let result = self.fresh(class);
        self.push(op(result), None);
        self.slot::<super::uniform::Uniforms>().note(&key, result);
        let innermost = self.blocks.len() - 1;
        self.blocks[innermost].shared.insert(key, result);
        (result, self.scope())
    }

    /// The index of a kernel parameter, which is added on first use.
    pub(crate) fn parameter(&mut self, name: &str, parameter: Parameter) -> usize {
        if let Some(index) = self
            .recipe
            .parameters
            .iter()
            .position(|known| *known == parameter)
            // Parts of the workspace can still move, each by itself.
            .filter(|_| !matches!(parameter, Parameter::Workspace(_)))
        {
            return index;
        }
        let kind = match &parameter {
            Parameter::TensorMap(_) | Parameter::Im2colMap(_) | Parameter::EdgeMap(_) => {
                ParamKind::TensorMap
            }
            Parameter::S32(_) | Parameter::U32(_) => ParamKind::B32,
            Parameter::Scalar(name) => {
                let mut scalars = self.recipe.scalars.iter();
                match scalars.any(|scalar| scalar.name == *name && scalar.element.bits() == 64) {
                    true => ParamKind::B64,
                    false => ParamKind::B32,
                }
            }
            Parameter::Address(_) | Parameter::Workspace(_) | Parameter::S64(_) | _ => {
                ParamKind::B64
            }
        };
        self.recipe.parameters.push(parameter);
        self.program.add_param(name, kind)
    }

    /// Whether `scope` is the innermost block or lies around it.
    pub(crate) fn is_open(&self, scope: Scope) -> bool {
        scope == Scope::EVERYWHERE || self.blocks.iter().any(|block| block.scope == scope)
    }

    /// Whether `inner` is an open block inside the open block `outer`.
    pub(crate) fn is_within(&self, inner: Scope, outer: Scope) -> bool {
        self.is_open(inner) && self.is_open(outer) && inner > outer
    }

    /// The open blocks, outermost first.
    pub(crate) fn scopes(&self) -> Vec<Scope> {
        self.blocks.iter().map(|block| block.scope).collect()
    }

    /// The statements recorded so far outside any loop or branch.
    pub(crate) fn outermost(&mut self) -> &mut Vec<Instruction> {
        &mut self.blocks[0].instructions
    }
}

/// Lends the builder. `f` must not call anything that borrows it again.
pub(crate) fn with<R>(f: impl FnOnce(&mut Builder) -> R) -> R {
    BUILDER.with_borrow_mut(f)
}

/// Lends this trace's `S`, on the same terms.
pub(crate) fn slot<S: Default + 'static, R>(f: impl FnOnce(&mut S) -> R) -> R {
    with(|builder| f(builder.slot()))
}

/// Has the running threads do `action` for the feature `S`, once, before they exit.
pub(crate) fn at_exit<S: 'static>(action: fn()) {
    let key = TypeId::of::<S>();
    with(|builder| {
        if builder.exit_actions.iter().all(|&(known, _)| known != key) {
            builder.exit_actions.push_back((key, action));
        }
    });
}

/// Records the exit actions in the order they were asked for. One may ask for another.
pub(crate) fn run_exit_actions() {
    while let Some((_, action)) = with(|builder| builder.exit_actions.pop_front()) {
        action();
    }
}

/// Runs `action` for the feature `S`, once, when the whole body has been traced.
pub(crate) fn after_body<S: 'static>(action: fn()) {
    let key = TypeId::of::<S>();
    with(|builder| {
        if builder.final_actions.iter().all(|&(known, _)| known != key) {
            builder.final_actions.push((key, action));
        }
    });
}

/// Attributes what is recorded next to the caller's line, if the caller is a kernel's author.
#[track_caller]
pub(crate) fn mark() {
    let line = Location::caller();
    let library = &file!()[..file!().len() - "trace/builder.rs".len()];
    if !line.file().starts_with(library) {
        with(|builder| builder.line = line);
    }
}

/// Runs an author's closure, then returns to the line of the call that took it.
pub(crate) fn call_back<R>(f: impl FnOnce() -> R) -> R {
    let line = with(|builder| builder.line);
    let result = f();
    with(|builder| builder.line = line);
    result
}

/// Records `f` as a block of its own.
pub(crate) fn nested(f: impl FnOnce()) -> Vec<Instruction> {
    with(|builder| builder.blocks.push(Block::new()));
    call_back(f);
    with(|builder| builder.blocks.pop()).map_or_else(Vec::new, |block| block.instructions)
}

/// Records `f` in the outermost block, ahead of the statement that is open there, so that its
/// values are visible everywhere.
pub(crate) fn at_root<R>(f: impl FnOnce() -> R) -> R {
    let open = with(|builder| builder.blocks.split_off(1));
    let result = f();
    with(|builder| builder.blocks.extend(open));
    result
}

pub(crate) fn emit(op: Op) {
    with(|builder| builder.push(op, None));
}

pub(crate) fn fail(message: impl Into<String>) {
    with(|builder| builder.fail(message.into()));
}

pub(crate) fn target() -> Target {
    with(|builder| builder.program.target)
}

/// Only a handle that was carried out of a refused plan gets here.
pub(crate) fn refused() {
    fail("this handle comes from a plan that was refused");
}

//! What one launch computes, as data, and its translation into a CubeCL kernel.
//!
//! A program holds no number that changes between calls: extents, strides and constants are its parameters. So a device
//! compiles it once.

mod arithmetic;
mod lower;
pub mod math;
mod storage;

use std::sync::Arc;

use cubecl::prelude::*;
use opsmith::DType;

/// The units in a group.
pub const UNITS: usize = 256;

/// What a value is held as.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Bool,
    /// 32 bits, for positions and for ints of at most that size.
    Int,
    Long,
    /// 32 bits, for the half types too.
    Float,
}

impl Kind {
    pub fn of(dtype: DType) -> Option<Self> {
        match dtype {
            DType::Bool => Some(Self::Bool),
            DType::UInt8 | DType::Int8 | DType::Int16 | DType::Int32 => Some(Self::Int),
            DType::Int64 => Some(Self::Long),
            DType::Float16 | DType::BFloat16 | DType::Float32 => Some(Self::Float),
            _ => None,
        }
    }

    pub fn dtype(self) -> DType {
        match self {
            Self::Bool => DType::Bool,
            Self::Int => DType::Int32,
            Self::Long => DType::Int64,
            Self::Float => DType::Float32,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unary {
    Negative,
    Abs,
    Not,
    IsNan,
    /// An int that orders floats as a sort does.
    SortKey,
    Real(math::Function),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    Add,
    Subtract,
    Multiply,
    /// The high half of the product of two 32-bit ints, taken as unsigned.
    MultiplyHigh,
    Divide,
    FloorDivide,
    Remainder,
    Pow,
    Maximum,
    Minimum,
    Atan2,
    CopySign,
    TimesPowerOfTwo,
    And,
    Or,
    Xor,
    Equal,
    Less,
    LessEqual,
}

/// How a value joins the one at its position, where several may go to one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Combine {
    /// It replaces that. No two may go to one position.
    Assign,
    /// It is added, in no fixed order, to float32, int32 or int64.
    Add,
    /// The greater stays. Both must be int32, and at least 0.
    Max,
}

/// How the lanes of a unit get their elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reading {
    Each,
    /// They all have the same one.
    Once,
    /// They have neighbours, which one aligned load brings.
    Together,
}

/// A buffer as a kernel declares it: as words, since not every API has smaller types.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binding {
    /// In vectors of this many words.
    Read(usize),
    Write(usize),
    Atomic,
}

impl Binding {
    pub fn element(self) -> Type {
        let word = u32::as_type_native_unchecked();
        match self {
            Self::Read(1) | Self::Write(1) => word,
            Self::Read(words) | Self::Write(words) => word.with_vector_size(words),
            Self::Atomic => Type::new(StorageType::Atomic(word.elem_type())),
        }
    }
}

/// The position of a node in its program, which stands for its value.
pub type Id = usize;

/// A buffer, by its position in the program's list, and the dtype of its elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Elements {
    pub buffer: usize,
    pub dtype: DType,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Node {
    /// The constant that starts at this word of the constants.
    Constant(Kind, usize),
    /// Where the walk with this number is, for the coordinates of the lane.
    Position(usize),
    Load {
        from: Elements,
        position: Id,
        reading: Reading,
    },
    Unary(Unary, Id),
    Binary(Binary, Id, Id),
    Select(Id, Id, Id),
    /// Rounds or wraps to a dtype.
    Convert(Id, DType),
    /// A variable that starts with this value.
    State(Id),
    /// Runs the next `len` nodes, and then sets each state, for each turn of a range. Its value is the turn, which also
    /// counts through the inner axes.
    Repeat {
        range: [Id; 3],
        len: usize,
        updates: Vec<[Id; 2]>,
    },
    /// Writes the lane's element of an output that lies in the order of the lanes.
    Store {
        to: Elements,
        value: Id,
    },
    /// Writes at a position, unless that is negative or beyond `last`.
    Place {
        to: Elements,
        position: Id,
        last: Id,
        value: Id,
        combine: Combine,
    },
    /// Unless the condition holds, notes the number of the check and the value `shown` in the last buffer, at the word
    /// that the constant `slot` gives.
    Require {
        holds: Id,
        shown: Id,
        slot: usize,
        check: u32,
    },
}

/// Each unit evaluates the nodes for `lanes` neighbouring points of the outer axes.
///
/// The parameters are the number of points; a [`Divisor`] for each outer and inner axis; each walk's start and its stride
/// along those axes; and the constants.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Program {
    pub nodes: Vec<Node>,
    pub buffers: Vec<Binding>,
    /// The numbers of outer and of inner axes.
    pub ranks: [usize; 2],
    pub walks: usize,
    pub constants: usize,
    pub lanes: usize,
    /// Whether the lanes of a unit differ only along the last axis.
    pub is_in_rows: bool,
}

/// An extent, with the factor and the shift that divide a number below `2^31` by it. No GPU has an instruction for that.
pub struct Divisor(pub [u32; 3]);

impl Divisor {
    pub fn new(extent: usize) -> Self {
        let extent = extent.max(1) as u64;
        let power = extent.next_power_of_two();
        Self([extent, ((power - extent) << 32) / extent + 1, power.ilog2().into()].map(|part| part as u32))
    }
}

/// A program as CubeCL's kernel.
pub struct Shader(pub Arc<Program>);

impl Shader {
    pub fn settings() -> KernelSettings {
        KernelSettings::default().cube_dim(CubeDim::new_1d(UNITS as u32)).address_type(AddressType::U32)
    }
}

impl KernelMetadata for Shader {
    fn id(&self) -> KernelId {
        KernelId::new::<Self>()
            .cube_dim(CubeDim::new_1d(UNITS as u32))
            .address_type(AddressType::U32)
            .info(self.0.clone())
    }

    fn address_type(&self) -> StorageType {
        AddressType::U32.unsigned_type()
    }
}

impl CubeKernel for Shader {
    fn define(&self) -> KernelDefinition {
        let mut builder = KernelBuilder::default();
        AddressType::U32.register(&mut builder.scope);
        lower::program(&self.0, &mut builder);
        builder.build(Self::settings().kernel_name("opsmith"))
    }
}

//! A fused elementwise computation: a list of precompiled loops, to be run block by block in one pass over memory.

use std::mem::MaybeUninit;

use smallvec::SmallVec;

use crate::{AnyOut, AnyView, Cpu, DType, Element, Result, Scalar, ensure};

/// The most operands that one loop takes.
pub const MAX_ARITY: usize = 4;

/// The first element of each operand of a loop.
pub type Pointers = [*const u8; MAX_ARITY];

mod sealed {
    pub trait Sealed {}
}

/// The operands of a functor: one element, or a tuple of up to four.
pub trait Lanes: Copy + sealed::Sealed + 'static {
    /// The dtype of each operand.
    const DTYPES: &'static [DType];

    /// Element `i` of each input.
    ///
    /// # Safety
    /// Each input must have more than `i` valid elements of its dtype.
    unsafe fn read(inputs: &Pointers, i: usize) -> Self;
}

impl<T: Element> sealed::Sealed for T {}

impl<T: Element> Lanes for T {
    const DTYPES: &'static [DType] = &[T::DTYPE];

    #[inline(always)]
    unsafe fn read(inputs: &Pointers, i: usize) -> Self {
        // SAFETY: the caller keeps `i` in bounds.
        unsafe { inputs[0].cast::<T>().add(i).read() }
    }
}

macro_rules! tuple_lanes {
    ($($T:ident $n:tt),*) => {
        impl<$($T: Element),*> sealed::Sealed for ($($T,)*) {}

        impl<$($T: Element),*> Lanes for ($($T,)*) {
            const DTYPES: &'static [DType] = &[$($T::DTYPE),*];

            #[inline(always)]
            unsafe fn read(inputs: &Pointers, i: usize) -> Self {
                // SAFETY: the caller keeps `i` in bounds.
                unsafe { ($(inputs[$n].cast::<$T>().add(i).read(),)*) }
            }
        }
    };
}

tuple_lanes!(A 0, B 1);
tuple_lanes!(A 0, B 1, C 2);
tuple_lanes!(A 0, B 1, C 2, D 3);

/// A functor's fields, inline, so that a step needs no allocation.
#[derive(Clone, Copy, Debug)]
#[repr(align(16))]
pub struct Params([MaybeUninit<u8>; 48]);

impl Params {
    /// Stores `functor`, which may have at most 48 bytes.
    #[inline]
    pub fn new<F: Copy + Send + Sync + 'static>(functor: F) -> Self {
        const { assert!(size_of::<F>() <= size_of::<Self>(), "a functor may have at most 48 bytes") };
        const { assert!(align_of::<F>() <= align_of::<Self>()) };
        let mut params = Self([MaybeUninit::uninit(); 48]);
        // SAFETY: the size and alignment were checked above.
        unsafe { params.0.as_mut_ptr().cast::<F>().write(functor) };
        params
    }

    /// The functor that was stored.
    ///
    /// # Safety
    /// `F` must be the type given to [`new`](Self::new).
    #[inline(always)]
    pub unsafe fn get<F: Copy>(&self) -> F {
        // SAFETY: the caller names the type that was written.
        unsafe { self.0.as_ptr().cast::<F>().read() }
    }
}

/// Computes `count` elements of a step from contiguous inputs into a contiguous output that overlaps none of them.
pub type Loop = unsafe fn(&Step, inputs: &Pointers, out: *mut u8, count: usize) -> Result<()>;

/// One of the two real numbers that make up a complex one, in the order of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// The real part.
    Real,
    /// The imaginary part.
    Imaginary,
}

/// One functor's loop, compiled for one dtype and instruction set.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    run: Loop,
    converting: Option<Loop>,
    params: Params,
    inputs: [DType; MAX_ARITY],
    arity: u8,
    /// A bit for each operand that is one element for all lanes.
    uniform: u8,
    output: DType,
    cost: u16,
    part: Option<Part>,
}

impl Step {
    /// A step that costs `cost` float32 additions per element.
    ///
    /// # Safety
    /// `run` must be sound on this processor for these `params` and any valid elements of these dtypes, and must write
    /// only valid elements. There may be at most [`MAX_ARITY`] inputs.
    #[inline]
    pub unsafe fn new(run: Loop, params: Params, inputs: &[DType], output: DType, cost: u16) -> Self {
        let (arity, inputs) = (inputs.len() as u8, std::array::from_fn(|i| inputs.get(i).copied().unwrap_or(output)));
        Self { run, converting: None, params, inputs, arity, uniform: 0, output, cost, part: None }
    }

    /// The step with the loop that [`on_stored`](Self::on_stored) and [`on_uniform`](Self::on_uniform) switch to.
    ///
    /// # Safety
    /// As for [`new`](Self::new), with a half type in the place of any `float32` of the step that the loop is given.
    /// Of an operand that [is uniform](Self::is_uniform), it may read one element only.
    #[inline]
    pub unsafe fn with_converting_loop(self, converting: Option<Loop>) -> Self {
        Self { converting, ..self }
    }

    /// The same step on values that are stored as these dtypes: half types where it has `float32`. It then widens and
    /// rounds them in registers. `None` if it has no loop for that.
    #[inline]
    pub fn on_stored(&self, inputs: &[DType], output: DType) -> Option<Self> {
        let fits = |own: DType, stored: DType| own == stored || own == stored.wide();
        let all_fit = inputs.len() == self.inputs().len()
            && fits(self.output, output)
            && self.inputs.iter().zip(inputs).all(|(&own, &stored)| fits(own, stored));
        let run = self.converting.filter(|_| all_fit)?;
        let inputs = std::array::from_fn(|i| inputs.get(i).copied().unwrap_or(output));
        Some(Self { run, inputs, output, ..*self })
    }

    /// The same step, with the first element of a `float32` or half operand in every lane. `None` if it has no loop for that.
    #[inline]
    pub fn on_uniform(&self, operand: usize) -> Option<Self> {
        let run = self
            .converting
            .filter(|_| self.inputs().get(operand).is_some_and(|dtype| dtype.wide() == DType::Float32))?;
        Some(Self { run, uniform: self.uniform | 1 << operand, ..*self })
    }

    /// Whether the step reads only the first element of this operand.
    #[inline]
    pub fn is_uniform(&self, operand: usize) -> bool {
        self.uniform >> operand & 1 == 1
    }

    /// Marks a step whose result is this part of its complex operand, so that a view can take its place.
    #[inline]
    pub fn selecting(self, part: Part) -> Self {
        Self { part: Some(part), ..self }
    }

    /// What [`selecting`](Self::selecting) has marked.
    #[inline]
    pub fn selects(&self) -> Option<Part> {
        self.part
    }

    /// The functor's fields.
    #[inline]
    pub fn params(&self) -> &Params {
        &self.params
    }

    /// The dtype of each operand.
    #[inline]
    pub fn inputs(&self) -> &[DType] {
        &self.inputs[..self.arity.into()]
    }

    /// The dtype of the result.
    #[inline]
    pub fn output(&self) -> DType {
        self.output
    }

    /// The work per element, in the units of [`Cpu::for_each`].
    #[inline]
    pub fn cost(&self) -> usize {
        self.cost.into()
    }

    /// Runs the loop.
    ///
    /// # Safety
    /// There must be `count` valid elements of the step's dtypes at each input, or one at a uniform input, and room for
    /// `count` at `out`, which must overlap no input.
    #[inline]
    pub unsafe fn run(&self, inputs: &Pointers, out: *mut u8, count: usize) -> Result<()> {
        // SAFETY: the caller's promise and that of `new` are all that a loop needs.
        unsafe { (self.run)(self, inputs, out, count) }
    }
}

/// A value of a [`Program`]: the position of the node that computes it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reg(u32);

impl Reg {
    /// The position in [`Program::nodes`].
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// How one value of a [`Program`] is computed.
#[derive(Clone, Copy, Debug)]
pub enum Node {
    /// The program's input with this number.
    Input(usize),
    /// The same number in every lane.
    Constant(Scalar),
    /// An earlier value, cast to this node's dtype.
    Convert(Reg),
    /// A loop over earlier values, one for each of the step's inputs.
    Apply(Step, [Reg; MAX_ARITY]),
}

impl Node {
    /// The values that this one is computed from.
    #[inline]
    pub fn operands(&self) -> &[Reg] {
        match self {
            Self::Input(_) | Self::Constant(_) => &[],
            Self::Convert(from) => std::slice::from_ref(from),
            Self::Apply(step, operands) => &operands[..step.inputs().len()],
        }
    }
}

/// A list of nodes in which every operand is an earlier node of the dtype that its user expects.
#[derive(Clone, Debug, Default)]
pub struct Program {
    nodes: SmallVec<[(Node, DType); 8]>,
}

impl Program {
    /// Each node with the dtype of its value.
    #[inline]
    pub fn nodes(&self) -> &[(Node, DType)] {
        &self.nodes
    }

    /// Removes every node and keeps the memory.
    pub fn clear(&mut self) {
        self.nodes.clear();
    }

    #[inline]
    fn push(&mut self, node: Node, dtype: DType) -> Reg {
        self.nodes.push((node, dtype));
        Reg(self.nodes.len() as u32 - 1)
    }

    /// Reads input `number`, which has `dtype`.
    #[inline]
    pub fn input(&mut self, number: usize, dtype: DType) -> Reg {
        self.push(Node::Input(number), dtype)
    }

    /// A number, cast to `dtype`.
    #[inline]
    pub fn constant(&mut self, value: Scalar, dtype: DType) -> Reg {
        self.push(Node::Constant(value), dtype)
    }

    /// `value`, which must be of this program, as `dtype`. Each conversion is done once.
    #[inline]
    pub fn convert(&mut self, value: Reg, dtype: DType) -> Reg {
        if self.nodes[value.index()].1 == dtype {
            return value;
        }
        let done = |(node, to): &(Node, DType)| matches!(node, Node::Convert(from) if *from == value) && *to == dtype;
        match self.nodes.iter().rposition(done) {
            Some(position) => Reg(position as u32),
            None => self.push(Node::Convert(value), dtype),
        }
    }

    /// Applies `step` to `operands`, each converted to the dtype that the step takes.
    #[inline]
    pub fn apply(&mut self, step: Step, operands: &[Reg]) -> Result<Reg> {
        let arity = step.inputs().len();
        ensure!(operands.len() == arity, Argument, "the functor takes {arity} operands, but got {}", operands.len());
        let mut converted = [Reg::default(); MAX_ARITY];
        for ((slot, &operand), &dtype) in converted.iter_mut().zip(operands).zip(step.inputs()) {
            *slot = self.convert(operand, dtype);
        }
        Ok(self.push(Node::Apply(step, converted), step.output))
    }
}

/// Where an input of a [`Program`] is.
#[derive(Clone, Copy, Debug)]
pub enum Source<'a> {
    /// In a tensor that broadcasts to the shape that the program runs over.
    View(AnyView<'a>),
    /// In the output with this number, which the program overwrites.
    Output(usize),
}

/// A value that a [`Program`] keeps, and the output of the same dtype that takes it.
pub type Sink<'a> = (Reg, AnyOut<'a>);

/// Runs a program over a shape. An output that is smaller, and broadcasts to that shape, takes its value's sums.
pub type Fuse = fn(&Cpu, &Program, &[usize], &[Source], &mut [Sink]) -> Result<()>;

/// The CPU's type-erased drivers. The kernels provide them, and the runtime calls them without depending on those.
#[derive(Clone, Copy, Debug)]
pub struct Drivers {
    /// Runs a program over a shape.
    pub fuse: Fuse,
    /// Copies a tensor into an output of the same number of elements, casting if the dtypes differ.
    pub copy: fn(&Cpu, AnyView, AnyOut) -> Result<()>,
}

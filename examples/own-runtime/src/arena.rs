//! The runtime's tensors: places in one block of memory, handed out in order and freed all at once.

use opsmith_runtime::{DType, Meta, Out, Result, Shape, View, ensure, error};

#[derive(Clone)]
pub struct Tensor {
    start: usize,
    len: usize,
    shape: Shape,
}

impl Tensor {
    pub fn meta(&self) -> Meta {
        Meta::new(DType::Float32, self.shape.clone())
    }

    /// The same elements in the shape of `meta`, which the op `reshape` has inferred.
    pub fn reshaped(self, meta: Meta) -> Self {
        Self { shape: meta.shape, ..self }
    }

    fn extents(&self) -> &[usize] {
        self.shape.known().expect("the arena allocates known shapes only")
    }
}

/// The tensors that are in an arena already.
#[derive(Clone, Copy)]
pub struct Filled<'a>(&'a [f32]);

impl<'a> Filled<'a> {
    pub fn elements(self, tensor: &Tensor) -> &'a [f32] {
        &self.0[tensor.start..][..tensor.len]
    }

    pub fn view(self, tensor: &'a Tensor) -> Result<View<'a, f32>> {
        View::new(self.elements(tensor), tensor.extents())
    }
}

pub struct Arena {
    memory: Vec<f32>,
    used: usize,
}

impl Arena {
    pub fn new(capacity: usize) -> Self {
        Self { memory: vec![0.0; capacity], used: 0 }
    }

    pub fn filled(&self) -> Filled<'_> {
        Filled(&self.memory[..self.used])
    }

    /// Frees every tensor that was made after `last`.
    pub fn free_after(&mut self, last: &Tensor) {
        self.used = last.start + last.len;
    }

    /// A new tensor, which `write` computes from the earlier ones.
    pub fn push(&mut self, meta: Meta, write: impl FnOnce(Filled, Out<f32>) -> Result<()>) -> Result<Tensor> {
        ensure!(meta.dtype == DType::Float32, DType, "the arena holds float32, not {}", meta.dtype);
        let tensor = Tensor { start: self.used, len: meta.shape.count().known()?, shape: meta.shape };
        let (filled, free) = self.memory.split_at_mut(self.used);
        let out = free.get_mut(..tensor.len).ok_or_else(|| error!(Memory, "the arena is full"))?;
        write(Filled(filled), Out::new(out, tensor.extents())?)?;
        self.used += tensor.len;
        Ok(tensor)
    }
}

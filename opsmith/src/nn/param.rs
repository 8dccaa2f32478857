//! One tensor of a model, which may not have been made yet.

use std::{
    fmt, mem,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use opsmith_runtime::{Data, Dense, Value, bail, ensure};

use crate::{Device, Meta, Result, Tensor, autograd::no_grad};

/// Makes a lazy tensor's first value, the same whenever it is called.
pub(super) type Recipe = Arc<dyn Fn() -> Result<Tensor> + Send + Sync>;

#[derive(Clone)]
pub(super) enum Content {
    Lazy(Recipe),
    Ready(Tensor),
    /// Given to an op, to be overwritten.
    Taken,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Trainable,
    Frozen,
    Buffer,
}

struct Slot {
    content: Content,
    device: Device,
    role: Role,
    is_sharded: bool,
    is_sparse: bool,
}

impl Slot {
    fn store(&mut self, tensor: Tensor) {
        self.content = Content::Ready(match self.role {
            Role::Trainable => tensor.requires_grad(),
            Role::Frozen => Value::from(tensor.detach()).into_weight().into(),
            Role::Buffer => tensor.detach(),
        });
    }

    fn get(&mut self) -> Result<Tensor> {
        if let Content::Lazy(recipe) = &self.content {
            self.store(no_grad(|| recipe()?.to(&self.device))?);
        }
        match &self.content {
            Content::Ready(tensor) => Ok(tensor.clone()),
            _ => bail!(Memory, "the value was lost when an update in place failed; load a checkpoint"),
        }
    }

    /// The value, for an op to overwrite if `in_place`. One that no op could overwrite stays too, to outlast a failure.
    fn take(&mut self, in_place: bool) -> Result<Tensor> {
        let mut data = Value::from(self.get()?).into_data();
        if let (true, Data::Dense(dense)) = (in_place, &mut data) {
            self.content = Content::Taken;
            if !Arc::get_mut(dense).is_some_and(Dense::is_writable) {
                self.store(Value::from(data.clone()).into());
            }
        }
        Ok(Tensor::from(Value::from(data)).detach())
    }
}

/// A parameter or a buffer of a model. [`Init`](super::Init) makes one.
///
/// Its dtype and shape are fixed. Its value changes through a shared reference, and a tensor that was read from it
/// earlier keeps the old value.
pub struct Param {
    meta: Meta,
    slot: Arc<Mutex<Slot>>,
}

impl Param {
    pub(super) fn lazy(meta: Meta, device: Device, role: Role, recipe: Recipe) -> Self {
        let slot = Slot { content: Content::Lazy(recipe), device, role, is_sharded: false, is_sparse: false };
        Self { meta, slot: Arc::new(Mutex::new(slot)) }
    }

    fn holding(tensor: Tensor, role: Role) -> Self {
        let mut slot = Slot {
            content: Content::Taken,
            device: tensor.device().clone(),
            role,
            is_sharded: false,
            is_sparse: false,
        };
        slot.store(tensor.detach());
        Self { meta: tensor.meta().clone(), slot: Arc::new(Mutex::new(slot)) }
    }

    /// A parameter that starts as `tensor`.
    pub fn new(tensor: Tensor) -> Self {
        Self::holding(tensor, Role::Trainable)
    }

    /// A buffer that starts as `tensor`. It is saved and loaded, but no optimizer trains it.
    pub fn buffer(tensor: Tensor) -> Self {
        Self::holding(tensor, Role::Buffer)
    }

    /// Another handle to the same parameter, for tied weights. A model counts, trains and saves it once.
    pub fn share(&self) -> Self {
        Self { meta: self.meta.clone(), slot: self.slot.clone() }
    }

    fn slot(&self) -> MutexGuard<'_, Slot> {
        self.slot.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Equal for the handles of one parameter.
    pub(super) fn identity(&self) -> *const () {
        Arc::as_ptr(&self.slot).cast()
    }

    /// The dtype and shape, which need no value.
    pub fn meta(&self) -> &Meta {
        &self.meta
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        self.meta.shape.known().unwrap_or_default()
    }

    /// Where the value is, or will be.
    pub fn device(&self) -> Device {
        self.slot().device.clone()
    }

    /// Whether the value has been made or loaded.
    pub fn is_initialized(&self) -> bool {
        matches!(self.slot().content, Content::Ready(_))
    }

    /// Whether this is a buffer and not a parameter.
    pub fn is_buffer(&self) -> bool {
        self.slot().role == Role::Buffer
    }

    /// Whether the value is tracked, and so updated by optimizers.
    pub fn is_trainable(&self) -> bool {
        self.slot().role == Role::Trainable && self.meta.dtype.is_differentiable()
    }

    /// Freezes or thaws a parameter. A buffer stays as it is. Products and convolutions pack a frozen one only once.
    pub fn set_trainable(&self, trainable: bool) {
        let mut slot = self.slot();
        if slot.role != Role::Buffer {
            slot.role = if trainable { Role::Trainable } else { Role::Frozen };
            if let Content::Ready(tensor) = slot.content.clone() {
                slot.store(tensor);
            }
        }
    }

    /// Whether each of the [`Peers`](super::Peers) holds its own part of a larger tensor here. Otherwise, as at first,
    /// the value is replicated: they all hold the same.
    pub fn is_sharded(&self) -> bool {
        self.slot().is_sharded
    }

    /// Marks the value as [sharded](Self::is_sharded) or replicated.
    pub fn set_sharded(&self, is_sharded: bool) {
        self.slot().is_sharded = is_sharded;
    }

    /// Whether its gradient is expected to be a SelectedRows, which tells [`Peers`](super::Peers) how to send it.
    pub fn has_sparse_gradient(&self) -> bool {
        self.slot().is_sparse
    }

    /// Says whether to [expect a sparse gradient](Self::has_sparse_gradient). It changes no result.
    pub fn set_sparse_gradient(&self, is_sparse: bool) {
        self.slot().is_sparse = is_sparse;
    }

    /// The value, which a lazy parameter makes now.
    pub fn get(&self) -> Result<Tensor> {
        self.slot().get()
    }

    /// Replaces the value with one of the same dtype and shape, which is moved to this parameter's device.
    pub fn set(&self, tensor: Tensor) -> Result<()> {
        self.store(self.admit(&tensor)?);
        Ok(())
    }

    /// Checks that `tensor` has this dtype and shape, as far as it knows its own.
    pub(super) fn check_fit(&self, tensor: &Tensor) -> Result<()> {
        ensure!(!tensor.is_sparse(), Unsupported, "the new value is a SelectedRows; call `to_dense` first");
        self.check_meta(tensor.meta())
    }

    pub(super) fn check_meta(&self, given: &Meta) -> Result<()> {
        ensure!(given.shape.unify(&self.meta.shape).is_some(), Shape, "got {given}; expected {}", self.meta);
        ensure!(given.dtype == self.meta.dtype, DType, "got {given}; expected {}", self.meta);
        Ok(())
    }

    /// A traced value has no data once its trace ends, so it may only replace another.
    pub(super) fn check_writable_from(&self, source: &Tensor) -> Result<()> {
        ensure!(
            !source.is_traced() || matches!(&self.slot().content, Content::Ready(tensor) if tensor.is_traced()),
            Argument,
            "a traced value cannot stay in a model; call `eval` to trace inference, or trace training in `with_state`"
        );
        Ok(())
    }

    /// The part of [`set`](Self::set) that can fail.
    pub(super) fn admit(&self, tensor: &Tensor) -> Result<Tensor> {
        self.check_fit(tensor)?;
        self.check_writable_from(tensor)?;
        if tensor.is_traced() { Ok(tensor.detach()) } else { tensor.detach().to(&self.device()) }
    }

    pub(super) fn store(&self, tensor: Tensor) {
        self.slot().store(tensor);
    }

    /// Puts `content` in the place of the present one, which it returns.
    pub(super) fn swap(&self, content: Content) -> Content {
        mem::replace(&mut self.slot().content, content)
    }

    /// Replaces the value with `f` of it. With `in_place`, `f` gets the only handle that the model has.
    pub(super) fn update(&self, in_place: bool, f: impl FnOnce(Tensor) -> Result<Tensor>) -> Result<()> {
        // Locked throughout, so that no other thread sees the gap.
        let mut slot = self.slot();
        let updated = f(slot.take(in_place)?)?;
        slot.store(updated);
        Ok(())
    }

    /// The value, which with `in_place` is given up until the next [`store`](Self::store).
    pub(super) fn take(&self, in_place: bool) -> Result<Tensor> {
        self.slot().take(in_place)
    }

    /// Replaces the value with `f` of it: now, or when a lazy one is made.
    pub(super) fn amend(&self, f: impl Fn(Tensor) -> Result<Tensor> + Send + Sync + 'static) -> Result<()> {
        let mut slot = self.slot();
        if let Content::Lazy(recipe) = slot.content.clone() {
            slot.content = Content::Lazy(Arc::new(move || f(recipe()?)));
        } else {
            let amended = f(slot.get()?.detach())?;
            slot.store(amended);
        }
        Ok(())
    }

    /// Moves the value to `device`. A lazy one goes there when it is made.
    pub(super) fn move_to(&self, device: &Device) -> Result<()> {
        let mut slot = self.slot();
        if let Content::Ready(tensor) = &slot.content
            && tensor.device() != device
        {
            let moved = tensor.detach().to(device)?;
            slot.store(moved);
        }
        slot.device = device.clone();
        Ok(())
    }
}

/// The dtype and shape, without the elements.
impl fmt::Debug for Param {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.meta, if self.is_initialized() { "" } else { " (lazy)" })
    }
}

use std::{
    mem::offset_of,
    ptr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use opsmith::{
    interop::dlpack::{Managed, export, export_legacy, ffi::*, import},
    prelude::*,
    runtime::layout::{Offsets, reach},
};
use proptest::{prelude::*, test_runner::RngSeed};

use crate::{address, counting};

/// Another library's tensor, which counts the calls of its deleter.
#[repr(C)]
struct Foreign {
    header: DLManagedTensorVersioned,
    _storage: (Vec<u64>, Vec<i64>, Vec<i64>),
    deleted: Arc<AtomicUsize>,
}

unsafe extern "C" fn delete(header: *mut DLManagedTensorVersioned) {
    // SAFETY: `foreign` leaked this box.
    unsafe { Box::from_raw(header.cast::<Foreign>()) }.deleted.fetch_add(1, SeqCst);
}

/// A managed tensor on an aligned copy of `bytes`, changed by `edit`. No strides stand for null.
fn foreign(
    dtype: DType,
    bytes: &[u8],
    (shape, strides): (&[i64], &[i64]),
    edit: impl FnOnce(&mut DLManagedTensorVersioned),
) -> (Managed, Arc<AtomicUsize>) {
    let (mut data, mut shape, mut strides) = (vec![0u64; bytes.len().div_ceil(8)], shape.to_vec(), strides.to_vec());
    bytemuck::cast_slice_mut(&mut data)[..bytes.len()].copy_from_slice(bytes);
    let dl_tensor = DLTensor {
        data: data.as_mut_ptr().cast(),
        device: DLDevice::CPU,
        ndim: shape.len() as i32,
        dtype: dtype.into(),
        shape: shape.as_mut_ptr(),
        strides: if strides.is_empty() { ptr::null_mut() } else { strides.as_mut_ptr() },
        byte_offset: 0,
    };
    let version = DLPackVersion { major: 1, minor: 7 };
    let mut header =
        DLManagedTensorVersioned { version, manager_ctx: ptr::null_mut(), deleter: Some(delete), flags: 0, dl_tensor };
    edit(&mut header);
    let deleted = Arc::new(AtomicUsize::new(0));
    let all = Box::new(Foreign { header, _storage: (data, shape, strides), deleted: deleted.clone() });
    // SAFETY: the box holds all that the header points to, and a damaged header is refused before its data is read.
    (unsafe { Managed::from_raw(Box::into_raw(all).cast()) }.unwrap(), deleted)
}

fn floats(shape: &[i64], edit: impl FnOnce(&mut DLManagedTensorVersioned)) -> (Managed, Arc<AtomicUsize>) {
    foreign(DType::Float32, bytemuck::cast_slice(&[1.0f32, 2.0, 3.0, 4.0]), (shape, &[]), edit)
}

#[test]
#[cfg(target_pointer_width = "64")]
fn the_layout_is_that_of_the_c_header() {
    type Versioned = DLManagedTensorVersioned;
    let tensor = [offset_of!(DLTensor, device), offset_of!(DLTensor, ndim), offset_of!(DLTensor, dtype)];
    let rest = [offset_of!(DLTensor, shape), offset_of!(DLTensor, strides), offset_of!(DLTensor, byte_offset)];
    assert_eq!((tensor, rest, size_of::<DLTensor>()), ([8, 16, 20], [24, 32, 40], 48));
    let versioned = [offset_of!(Versioned, deleter), offset_of!(Versioned, flags), offset_of!(Versioned, dl_tensor)];
    assert_eq!((versioned, size_of::<Versioned>()), ([16, 24, 32], 80));
    assert_eq!((offset_of!(DLManagedTensor, deleter), size_of::<DLManagedTensor>()), (56, 64));
}

#[test]
fn every_dtype_has_its_code_and_comes_back() -> Result<()> {
    let codes = [6, 1, 0, 0, 0, 0, 2, 4, 2, 2, 5, 5];
    let bits = [8, 8, 8, 16, 32, 64, 16, 16, 32, 64, 64, 128];
    for ((dtype, code), bits) in DType::ALL.into_iter().zip(codes).zip(bits) {
        for shape in [&[][..], &[2, 0], &[2, 3]] {
            let x = counting(shape).cast(dtype)?;
            let managed = export(x.clone())?;
            assert_eq!(managed.dl_tensor()?.dtype, DLDataType { code, bits, lanes: 1 });
            assert_eq!(managed.dl_tensor()?.data.is_null(), shape.contains(&0));
            for back in [import(managed)?, import(export_legacy(x.clone())?)?] {
                assert_eq!((back.meta(), back.to_scalars()?), (x.meta(), x.to_scalars()?));
            }
        }
    }
    Ok(())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_strides_and_offset_are_read(axes in prop::collection::vec((1usize..4, -7isize..8), 0..4), skew in 0usize..5) {
        let (shape, strides): (Vec<_>, Vec<_>) = axes.iter().copied().unzip();
        let reach = reach(&shape, &strides).unwrap();
        let bytes: Vec<_> = vec![0; skew].into_iter().chain(reach.clone().flat_map(|n| (n as i32).to_ne_bytes())).collect();
        let (extents, steps): (Vec<_>, Vec<_>) = axes.iter().map(|&(n, step)| (n as i64, step as i64)).unzip();
        let byte_offset = skew + 4 * reach.start.unsigned_abs();
        let (managed, deleted) =
            foreign(DType::Int32, &bytes, (&extents, &steps), |header| header.dl_tensor.byte_offset = byte_offset as u64);
        let first = managed.dl_tensor()?.data.addr() + byte_offset;
        let x = import(managed)?;
        let shared = skew % 4 == 0;
        prop_assert_eq!((address(&x) == first, deleted.load(SeqCst)), (shared, usize::from(!shared)));
        let expected: Vec<_> = Offsets::new(&shape, &strides, 0..shape.iter().product()).map(|n| n as i32).collect();
        prop_assert_eq!(&(&x + 0)?.to_vec::<i32>()?, &expected);
        prop_assert_eq!(&import(export_legacy(x.clone())?)?.to_vec::<i32>()?, &expected);
        prop_assert_eq!(&import(export(x)?)?.to_vec::<i32>()?, &expected);
        prop_assert_eq!(deleted.load(SeqCst), 1);
    }
}

#[test]
fn foreign_memory_is_never_written_and_outlives_its_views() -> Result<()> {
    let (managed, deleted) = floats(&[2, 2], |_| {});
    let view = ops::reshape(import(managed)?, [4])?;
    let (first, again) = (address(&view), export(view)?);
    assert!(again.is_read_only());
    assert_eq!((again.dl_tensor()?.data.addr(), deleted.load(SeqCst)), (first, 0));
    let doubled = std::thread::spawn(|| import(again)? * 2.0).join().unwrap()?;
    assert_ne!(address(&doubled), first);
    assert_eq!((doubled.to_vec::<f32>()?, deleted.load(SeqCst)), (vec![2.0, 4.0, 6.0, 8.0], 1));
    Ok(())
}

#[test]
fn only_unshared_memory_is_exported_as_writable() -> Result<()> {
    let x = counting(&[2, 2]);
    let first = address(&x);
    assert!(export(x.transpose([1, 0])?)?.is_read_only());
    assert_ne!(export_legacy(x.clone())?.dl_tensor()?.data.addr(), first);
    let shared = export(x.clone())?;
    assert!(shared.is_read_only());
    assert_ne!(address(&(x + 1.0)?), first);
    assert_eq!(import(shared)?.as_slice::<f32>()?, [0.0, 1.0, 2.0, 3.0]);

    assert!(!export(ops::transpose(counting(&[2, 2]), [1, 0])?)?.is_read_only());
    let own = counting(&[4]);
    assert_eq!(address(&own), export_legacy(own)?.dl_tensor()?.data.addr());
    Ok(())
}

#[test]
fn other_bytes_never_become_bools() -> Result<()> {
    for (strides, expected) in [(&[][..], [false, true, true]), (&[2], [false, true, false])] {
        let x = import(foreign(DType::Bool, &[0, 2, 255, 7, 0], (&[3], strides), |_| {}).0)?;
        assert_eq!(x.view()?.as_bytes(), Some(&expected.map(u8::from)[..]));
    }
    let given = export(Tensor::from_slice(&[false; 3], [3])?)?;
    // SAFETY: the export is writable, and has three bytes.
    unsafe { given.dl_tensor()?.data.write_bytes(0xff, 3) };
    drop(given);
    let reused = opsmith::runtime::Dense::allocate(DType::Bool, [3][..].into())?;
    assert!(reused.view().as_bytes().unwrap().iter().all(|&byte| byte <= 1));
    Ok(())
}

#[test]
fn a_stride_that_is_never_stepped_along_may_be_anything() -> Result<()> {
    let x = import(foreign(DType::Int8, &[1, 2], (&[1, 2], &[i64::MIN, 1]), |_| {}).0)?;
    assert_eq!(x.flip([0, 1])?.to_vec::<i8>()?, [2, 1]);
    Ok(())
}

#[test]
fn a_bad_header_is_an_error_and_is_deleted() {
    let cases = [
        (floats(&[4], |header| header.version.major = 2), "version is 2.7"),
        (floats(&[4], |header| header.dl_tensor.device.device_type = 2), "device of type 2"),
        (floats(&[4], |header| header.dl_tensor.dtype.code = 1), "type code 1 with 32 bits"),
        (floats(&[1], |header| header.dl_tensor.dtype.lanes = 4), "4 lanes"),
        (floats(&[4], |header| header.dl_tensor.ndim = -1), "`ndim` is -1"),
        (floats(&[1; 100], |_| {}), "`ndim` is 100"),
        (floats(&[4], |header| header.dl_tensor.shape = ptr::null_mut()), "`shape` is null"),
        (floats(&[4], |header| header.dl_tensor.data = ptr::null_mut()), "`data` is null"),
        (floats(&[4], |header| header.dl_tensor.byte_offset = u64::MAX), "leaves the address space"),
        (floats(&[-4], |_| {}), "`shape` is [-4]"),
        (floats(&[1 << 40, 1 << 40], |_| {}), "overflows"),
        (foreign(DType::Int32, &[0; 8], (&[2], &[i64::MAX / 2]), |_| {}), "leaves the address space"),
        (foreign(DType::Int32, &[0; 8], (&[2], &[-(1 << 60)]), |_| {}), "leaves the address space"),
    ];
    for ((managed, deleted), message) in cases {
        let error = import(managed).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
        assert_eq!(deleted.load(SeqCst), 1, "{message}");
    }
    // SAFETY: null is allowed.
    assert!(unsafe { Managed::<DLManagedTensor>::from_raw(ptr::null_mut()) }.is_err());
}

#[test]
fn a_pointer_that_is_given_away_is_not_deleted() {
    let (managed, deleted) = floats(&[4], |_| {});
    let raw = managed.into_raw();
    assert_eq!(deleted.load(SeqCst), 0);
    // SAFETY: the pointer was given up just now.
    drop(unsafe { Managed::from_raw(raw) });
    assert_eq!(deleted.load(SeqCst), 1);
}

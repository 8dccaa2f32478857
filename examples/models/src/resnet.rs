//! ResNet-18, with the parameter names of timm and torchvision.

use std::path::Path;

use anyhow::Context;
use image::{DynamicImage, ImageDecoder, ImageReader, imageops::FilterType};
use opsmith::{
    nn::{self, BatchNorm, Conv2d, Init, Linear, Module},
    prelude::*,
};

/// The height and width of the pictures that it was trained on.
pub const SIDE: u32 = 224;
const CROP: f64 = 0.95;
const MEAN: [f32; 3] = [0.485, 0.456, 0.406];
const DEVIATION: [f32; 3] = [0.229, 0.224, 0.225];

/// A convolution, and its batch norm until that is folded in.
struct Unit {
    conv: Conv2d,
    norm: Option<BatchNorm>,
    /// What a checkpoint calls the two.
    names: [&'static str; 2],
}

impl Module for Unit {
    fn visit<'a>(&'a self, visitor: &mut nn::Visitor<'a>) {
        visitor.child(self.names[0], &self.conv);
        visitor.child(self.names[1], &self.norm);
    }
}

impl Unit {
    fn new(
        init: &mut Init,
        names: [&'static str; 2],
        widths: [usize; 2],
        kernel: usize,
        stride: usize,
    ) -> Result<Self> {
        let conv = Conv2d::new(init, widths[0], widths[1], kernel)?.stride(stride).padding(kernel / 2).without_bias();
        Ok(Self { conv, norm: Some(BatchNorm::new(init, widths[1])?), names })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.norm.iter().try_fold(self.conv.forward(x)?, |y, norm| norm.forward(&y))
    }
}

struct Block {
    first: Unit,
    second: Unit,
    downsample: Option<Unit>,
}

nn::module!(Block { first as "", second as "", downsample });

impl Block {
    fn new(init: &mut Init, inputs: usize, outputs: usize) -> Result<Self> {
        let stride = outputs / inputs;
        Ok(Self {
            first: Unit::new(init, ["conv1", "bn1"], [inputs, outputs], 3, stride)?,
            second: Unit::new(init, ["conv2", "bn2"], [outputs, outputs], 3, 1)?,
            downsample: (stride > 1).then(|| Unit::new(init, ["0", "1"], [inputs, outputs], 1, stride)).transpose()?,
        })
    }

    fn forward(&self, x: Tensor) -> Result<Tensor> {
        let y = self.second.forward(&ops::relu(self.first.forward(&x))?)?;
        ops::relu(y + self.downsample.iter().try_fold(x, |x, unit| unit.forward(&x)))
    }
}

/// An ImageNet classifier.
pub struct ResNet18 {
    stem: Unit,
    layer1: [Block; 2],
    layer2: [Block; 2],
    layer3: [Block; 2],
    layer4: [Block; 2],
    fc: Linear,
}

nn::module!(ResNet18 { stem as "", layer1, layer2, layer3, layer4, fc });

impl ResNet18 {
    /// An untrained net.
    pub fn new(init: &mut Init) -> Result<Self> {
        let layer = |init: &mut Init, inputs, outputs| -> Result<_> {
            Ok([Block::new(init, inputs, outputs)?, Block::new(init, outputs, outputs)?])
        };
        Ok(Self {
            stem: Unit::new(init, ["conv1", "bn1"], [3, 64], 7, 2)?,
            layer1: layer(init, 64, 64)?,
            layer2: layer(init, 64, 128)?,
            layer3: layer(init, 128, 256)?,
            layer4: layer(init, 256, 512)?,
            fc: Linear::new(init, 512, 1000)?,
        })
    }

    /// The net of a safetensors file, ready for inference.
    pub fn pretrained(path: &Path) -> Result<Self> {
        let mut net = Self::new(&mut Init::lazy(0))?;
        net.load(path)?;
        net.fold_norms()?;
        net.freeze();
        Ok(net)
    }

    /// Folds each batch norm into its convolution.
    pub fn fold_norms(&mut self) -> Result<()> {
        let blocks = [&mut self.layer1, &mut self.layer2, &mut self.layer3, &mut self.layer4].into_iter().flatten();
        let units =
            blocks.flat_map(|block| [&mut block.first, &mut block.second].into_iter().chain(&mut block.downsample));
        for unit in units.chain([&mut self.stem]) {
            if let Some(norm) = unit.norm.take() {
                norm.fold_into(&mut unit.conv)?;
            }
        }
        Ok(())
    }

    /// Takes pictures, `[N, 3, H, W]`, to the logits of the classes, `[N, 1000]`.
    pub fn forward(&self, pictures: &Tensor) -> Result<Tensor> {
        // The two commute, and this way `relu` sees a quarter of the elements.
        let x = ops::relu(ops::max_pool2d(self.stem.forward(pictures), [3, 3], [2, 2], [1, 1]))?;
        let mut blocks = [&self.layer1, &self.layer2, &self.layer3, &self.layer4].into_iter().flatten();
        self.fc.forward(&blocks.try_fold(x, |x, block| block.forward(x))?.mean([2, 3], false)?)
    }
}

/// The middle of a JPEG or PNG picture as the net takes it, `[3, SIDE, SIDE]`.
pub fn read_picture(path: &Path) -> anyhow::Result<Tensor> {
    let decode = || {
        let mut decoder = ImageReader::open(path)?.with_guessed_format()?.into_decoder()?;
        image::Limits::default().reserve(decoder.total_bytes())?;
        let orientation = decoder.orientation()?;
        let mut picture = DynamicImage::from_decoder(decoder)?;
        picture.apply_orientation(orientation);
        anyhow::Ok(picture)
    };
    let picture = decode().with_context(|| format!("cannot read {}", path.display()))?;
    let (width, height) = (picture.width(), picture.height());
    let side = (f64::from(width.min(height)) * CROP).ceil() as u32;
    let middle = picture.crop_imm((width - side) / 2, (height - side) / 2, side, side);
    let pixels = middle.resize_exact(SIDE, SIDE, FilterType::CatmullRom).into_rgb32f().into_raw();

    let pixels = Tensor::from_vec(pixels, [SIDE as usize, SIDE as usize, 3])?;
    let normal = (pixels - Tensor::from_slice(&MEAN, [3]))? / Tensor::from_slice(&DEVIATION, [3]);
    Ok(normal?.transpose([2, 0, 1])?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_has_the_published_size_and_names() -> Result<()> {
        let net = ResNet18::new(&mut Init::lazy(0))?;
        assert_eq!(net.parameter_count(), 11_689_512);
        let names: Vec<_> = net.members().into_iter().map(|(name, _)| name).collect();
        for name in ["conv1.weight", "layer1.1.bn2.running_var", "layer4.0.downsample.1.bias", "fc.bias"] {
            assert!(names.contains(&name.to_owned()), "{name}");
        }
        Ok(())
    }

    #[test]
    fn folding_keeps_the_logits() -> Result<()> {
        let mut net = ResNet18::new(&mut Init::new(0))?;
        let pictures = ops::gaussian([2, 3, 40, 40], 0.0, 1.0, DType::Float32, 0)?;
        net.forward(&pictures)?;
        net.eval();
        let expected = net.forward(&pictures)?;
        net.fold_norms()?;
        assert!(net.buffers().is_empty());
        opsmith::testing::allclose(&net.forward(&pictures)?, &expected, 1e-4, 1e-5)
    }
}

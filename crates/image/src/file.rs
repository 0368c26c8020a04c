//! PNG, JPEG and WebP. A file's header is checked against the limits before any memory goes to its pixels.

use std::{fmt, io::Cursor, panic, sync::Arc};

use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, RgbImage, metadata::Orientation};
use zune_jpeg::{
    JpegDecoder,
    zune_core::{bytestream::ZCursor, colorspace::ColorSpace, options::DecoderOptions},
};

use crate::{Picture, Size};

/// The largest file.
pub const MAX_BYTES: usize = 20 << 20;
const MAX_PIXELS: usize = 52_000_000;
const MAX_SIDE: usize = 16_384;

/// Why a file is no use as an image.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message describes its variant and fields")]
pub enum Error {
    #[error("the image is over the limit of {} MiB", MAX_BYTES >> 20)]
    TooLong,
    #[error("the image is {} by {} pixels, and the limits are {MAX_SIDE} a side and {MAX_PIXELS} in all", .0.width, .0.height)]
    TooLarge(Size),
    #[error("the image is not a PNG, JPEG or WebP file")]
    Format,
    #[error("the image is damaged ({0})")]
    Damaged(String),
}

/// A file whose header is sound and within the limits. Clones share its bytes.
#[derive(Clone, PartialEq)]
pub struct File {
    bytes: Arc<[u8]>,
    format: ImageFormat,
    orientation: Orientation,
    size: Size,
}

impl File {
    /// Reads only the header.
    pub fn new(bytes: Arc<[u8]>) -> Result<Self, Error> {
        if bytes.len() > MAX_BYTES {
            return Err(Error::TooLong);
        }
        let format = image::guess_format(&bytes).or(Err(Error::Format))?;
        let ((width, height), orientation) = guarded(|| match format {
            ImageFormat::Jpeg => {
                let decoder = jpeg(&bytes)?;
                let orientation = decoder.exif().and_then(|exif| Orientation::from_exif_chunk(exif));
                Ok((decoder.dimensions().unwrap_or_default(), orientation.unwrap_or(Orientation::NoTransforms)))
            }
            ImageFormat::Png | ImageFormat::WebP => {
                let mut decoder = other(&bytes, format)?;
                let (width, height) = decoder.dimensions();
                Ok(((width as usize, height as usize), decoder.orientation().unwrap_or(Orientation::NoTransforms)))
            }
            _ => Err(Error::Format),
        })?;
        // In EXIF's numbering, these lie on their sides.
        let size =
            if orientation.to_exif() >= 5 { Size { width: height, height: width } } else { Size { width, height } };
        match size {
            _ if width.min(height) == 0 => Err(damaged("it has no pixels")),
            _ if width.max(height) > MAX_SIDE || size.area() > MAX_PIXELS => Err(Error::TooLarge(size)),
            _ => Ok(File { bytes, format, orientation, size }),
        }
    }

    /// As it was given.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Such as `image/png`.
    pub fn media_type(&self) -> &'static str {
        self.format.to_mime_type()
    }

    /// Once it is upright.
    pub fn size(&self) -> Size {
        self.size
    }

    /// Turns it upright, and lays it on white. Of an animation, this is the first frame.
    pub fn decode(&self) -> Result<Picture, Error> {
        let mut image = guarded(|| {
            if self.format != ImageFormat::Jpeg {
                return DynamicImage::from_decoder(other(&self.bytes, self.format)?).map_err(damaged);
            }
            let mut decoder = jpeg(&self.bytes)?;
            let (pixels, (width, height)) =
                (decoder.decode().map_err(damaged)?, decoder.dimensions().unwrap_or_default());
            RgbImage::from_raw(width as u32, height as u32, pixels).map(Into::into).ok_or(damaged("it lacks colours"))
        })?;
        image.apply_orientation(self.orientation);
        let pixels: Vec<_> = match image.color().has_alpha() {
            true => image.into_rgba8().as_chunks().0.iter().map(on_white).collect(),
            false => image.into_rgb8().as_chunks().0.to_vec(),
        };
        let is_whole = pixels.len() == self.size.area();
        is_whole.then_some(Picture { size: self.size, pixels }).ok_or(damaged("its size is not its header's"))
    }
}

fn jpeg(bytes: &[u8]) -> Result<JpegDecoder<ZCursor<&[u8]>>, Error> {
    // Its vector code rounds in its own way, and without the strict mode a file that is cut short ends in grey.
    let options = DecoderOptions::default().set_use_unsafe(false).set_strict_mode(true);
    let options = options.set_max_width(usize::MAX).set_max_height(usize::MAX).jpeg_set_out_colorspace(ColorSpace::RGB);
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(bytes), options);
    decoder.decode_headers().map(|()| decoder).map_err(damaged)
}

fn other(bytes: &[u8], format: ImageFormat) -> Result<impl ImageDecoder, Error> {
    ImageReader::with_format(Cursor::new(bytes), format).into_decoder().map_err(damaged)
}

fn on_white(&[red, green, blue, alpha]: &[u8; 4]) -> [u8; 3] {
    let alpha = u32::from(alpha);
    [red, green, blue].map(|value| ((u32::from(value) * alpha + 255 * (255 - alpha) + 127) / 255) as u8)
}

/// A decoder's bug must cost no more than one image.
fn guarded<T>(read: impl FnOnce() -> Result<T, Error> + panic::UnwindSafe) -> Result<T, Error> {
    panic::catch_unwind(read).unwrap_or_else(|_| Err(damaged("its decoder gave up")))
}

fn damaged(cause: impl ToString) -> Error {
    Error::Damaged(cause.to_string().split_whitespace().collect::<Vec<_>>().join(" "))
}

impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} of {} by {}", self.format, self.size.width, self.size.height)
    }
}

//! Images, for the models that read them.

use std::{fs::File, io::Read, path::Path, sync::Arc};

use crate::Error;

/// A PNG, JPEG or WebP file, of at most 20 MiB, 16,384 pixels a side and 52 million in all. Clones share its bytes.
///
/// Only its header is read until a request that has it is submitted.
#[derive(Clone, Debug, PartialEq)]
pub struct Image(pub(crate) lockstep_image::File);

impl Image {
    /// From a file's contents.
    pub fn new(bytes: impl Into<Arc<[u8]>>) -> Result<Image, Error> {
        lockstep_image::File::new(bytes.into()).map(Image).map_err(|cause| Error::invalid("messages", cause))
    }

    /// From a file.
    pub fn open(path: impl AsRef<Path>) -> Result<Image, Error> {
        let (path, mut bytes) = (path.as_ref(), Vec::new());
        let blame =
            |cause: &dyn ToString| Error::invalid("messages", format!("{}: {}", path.display(), cause.to_string()));
        let read =
            File::open(path).and_then(|file| file.take(lockstep_image::MAX_BYTES as u64 + 1).read_to_end(&mut bytes));
        read.map_err(|cause| blame(&cause)).and_then(|_| Image::new(bytes).map_err(|cause| blame(&cause)))
    }

    /// The file's contents.
    pub fn bytes(&self) -> &[u8] {
        self.0.bytes()
    }

    /// Such as `image/png`.
    pub fn media_type(&self) -> &'static str {
        self.0.media_type()
    }
}

/// What a message shows.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Media {
    pub frames: Vec<Image>,
    /// Frames a second, if it is a video.
    pub rate: Option<f64>,
}

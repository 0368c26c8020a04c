//! An image in a message. It is kept as the file that was dropped, with a small copy to draw.

use std::path::Path;

use base64::{Engine as _, engine::general_purpose::STANDARD};
use lockstep::Image;
use lockstep_image::{File, Filter, Size};
use serde::{Serialize, Serializer, ser::SerializeStruct};

/// In pixels, of which a fine screen has two to a point.
const THUMBNAIL_SIDE: usize = 256;

#[derive(Debug)]
pub struct Attachment {
    pub name: String,
    pub image: Image,
    /// Of the thumbnail.
    pub width: usize,
    /// Red, green and blue, row by row.
    pub thumbnail: Vec<u8>,
}

impl Attachment {
    /// Decodes all of it, so that a damaged file is found before it is part of a chat.
    pub fn read(path: &Path) -> Result<Self, String> {
        let image = Image::open(path).map_err(|cause| cause.to_string())?;
        let picture = File::new(image.bytes().into()).and_then(|file| file.decode());
        let picture = picture.map_err(|cause| format!("{}: {cause}", path.display()))?;
        let Size { width, height } = picture.size();
        let [width, height] = [width, height].map(|side| (side * THUMBNAIL_SIDE).div_ceil(width.max(height)));
        let thumbnail = picture.resized(Size { width, height }, Filter::Bicubic).pixels().as_flattened().into();
        Ok(Attachment { name: path.file_name().unwrap_or_default().to_string_lossy().into(), image, width, thumbnail })
    }

    pub fn data_url(&self) -> String {
        format!("data:{};base64,{}", self.image.media_type(), STANDARD.encode(self.image.bytes()))
    }
}

impl Serialize for Attachment {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("Attachment", 2)?;
        fields.serialize_field("name", &self.name)?;
        fields.serialize_field("url", &self.data_url())?;
        fields.end()
    }
}

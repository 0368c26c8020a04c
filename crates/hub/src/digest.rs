//! Content hashes. A file's hash is also its blob's name, so a `Digest` holds hexadecimal digits only.

use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};

use crate::names::is_hex;

pub(crate) struct Digest {
    hex: String,
    lfs: bool,
}

impl Digest {
    /// The SHA-256 of a large file's bytes.
    pub fn lfs(hex: &str) -> Option<Digest> {
        is_hex(hex, 64).then(|| Digest { hex: hex.into(), lfs: true })
    }

    /// The SHA-1 of a git blob.
    pub fn git(hex: &str) -> Option<Digest> {
        is_hex(hex, 40).then(|| Digest { hex: hex.into(), lfs: false })
    }

    pub fn as_str(&self) -> &str {
        &self.hex
    }

    /// A hasher that is ready for the first of a file's `size` bytes.
    pub fn hasher(&self, size: u64) -> Context {
        if self.lfs {
            return Context::new(&SHA256);
        }
        let mut hasher = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
        hasher.update(format!("blob {size}\0").as_bytes());
        hasher
    }

    pub fn matches(&self, hasher: Context) -> bool {
        hex(hasher.finish().as_ref()) == self.hex
    }
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

//! What architectures are made of. A block is read from a config, and then adds its ops to a [`Builder`].

mod attention;
mod builder;
mod classic;
mod decoder;
mod feed_forward;
mod head;

pub use attention::Attention;
pub use builder::{Builder, Built, EMBEDDING, HEAD, Linear};
pub use classic::{Classic, Keys, shared_table};
pub use decoder::{Decoder, MOST_LAYERS};
pub use feed_forward::{Expert, FeedForward, Mixture, Mlp};
